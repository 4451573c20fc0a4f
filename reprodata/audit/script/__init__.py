"""Audit an unedited training script: does the data differ, the initial weights or the computation?

A trial is one run of the script, which `probe` watches through a `launch` session and stops after a few steps. The
runner, the instruments and most checks are shared with the audit of a loader. `engine` runs the checks in `data`,
`splits` and `training`. It ends with `cure`, which tries `reprodata run` and uses `equalities` to see that the
script's data still means the same.
"""
