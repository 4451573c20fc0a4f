"""The back end whose workers are Ray actors."""
