"""The trials of a script, presented so that the checks of a loader can use them too."""

import copy
import functools
import re
import time

from attrs import evolve

from reprodata.audit import compare
from reprodata.audit.checks import ranks
from reprodata.audit.messages import Conditions, LoaderUse, Script, TrialResult, TrialSpec
from reprodata.audit.runner import TrialRunner
from reprodata.audit.trials import Skip, Trials

_SEED = re.compile(r"(?:^|(?<=\0))(--(?:random[-_])?seed[=\0]|[\w.]*\bseed=)(\d+)(?=\0|$)")
# A later trial may take this many seconds, or this many times as long as the first, whichever is more.
_SLACK, _SLOWER = 60.0, 5


class ScriptTrials(Trials):
    """The trials of one script. `results` has each that has been run."""

    def __init__(self, spec: TrialSpec, runner: TrialRunner) -> None:
        assert isinstance(spec.target, Script)
        given = _SEED.search("\0".join(spec.target.arguments))
        # The seed on the script's command line.
        self.seed = int(given[2]) if given else None
        # The loaders whose draws `run` leaves out of its results.
        self._left_out: set[str] = set()
        start = time.monotonic()
        super().__init__(spec, runner)
        # Conditions that the script was not written for can make it wait for ever.
        timeout = max(_SLACK, _SLOWER * (time.monotonic() - start))
        self._spec = evolve(self._spec, timeout=min(spec.timeout, timeout))
        if workers := self.base.training.workers:
            self.base.arguments["workers"] = max(workers)
        self.base.arguments["rank"] = 0

    @property
    def script(self) -> Script:
        assert isinstance(self._spec.target, Script)
        return self._spec.target

    @property
    def offers_shortcuts(self) -> bool:
        # The shortcut for a script is `reprodata run`, which the audit tries itself.
        return False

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
        # A script decides how many epochs it reads. Its own worker count needs no separate trial.
        is_usual = conditions.workers is not None and {conditions.workers} == self.base.training.workers
        conditions = evolve(conditions, epochs=None, workers=None if is_usual else conditions.workers)
        result = super().run(conditions)
        return self._without_left_out_draws(result) if self._left_out else result

    def _without_left_out_draws(self, result: TrialResult) -> TrialResult:
        loaders = result.training.loaders
        loops = {number for name in self._left_out & loaders.keys() for number in loaders[name].loops}
        events = [each for each in result.events if each.epoch is None or each.loop not in loops]
        return evolve(result, events=events)

    @functools.cached_property
    def evaluations(self) -> set[str]:
        """The loaders that the script evaluates on. Their draws may be pinned, so that scores can be compared."""
        loaders = self.base.training.loaders
        if any(loader.trained for loader in loaders.values()):
            return {name for name, loader in loaders.items() if not loader.trained}
        # Where no step is seen, only a loader that the script takes care to pin can be told from the others.
        return {name for name, loader in loaders.items() if self._is_pinned(loader)}

    def _is_pinned(self, loader: LoaderUse) -> bool:
        """Return True if the loader's loops are equal, and the script reseeds a global generator for them."""
        repeats = len(loader.passes) > 1 and not compare.differing(loader.passes[:1], loader.passes[1:2])
        draws = (draw for draw in self.draws if draw.loop in loader.loops)
        return repeats and any(draw.shared and draw.reseeded and draw.origin for draw in draws)

    def of_training(self) -> "ScriptTrials":
        """Return a view of these trials without the `evaluations`, for the checks that expect draws to vary."""
        loaders = self.base.training.loaders
        if not self.evaluations:
            return self
        if self.evaluations == loaders.keys():
            raise Skip("the script pins its draws, as for a validation set, and no training step was seen")
        columns = {column for name in self.evaluations for column in loaders[name].columns}
        view = copy.copy(self)
        view._left_out = self.evaluations  # noqa: SLF001 (a copy of self)
        view.base = view.run(Conditions(watch=True))
        view.draws = list(filter(set(view.base.events).__contains__, self.draws))
        view.drawn = self.drawn - columns
        # Every check ignores the unseeded columns.
        view.unseeded = self.unseeded | columns
        return view

    def require_distributed(self) -> None:
        """Skip the check unless the script is written for several ranks."""
        first = self.attempt(ranks.FIRST)
        if first and not first.training.joined:
            second = self.attempt(evolve(ranks.SECOND, entropy=0))
            if second and not self.differing(first, second) - self.noise:
                raise Skip("the script takes no notice of a launcher's variables")

    @property
    def worker_counts(self) -> tuple[int, int]:
        """The fewest workers that the framework allows, and the fewest that run in parallel."""
        return (1 if self.base.traits.graph else 0), 2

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
        # The checks that ask read the dataset by index, with no other thread.
        return set()

    def comparable_epochs(self, result: TrialResult) -> compare.Epochs:
        # The audit cuts none of a script's epochs short.
        return result.epochs
