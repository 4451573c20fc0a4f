"""What the `run` module in a framework's folder has. `launch/__init__.py` says how to write one."""

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from reprodata.launch.session import Session


class Plugin(Protocol):
    """Puts one framework under `reprodata run`."""

    __name__: str

    def install(self, session: "Session") -> None:
        """Put stand-ins behind the framework's loaders and checkpoint functions. Called once in a process."""

    def seeds(self) -> tuple[int, ...]:
        """The seeds that the framework has now, the main one first. Those that we did not give it are the script's."""
