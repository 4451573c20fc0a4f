"""Reproducible data pipelines: each reader, worker and sample gets its own random stream."""

from reprodata.errors import ReprodataError, ReproducibilityWarning, UsageError

__all__ = ["ReprodataError", "ReproducibilityWarning", "UsageError"]
