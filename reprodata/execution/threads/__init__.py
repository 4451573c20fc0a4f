"""The back end whose workers are threads."""
