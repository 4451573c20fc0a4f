"""Save the data's position beside each checkpoint, and restore it when that checkpoint is loaded.

- `positions.py` is the stored format, and `files.py` keeps each position with its checkpoint.
- `saving.py` takes positions, and amends them by what the program does next. `entries.py` describes each loader.
- `choosing.py` picks one of the loaded checkpoints, and `restoring.py` takes the loaders back to its position.
- `samplers.py` and `generators.py` bring back what depends on the run's history.

The invariant: a position holds only what the program was seen to do. What that does not settle is an error.
"""
