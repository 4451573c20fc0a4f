"""The drop-in dataset classes, and the iterators that hand their rows to the program."""
