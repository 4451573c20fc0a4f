"""What keeps the package easy to find one's way in. The import linter checks the rest: see pyproject.toml."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import reprodata
from reprodata import registry

PACKAGE = Path(reprodata.__file__).parent


def test_no_folder_has_more_than_15_files():
    sources = [path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".c")]
    sizes = Counter(path.parent for path in sources if path.stem not in ("__init__", "__main__"))
    assert {folder: size for folder, size in sizes.items() if size > 15} == {}


def test_the_registry_names_each_frameworks_folder():
    folders = {path.parent.name for path in PACKAGE.glob("frameworks/*/__init__.py")}
    assert folders == set(registry.FOLDERS.values())


def test_the_facts_load_no_framework_and_no_numpy():
    code = (
        "import sys; from reprodata import registry; registry.facts(); "
        "print(*sys.modules.keys() & {'numpy', *registry.NAMES})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60).split() == []
