"""The names and codes that appear in baselines and reports. Users' files and scripts depend on them.

Add to them, and never change one. SARIF's field names are the standard's, and stand where they are written. Messages
and explanations are prose for people, and may be reworded.
"""

from typing import Literal, NamedTuple


class RuleKey(NamedTuple):
    """How a rule is known in baselines, reports, settings and ignore comments."""

    code: str
    name: str
    severity: Literal["error", "warning"]


GLOBAL_DRAW = RuleKey("RD101", "global-draw", "warning")
UNSEEDED_GENERATOR = RuleKey("RD102", "unseeded-generator", "error")
OPTIONAL_SEED = RuleKey("RD103", "optional-seed", "warning")
UNSEEDED_LIBRARY = RuleKey("RD104", "unseeded-library", "warning")
FLAKY_TOLERANCE = RuleKey("RD105", "flaky-tolerance", "warning")
VOLATILE_SEED = RuleKey("RD201", "volatile-seed", "error")
SEED_ARITHMETIC = RuleKey("RD202", "seed-arithmetic", "warning")
COUNTER_SEED = RuleKey("RD203", "counter-seed", "warning")
ZERO_SEED_DROPPED = RuleKey("RD204", "zero-seed-dropped", "warning")
HARD_CODED_SEED = RuleKey("RD205", "hard-coded-seed", "warning")
SEED_NOT_PASSED = RuleKey("RD206", "seed-not-passed", "warning")
SAME_ACROSS_RANKS = RuleKey("RD207", "same-across-ranks", "warning")
IMPORT_TIME_SEED = RuleKey("RD301", "import-time-seed", "warning")
DATA_CODE_RESEED = RuleKey("RD302", "data-code-reseed", "error")
CONSTANT_GENERATOR = RuleKey("RD303", "constant-generator", "error")
HELD_GENERATOR = RuleKey("RD304", "held-generator", "warning")
IN_PLACE_SHUFFLE = RuleKey("RD305", "in-place-shuffle", "warning")
MISSING_SET_EPOCH = RuleKey("RD306", "missing-set-epoch", "warning")
SAMPLE_HISTORY = RuleKey("RD307", "sample-history", "warning")
SOURCE_MUTATED = RuleKey("RD308", "source-mutated", "error")
LISTING_ORDER = RuleKey("RD401", "listing-order", "error")
SET_ORDER = RuleKey("RD402", "set-order", "error")
ARRIVAL_ORDER = RuleKey("RD403", "arrival-order", "error")

# The fields of each JSON object, in the order in which they are written.
BASELINE_VERSION = 1
BASELINE = ("version", "findings")
BASELINE_ENTRY = ("path", "code", "text", "count")
REPORT = ("findings", "skipped")
REPORT_FINDING = ("path", "cell", "line", "column", "code", "rule", "severity", "message")
REPORT_SKIPPED = ("path", "reason")

TOOL = "reprodata"
SKIPPED_TITLE = "skipped"
SKIPPED_LEVEL = "error"


def record(fields: tuple[str, ...], *values: object) -> dict[str, object]:
    """Return the JSON object with these fields and values."""
    return dict(zip(fields, values, strict=True))
