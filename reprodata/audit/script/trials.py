"""The trials of a script. The factory audit's checks see them as they see a factory's."""

import functools
import re
import time

from attrs import evolve

from reprodata.audit import compare
from reprodata.audit.messages import Conditions, Script, TrialResult, TrialSpec
from reprodata.audit.runner import TrialRunner
from reprodata.audit.trials import Trials

_SEED = re.compile(r"(?:^|(?<=\0))(--(?:random[-_])?seed[=\0]|[\w.]*\bseed=)(\d+)(?=\0|$)")
_SLACK, _SLOWER = 60.0, 5  # a later trial may take this many seconds, or this many times as long as the first


class ScriptTrials(Trials):
    """`results` has each trial that has been run."""

    def __init__(self, spec: TrialSpec, runner: TrialRunner) -> None:
        assert isinstance(spec.target, Script)
        given = _SEED.search("\0".join(spec.target.arguments))
        self.seed = int(given[2]) if given else None  # the one on the script's command line
        start = time.monotonic()
        super().__init__(spec, runner)
        # Conditions that the script was not written for can make it wait for ever.
        patience = max(_SLACK, _SLOWER * (time.monotonic() - start))
        self._spec = evolve(self._spec, timeout=min(spec.timeout, patience))
        if workers := self.base.training.workers:
            self.base.arguments["workers"] = max(workers)
        self.base.arguments["rank"] = 0

    @property
    def script(self) -> Script:
        assert isinstance(self._spec.target, Script)
        return self._spec.target

    @property
    def offers_shortcuts(self) -> bool:
        return False  # `reprodata run` is the one for a script, and is tried

    @property
    def results(self) -> dict[Conditions, TrialResult]:
        return {key: result for key, result in self._results.items() if isinstance(result, TrialResult)}

    def _spec_for(self, conditions: Conditions) -> TrialSpec:
        spec = super()._spec_for(conditions)
        if conditions.seed is None:
            return spec
        line = _SEED.sub(rf"\g<1>{conditions.seed}", "\0".join(self.script.arguments))
        return evolve(spec, target=evolve(self.script, arguments=tuple(line.split("\0"))))

    def run(self, conditions: Conditions) -> TrialResult:
        # A script reads as many epochs as it does, and one count of workers is its own.
        is_usual = conditions.workers is not None and {conditions.workers} == self.base.training.workers
        conditions = evolve(conditions, epochs=None, workers=None if is_usual else conditions.workers)
        return super().run(conditions)

    @property
    def worker_counts(self) -> tuple[int, int]:
        """The fewest workers that the framework takes, and a number that works side by side."""
        return (1 if self.base.traits.mindspore else 0), 2

    @functools.cached_property
    def inline(self) -> Conditions:
        fewest = Conditions(workers=self.worker_counts[0])
        return (
            fewest
            if self.base.training.workers and self.attempt(evolve(fewest, watch=True))
            else Conditions()
        )

    @property
    def inline_noise(self) -> set[str]:
        return set()  # the checks that ask read the dataset by index, with no other thread

    def steady(self, result: TrialResult) -> compare.Epochs:
        return result.epochs  # the audit cuts none of them short
