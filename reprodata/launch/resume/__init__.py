"""Save the data's position beside each checkpoint, and restore it when that checkpoint is loaded."""
