"""What a run was asked for. It reaches the processes below through one environment variable."""

import json
import os
from typing import NamedTuple

VARIABLE = "REPRODATA_RUN"  # startup/sitecustomize.py repeats this name


class Options(NamedTuple):
    """The options of `reprodata run`, and those that only reprodata sets."""

    seed: int = 0
    record: str | None = None  # an absolute path
    resume: bool = False
    strict: bool = False
    protect: bool = True  # False leaves the program as it is under `python`, for an observer to watch
    observer: str | None = None  # "module:function". It is given the Session, and returns an Observer.
    first_pid: int = 0  # of the process that the user started
    logical_workers: int | None = None  # for each loader that has no seed of its own
    process: str = ""  # which child of the run this is: see seeding/children.py
    registry: str | None = None  # the folder in which the Pythons that a program starts make themselves known
    resume_at: str | None = None
    auto_resume: bool = False  # which sets `resume` too
    match: str | None = None  # the absolute path of a recording
    results: str | None = None  # the folder in which an observer finds its task and leaves what it has made

    def encoded(self) -> str:
        """The value of the variable."""
        return json.dumps(self._asdict())


def inherited() -> Options | None:
    """The options of the run that this process belongs to, if any."""
    encoded = os.environ.get(VARIABLE)
    return Options(**json.loads(encoded)) if encoded else None
