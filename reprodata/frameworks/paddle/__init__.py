"""PaddlePaddle: its generator and tensors, the drop-in loaders, and the plugins of `reprodata run` and the audit."""
