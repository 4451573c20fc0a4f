"""Run pure tasks and hand the results back in order: inline, threads, processes, shared memory."""
