"""What is known of each framework: its generators, its tensors and its launcher.

`tables/` has one module for each framework, and only those touch its private names. The modules beside it offer the
same things for whichever frameworks the program has imported, and never import one themselves.
"""
