"""What a task does with a chunk, and how the results of two chunks add up. Nothing here imports Spark."""
