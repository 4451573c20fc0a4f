"""Make a loader's streams follow the script's own seeding. docs/run.md has the rule as users see it.

- `defaults.py` seeds what the script does not, and `children.py` tells its child processes apart.
- `hooks.py` reports each seeding to the `Ledger` of `ledger.py`, which counts each generator's loops since.
- `history.py` says which loader's name and epoch a seed and a count stand for, so that equal ones replay.
- `keying.py` turns these into the `LoopKeys` of one loop.

Only `keying.py` needs numpy.
"""
