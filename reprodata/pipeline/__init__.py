"""Say what the data is: sources, stages and their order. Nothing here starts a thread or keeps a position."""
