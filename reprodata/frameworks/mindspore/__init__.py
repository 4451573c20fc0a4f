"""MindSpore: its generators and tensors, the drop-in datasets, and the plugins of `reprodata run` and the audit."""
