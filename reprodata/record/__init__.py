"""Record what a training run was fed and what it computed, and tell where two such runs part."""

from reprodata.record.recorder import Recorder

__all__ = ["Recorder"]
