"""The `reprodata` command. It exits 0 when clean, 1 on findings and 2 when it could not do the job."""

import importlib
from typing import Any

import click

from reprodata.errors import ReprodataError


class _Commands(click.Group):
    """Each command lives in the module of its name, which is imported only when asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return ["run", "demo", "audit", "scan", "diff", "show"]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"reprodata.cli.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ReprodataError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(2)


@click.group(cls=_Commands)
@click.version_option(package_name="reprodata")
def main() -> None:
    """Make data pipelines reproducible, and find out why two runs differ."""
