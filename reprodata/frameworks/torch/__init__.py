"""PyTorch: its generator and tensors, and the plugin of `reprodata run`."""
