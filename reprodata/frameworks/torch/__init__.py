"""PyTorch: its generator and tensors, its DataLoader, and the plugin of `reprodata run`."""
