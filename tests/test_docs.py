import pathlib
import re

import pytest

import reprodata as rd
from tests.support import installed, run_python

ROOT = pathlib.Path(__file__).parents[1]
PAGES = {
    path: path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
CODE = {
    path.name: code
    for path, text in PAGES.items()
    if (code := "\n".join(re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)))
}


@pytest.mark.parametrize("page", CODE)
def test_a_pages_code_runs(page, tmp_path):
    for name in ("paddle", "mindspore"):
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
