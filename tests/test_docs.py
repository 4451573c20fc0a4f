import pathlib
import re
import shlex
import sys

import pytest

import reprodata as rd
from tests.launch.support import call
from tests.support import installed, run_python

ROOT = pathlib.Path(__file__).parents[1]
PAGES = {
    path: path.read_text(encoding="utf-8")
    for path in [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
}
CODE = {
    path.name: code
    for path, text in PAGES.items()
    if (code := "\n".join(re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)))
}


@pytest.mark.parametrize("page", CODE)
def test_a_pages_code_runs(page, tmp_path):
    for name in ("paddle", "mindspore", "torch"):
        if re.search(rf"^(import|from) (reprodata\.)?{name}", CODE[page], re.MULTILINE):
            installed(name)
    (tmp_path / "page.py").write_text(CODE[page], encoding="utf-8")
    assert (
        run_python("import runpy; runpy.run_path('page.py', run_name='__main__')", cwd=tmp_path).returncode
        == 0
    )


def test_links_lead_somewhere():
    for path, text in PAGES.items():
        for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = (path.parent / link).resolve() if link else path
            assert target.exists(), (path, link)
            headings = re.findall("^#+ (.*)", PAGES.get(target, ""), re.MULTILINE)
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
            ]


def test_the_reference_names_everything_public():
    assert [name for name in rd.__all__ if f"rd.{name}" not in PAGES[ROOT / "docs/api.md"]] == []


def blocks(page, language=r"\w+"):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[ROOT / page], re.MULTILINE | re.DOTALL)


def test_the_chinese_readme_has_the_readmes_code_and_figures():
    assert blocks("README.zh-CN.md") == blocks("README.md") != []
    chinese, english = (
        re.findall(r"\| [\d.]+ \| [\d.]+ \|.*", PAGES[ROOT / page])
        for page in ("README.zh-CN.md", "README.md")
    )
    assert chinese == english != []


def test_the_tutorial_does_what_it_says(tmp_path):
    installed("paddle")
    (tmp_path / "train.py").write_text(*blocks("docs/tutorial.md", "py"))
    _, *lines = "".join(blocks("docs/tutorial.md", "sh")).splitlines()
    programs = {"python": [sys.executable], "reprodata": [sys.executable, "-m", "reprodata"]}
    plain, other, first, second, diff, show, stopped, resumed = (
        call(tmp_path, *programs[program], *arguments).stdout
        for program, *arguments in map(shlex.split, lines)
    )
    assert plain != other and first == second == resumed != stopped == ""
    assert "agree on all 12 steps" in diff and "epoch 0, batch 5" in show
