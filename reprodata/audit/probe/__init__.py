"""What runs inside the target's process: the instruments, and the loop that reads the loader."""
