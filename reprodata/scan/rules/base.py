"""A rule is a function that yields nodes with messages, and the text that explains it."""

import ast
import inspect
from collections.abc import Callable, Iterator
from typing import Literal

import attrs

from reprodata.scan.context import Module

Hits = Iterator[tuple[ast.expr | ast.stmt, str]]
Check = Callable[[Module], Hits]
Severity = Literal["error", "warning"]


@attrs.frozen
class Rule:
    code: str
    name: str
    severity: Severity
    why: str
    fix: str
    check: Check

    def explain(self) -> str:
        """Markdown that reads as plain text too, for `--explain` and for the manual."""
        return f"## {self.code} {self.name}\n\nSeverity: {self.severity}\n\n{self.why}\n\nFix: {self.fix}\n"


def rule(code: str, severity: Severity, why: str, fix: str) -> Callable[[Check], Rule]:
    def make(check: Check) -> Rule:
        name = check.__name__.replace("_", "-")
        return Rule(code, name, severity, inspect.cleandoc(why), inspect.cleandoc(fix), check)

    return make
