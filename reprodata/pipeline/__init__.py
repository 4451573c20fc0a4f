"""Say what the data is: sources, stages, permutation, collate. No threads."""
