"""The seeds of one process: the run's, those that reprodata gave the frameworks, and those that the script gave."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from reprodata.errors import warn
from reprodata.launch.keys import Derived
from reprodata.launch.options import Options
from reprodata.launch.seeding.defaults import Defaults
from reprodata.launch.seeding.ledger import Ledger
from reprodata.topology import Topology

if TYPE_CHECKING:
    from reprodata.seed import Seed

FrameworkSeeds = tuple[int, ...]


class Seeds:
    """Seeds the process, and tells the script's seeds from ours. `made` counts the loaders of each chain."""

    def __init__(self, options: Options, made: Callable[[], Mapping[str, int]]) -> None:
        self._options = options
        self.ledger = Ledger(made)
        self._defaults = Defaults(options, self.ledger) if options.protect else None
        # Whether timing may have decided this process's path.
        self.raced = False
        self._readers: dict[str, Callable[[], FrameworkSeeds]] = {}
        self._given: dict[str, FrameworkSeeds] = {}

    def restart(self, options: Options) -> None:
        """Forget all seedings, and seed the global generators again."""
        self._options = options
        self.ledger.restart()
        if self._defaults is not None:
            self._defaults.restart(options)
        self._given = {name: read() for name, read in self._readers.items()}

    def add_framework(self, name: str, read: Callable[[], FrameworkSeeds]) -> None:
        """Note the seeds that a framework has just been given. `read` returns those that it has at any time."""
        self._readers[name] = read
        self._given[name] = read()

    @property
    def counts(self) -> Counter[str]:
        """How many unseeded generators and child processes each place in the script has made."""
        return self._defaults.counts if self._defaults else Counter()

    @property
    def process(self) -> str:
        """This process's path among the children of the run."""
        return (self._defaults.options if self._defaults else self._options).process

    def default(self) -> int | None:
        """Return the seed that reprodata has given the frameworks."""
        return self._defaults.framework_seed if self._defaults else None

    def of_script(self) -> FrameworkSeeds:
        """Return the seeds that the script has given its frameworks."""
        # On several ranks only a framework's main seed counts: suites work the number of workers into the others.
        most = 1 if Topology.from_env().process_count > 1 else None
        changed = (
            dict.fromkeys(now for now, ours in zip(self._readers[name](), given, strict=False) if now != ours)
            for name, given in self._given.items()
        )
        return tuple(seed for seeds in changed for seed in list(seeds)[:most])

    def of_run(self) -> Seed:
        """Return the seed from which all others derive."""
        from reprodata.seed import Seed

        return Seed(self._options.seed)

    def of_loader(self, *, is_shared: bool) -> Seed:
        """Return the seed of a new loader's Reader. A state has to match it, so ranks that share states share it."""
        script_seeds = () if is_shared else self.of_script()
        return self.of_run().child(Derived.SCRIPT, *script_seeds) if script_seeds else self.of_run()

    def diverge_by_rank(self, *, is_restored: bool) -> None:
        """Make what nobody has seeded differ by rank. Generators that were restored from a position stay."""
        topology = Topology.from_env()
        if topology.doubt is not None and (topology.process_count > 1 or topology.process_rank):
            warn(f"This process's rank is not certain. {topology.doubt}")
        if topology.process_rank and self._defaults is not None:
            unseeded = [name for name, ours in self._given.items() if self._readers[name]() == ours]
            self._defaults.diverge_by_rank(topology.process_rank, None if is_restored else unseeded)
            self._given |= {name: self._readers[name]() for name in unseeded}
