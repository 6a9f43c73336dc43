"""Everything that talks to Spark: the session, tables as DataFrames, and the jobs that run the passes."""
