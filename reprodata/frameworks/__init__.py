"""What is known of each framework: its generators, its tensors and its launcher."""
