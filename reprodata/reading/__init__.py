"""Which epoch, which position, which rank: the Reader and its state."""
