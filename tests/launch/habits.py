"""Compare which loops come out equal under `python` and under `reprodata run`."""

import textwrap


def pattern(shown):
    """A letter for each thing shown, the same letter for equal things: "aba" if only the second differs."""
    firsts = [shown.index(each) for each in shown]
    return "".join(chr(ord("a") + sorted(set(firsts)).index(first)) for first in firsts)


def check(run, folder, script, start, habit, *, bare=True):
    """`habit` is the expected pattern, the code, and perhaps the variables of each of several processes."""
    expected, code, *processes = habit
    name = script(folder, textwrap.dedent(start) + textwrap.dedent(code))

    def shown(**options):
        return [each for env in processes or [{}] for each in run(folder, name, env=env, **options).shown]

    if bare:
        assert pattern(shown(bare=True)) == expected, "the habit does not hold under python"
    ours = shown(strict=True)
    assert pattern(ours) == expected
    return name, ours, shown
