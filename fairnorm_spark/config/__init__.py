"""Settings: what they may be, and how files, flags and keywords become them. Nothing here starts Spark."""
