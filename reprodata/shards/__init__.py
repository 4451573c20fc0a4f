"""Shard files: where they lie, what they hold, and the index of their counts. Nothing here knows of pipelines."""
