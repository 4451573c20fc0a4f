"""What every drop-in shares: its seed and name, the methods of its Reader, and the whole of a DataLoader.

A framework supplies a `spec.Framework`, which reads a loader's attributes into a `LoaderSpec` and sets up a worker.
`torch_style.py` has most of that for loaders with PyTorch's attributes. `readers.py` turns the spec into a Reader.
"""
