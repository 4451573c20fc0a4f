"""Where elements come from: sequences, samplers, tables and streams."""
