"""What every drop-in shares: its seed and name, its samplers, and the methods that it has from its Reader."""
