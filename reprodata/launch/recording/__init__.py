"""A session's part in recordings: `--record`, `--match`, and the run behind `reprodata show`.

`observer.py` sees every batch. It has `checking.py` compare the batch with a recording, or `rebuilding.py` go straight
to one. Only `paths.py` and `observer.py` do not need numpy.
"""
