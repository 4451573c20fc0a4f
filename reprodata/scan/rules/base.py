"""A rule is a function that yields nodes with messages, and the text that explains it."""

import inspect
from collections.abc import Callable, Iterator

import attrs

from reprodata.scan.analysis.module import Module
from reprodata.scan.analysis.nodes import Located
from reprodata.scan.keys import RuleKey

Hits = Iterator[tuple[Located, str]]
Check = Callable[[Module], Hits]


@attrs.frozen
class Rule:
    """A check, with its code and name and the text that explains it."""

    code: str
    name: str
    severity: str
    why: str
    fix: str
    check: Check

    def explain(self) -> str:
        """Return the explanation in Markdown that also reads as plain text, for `--explain` and for the manual."""
        return f"## {self.code} {self.name}\n\nSeverity: {self.severity}\n\n{self.why}\n\nFix: {self.fix}\n"


def rule(key: RuleKey, why: str, fix: str) -> Callable[[Check], Rule]:
    """Make a rule of the decorated check. `why` gives the cause, and `fix` what to do about it."""
    return lambda check: Rule(*key, inspect.cleandoc(why), inspect.cleandoc(fix), check)
