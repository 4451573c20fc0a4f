"""What a seed gives and what a state holds, as earlier releases wrote them.

Each module here has a table of `LOADERS` and one of `VALUES`, and a JSON file of the same name. A file is added to
and never changed. To pin new cases, add them to a table and run `python -m tests.golden.pins MODULE`.

Some names in these modules reach the data, as they would in a user's program: those of held generators, of thread
functions, and of whatever makes an unseeded generator. Rename nothing.
"""

import importlib
import itertools
import json
import pathlib
import sys

from reprodata.digest import digest

STEPS = 2  # batches of epoch 1 that are received before the state is taken


def path_of(module):
    return pathlib.Path(module.__file__).with_suffix(".json")


def stored(module):
    return json.loads(path_of(module).read_text())


def summary(batches):
    """The number of batches, and one digest of them all."""
    digests = [digest(batch) for batch in batches]
    return [len(digests), digest(digests)]


def observe(loader):
    """Epoch 0, the state inside epoch 1, the rest of that epoch, and then epoch 2."""
    first, loop = summary(loader), iter(loader)
    list(itertools.islice(loop, STEPS))
    state = json.loads(json.dumps(loader.state_dict()))
    return {"first": first, "state": state, "rest": summary(loop), "next": summary(loader)}


def check_loader(module, name):
    pinned = stored(module)["loaders"][name]
    seen = observe(module.LOADERS[name]())
    # A later release may add fields to a state, under a later format.
    kept = {field: value for field, value in pinned["state"].items() if field not in ("format", "numpy")}
    assert {field: seen["state"][field] for field in kept} == kept
    assert seen | {"state": None} == pinned | {"state": None}

    resumed = module.LOADERS[name]()
    resumed.load_state_dict(pinned["state"] | {"numpy": seen["state"]["numpy"]})
    assert [summary(resumed), summary(resumed)] == [pinned["rest"], pinned["next"]]


def check_value(module, name):
    assert digest(module.VALUES[name]()) == stored(module)["values"][name]


def add_missing(module):
    pins = stored(module) if path_of(module).exists() else {"loaders": {}, "values": {}}
    pins["loaders"] |= {
        name: observe(make()) for name, make in module.LOADERS.items() if name not in pins["loaders"]
    }
    pins["values"] |= {
        name: digest(get()) for name, get in module.VALUES.items() if name not in pins["values"]
    }
    tables = (
        f'"{table}": {{\n'
        + ",\n".join(f"{json.dumps(name)}: {json.dumps(pin)}" for name, pin in rows.items())
        for table, rows in pins.items()
    )
    path_of(module).write_text("{\n" + "\n},\n".join(tables) + "\n}\n}\n")


if __name__ == "__main__":
    add_missing(importlib.import_module(f"tests.golden.{sys.argv[1]}"))
