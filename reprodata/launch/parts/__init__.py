"""One module for each framework that `reprodata run` covers. Importing one imports its framework."""

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from reprodata.launch.session import Session

NAMES = ("paddle", "mindspore", "torch")  # of the packages, and of their modules here

# Programs and modules that only start ranks. They are not seeded: two jobs would draw the same ports and names.
LAUNCHERS = frozenset(
    {"paddle.distributed.launch", "paddle.distributed.fleet.launch", "fleetrun", "msrun"}
    | {"mindspore.parallel.cluster.run", "torch.distributed.run", "torchrun"}
)


class Part(Protocol):
    """What each module here has."""

    __name__: str

    def install(self, session: "Session") -> None:
        """Put stand-ins behind the framework's loaders and checkpoint functions. Called once in a process."""

    def seeds(self) -> tuple[int, ...]:
        """The seeds that the framework has now, the main one first. Those that we did not give it are the script's."""
