"""What every worker in another process needs, whether it is a child process or a Ray actor."""
