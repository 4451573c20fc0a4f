"""Do a pipeline's jobs, in the caller or on workers, and hand the results back in order."""
