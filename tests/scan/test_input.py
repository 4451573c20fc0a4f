import os
from pathlib import Path

import pytest

from reprodata.scan.analysis.source import MAX_SOURCE_BYTES
from tests.scan.conftest import HAZARD
from tests.support import run_python

PLACE = ("cell", "line", "column", "code")
CLEAN = "# {}\nimport random\nif True:\n s = 'é'; rng = random.Random()\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.format("").encode(),
        CLEAN.format("").encode("utf-8-sig"),
        CLEAN.format("").replace("\n", "\r\n").encode(),
        CLEAN.format("").replace("\n", "\r").encode(),
        CLEAN.format("").replace("\n ", "\n\t").encode(),
        CLEAN.format("\f\u2028").encode(),
        CLEAN.format("coding: gbk 数据").encode("gbk"),
        CLEAN.format("-*- coding: latin-1 -*-").encode("latin-1"),
    ],
)
def test_how_a_file_was_saved_does_not_change_its_findings(project, content):
    project.write("a.py", content)
    assert project.found(fields=PLACE) == [(None, 4, 17, "RD102")]


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("bad.py", "print 'x'\n", "cannot parse it: line 1"),
        ("bad.py", b"x = 1\0", "null bytes"),
        ("bad.py", b"\n\nx = '\xff'", "UTF-8"),
        ("bad.py", "# coding: nonsense\n", "UTF-8"),
        ("bad.py", "#" * (MAX_SOURCE_BYTES + 1), "size limit of 2 MiB"),
        ("bad.py", "x = " + "(" * 300 + ")" * 300, "nested"),
        ("bad.py", "x = 1" + " + 1" * 600, "nesting limit of 500"),
        ("bad.py", "x = 1" + "+1" * 200_000, "nesting limit of 500"),
        ("bad.py", "x = " + "-" * 20_000 + "1", "nesting limit of 500"),
        ("bad.ipynb", "{", "not valid JSON"),
        ("bad.ipynb", "[" * 100_000, "nesting limit"),
        ("bad.ipynb", '{"worksheets": []}', "version 4"),
    ],
    ids=range(12),
)
def test_an_unreadable_file_is_named_and_the_scan_goes_on(project, name, content, reason):
    project.write(name, content)
    project.write("good.py")
    report = project.report()
    assert [finding["path"] for finding in report["findings"]] == ["good.py"]
    assert [skipped["path"] for skipped in report["skipped"]] == [name]
    alone = project.run(name)
    assert alone.exit_code == 1
    assert f"{name}: skipped" in alone.stderr
    assert reason in alone.stderr


def test_code_just_inside_the_nesting_limit_is_scanned(project):
    chains = "y = random.Random()" + ".a()" * 240 + "\nseed = seed" + " + 1" * 480 + "\n"
    project.write("a.py", HAZARD + chains + "x = x.f()\n" * 2000 + "f = x\nf()\n")
    assert project.found(fields=("line", "code")) == [(2, "RD102"), (3, "RD102"), (4, "RD202")]


def test_a_pipe_or_a_broken_link_is_named_and_not_waited_for(project):
    os.mkfifo("pipe.py")
    os.symlink("gone", "link.py")
    os.symlink(".", "loop")
    assert [skipped["path"] for skipped in project.report()["skipped"]] == ["link.py", "pipe.py"]


def test_a_suffix_in_any_case_is_read_as_its_kind(project):
    project.write("A.PY")
    project.write("b.Pyw")
    project.notebook("C.IPYNB", HAZARD)
    expected = [("A.PY", None), ("C.IPYNB", 2), ("b.Pyw", None)]
    assert project.found(fields=("path", "cell")) == expected
    assert project.found("A.PY", "b.Pyw", "C.IPYNB", fields=("path", "cell")) == expected


HELPER = "import random\ndef offset():\n    return random.random()\n"
CALLER = "from lib.helper import offset\nclass FaceDataset:\n    def __getitem__(self, i): return offset()\n"


def test_a_caller_counts_in_a_notebook_and_not_where_the_project_ignores_it(project):
    project.write("lib/helper.py", HELPER)
    project.write(".gitignore", "old.py\n")
    project.write("old.py", CALLER)
    project.write("broken.py", CALLER + "def (")
    assert project.report("lib") == {"findings": [], "skipped": []}
    project.notebook("a.ipynb", CALLER)
    assert project.found("lib") == ["lib/helper.py"]


def test_a_folder_without_a_root_mark_is_a_project_too(project):
    os.rmdir(".git")
    project.write("lib/helper.py", HELPER)
    project.write("faces.py", CALLER)
    assert project.found(".") == ["lib/helper.py"]
    project.write("lib/__init__.py", "")
    assert project.found("lib/helper.py") == ["lib/helper.py"]


def test_a_missing_path_exits_2(project):
    assert "nowhere does not exist" in project.refusal(".", "nowhere")


def test_nothing_that_is_read_is_run(project):
    project.write("a.py", "open('ran', 'w')\n" + HAZARD)
    assert project.found() == ["a.py"]
    assert not Path("ran").exists()


def test_the_scan_loads_no_framework(project):
    project.write("a.py", "import paddle, mindspore, torch\n")
    code = """
        import sys
        from reprodata.cli import main
        main(["scan"], standalone_mode=False)
        print(sorted({"paddle", "mindspore", "torch", "rich"} & sys.modules.keys()))
    """
    assert run_python(code).stdout.endswith("[]\n")


def test_notebook_findings_name_the_cell_and_its_line(project):
    project.notebook(
        "a.ipynb",
        "%matplotlib inline\n!echo don't \\\n  stop\nfiles = !ls\nimport random as r\nr.seed(0)\nr.seed?",
        "%%bash\nr.Random()",
        "%%time\nif True:\n    %cd ..\n    g = r.Random()",
        "r.Random()  # reprodata: ignore[RD102]\nx = (1\n% r.Random().random())",
        "  r.Random()",
    )
    expected = [(4, 4, 9, "RD102"), (5, 3, 3, "RD102"), (6, 1, 3, "RD102")]
    assert project.found(fields=PLACE) == expected
    assert project.run().stdout.startswith("a.ipynb:cell 4:4:9 RD102 ")
    assert project.report()["skipped"] == []


def test_a_broken_cell_is_named_and_the_others_are_scanned(project):
    project.notebook("a.ipynb", "def (", HAZARD)
    assert project.found(fields=PLACE) == [(3, 2, 7, "RD102")]
    assert project.report()["skipped"][0]["reason"].startswith("cell 2: ")


def test_a_notebook_in_another_language_is_clean(project):
    project.notebook("a.ipynb", "x <- c(1, 2) %>% f", kernelspec={"language": "R"})
    assert project.run().exit_code == 0


def test_ignored_files_and_environments_are_passed_over(project):
    project.write(".gitignore", "\ufeff/build/\r\n*_gen.py\r\n!\r\n")
    project.write("src/.gitignore", "!kept_gen.py\n")
    project.write("py/pyvenv.cfg", "")
    for name in ("build/a.py", "src/build/a.py", "src/x_gen.py", "src/kept_gen.py", "py/a.py", "a.txt"):
        project.write(name)
    assert project.found() == project.found("src") == ["src/build/a.py", "src/kept_gen.py"]


def test_a_named_path_is_read_once_even_if_git_ignores_it(project):
    project.write(".gitignore", "build/\n")
    project.write("build/deep/a.py")
    assert project.found("build") == project.found("build/deep", "build/deep/a.py") == ["build/deep/a.py"]
