"""The back end whose workers are processes on this machine."""
