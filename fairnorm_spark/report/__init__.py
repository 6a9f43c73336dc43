"""Tables, figures and the page, drawn from a result. Nothing here needs Spark."""
