"""The pipeline's steps for 1:N search (`task: identification`), which replace those that measure pairs."""
