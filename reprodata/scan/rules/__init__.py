"""The list of rules, and the lookup of rules by code or name."""

from collections.abc import Iterable

from reprodata.errors import UsageError
from reprodata.scan.rules import draws, history, mutation, order, reach, seeds, state
from reprodata.scan.rules.base import Rule

_MODULES = (draws, seeds, reach, state, history, mutation, order)
_FOUND = [r for module in _MODULES for r in vars(module).values() if isinstance(r, Rule)]
RULES = {rule.code: rule for rule in sorted(_FOUND, key=lambda rule: rule.code)}


def matching(label: str) -> set[str]:
    """Return the codes that a code, the start of a code or a rule's name stands for."""
    return {
        code
        for code, rule in RULES.items()
        if label and (code.startswith(label.upper()) or rule.name == label.lower())
    }


def codes(labels: Iterable[str], where: str) -> frozenset[str]:
    """Return the codes that comma-separated labels stand for. An unknown one is refused, citing `where`."""
    found: set[str] = set()
    for label in (piece.strip() for text in labels for piece in text.split(",")):
        if not matching(label):
            raise UsageError(f"{where}: there is no rule {label!r}. The codes are {', '.join(RULES)}.")
        found |= matching(label)
    return frozenset(found)


def manual() -> str:
    """Return the text of docs/scan-rules.md."""
    rows = "".join(
        f"| [{rule.code}](#{rule.code.lower()}-{rule.name}) | {rule.name} | {rule.severity} |\n"
        for rule in RULES.values()
    )
    head = (
        "# Scan rules\n\n"
        "Look up the code of a finding here for its cause and its fix. `reprodata scan --explain CODE` prints\n"
        "the same text, and [The seed scan](scan.md) says how to run the scan and how to silence a finding.\n\n"
        "An error makes runs differ, or repeats draws, as the code stands. A warning does so under some\n"
        "conditions, such as a second worker or another seed. Both make the scan exit 1. *Data code* is code\n"
        "that chooses, loads or transforms samples, and `rd` is `import reprodata as rd`.\n\n"
        f"| code | name | severity |\n|---|---|---|\n{rows}"
    )
    return "\n".join([head, *(rule.explain() for rule in RULES.values())])
