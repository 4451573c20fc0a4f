import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from reprodata.cli import main

HAZARD = "import random\nrng = random.Random()\n"


class Project:
    """An empty repository as the current folder, and the command run in it."""

    def write(self, name, content=HAZARD):
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def notebook(self, name, *cells, **metadata):
        listed = [{"cell_type": "markdown", "source": "random.Random()"}]
        listed += [{"cell_type": "code", "source": cell.splitlines(keepends=True)} for cell in cells]
        self.write(name, json.dumps({"nbformat": 4, "metadata": metadata, "cells": listed}))

    def run(self, *arguments):
        return CliRunner().invoke(main, ["scan", *arguments], catch_exceptions=False)

    def report(self, *arguments):
        return json.loads(self.run("--format", "json", *arguments).stdout)

    def found(self, *arguments, fields=("path",)):
        rows = [tuple(f[field] for field in fields) for f in self.report(*arguments)["findings"]]
        return [row if len(fields) > 1 else row[0] for row in rows]

    def refusal(self, *arguments):
        result = self.run(*arguments)
        assert (result.exit_code, result.stdout) == (2, "")
        return result.stderr


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)
    return Project()
