"""Audit an unedited training script: is it the data, the initial weights or the computation?

A trial is one run of the script, which `probe` watches through a `launch` session and stops after a few steps. The
runner, the instruments and most checks are the factory audit's. `engine` goes through those of the `data`, its `splits`
and the `training`, and ends with the `cure`: a trial of `reprodata run`, which has to keep the script's `equalities`.
"""
