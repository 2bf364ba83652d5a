"""The code in the README, the docs and the notebook runs, and their links lead somewhere."""

import json
import re
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs blocks of code in order, in one namespace and an empty folder."""
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("Agg")
    monkeypatch.chdir(tmp_path)

    def run_blocks(blocks, name):
        namespace = {"__name__": "__main__"}
        for number, block in enumerate(blocks):
            exec(compile(block, f"{name}, block {number}", "exec"), namespace)
        return namespace

    yield run_blocks
    pyplot.close("all")


@pytest.mark.parametrize("page", [p for p in PAGES if python_blocks(p)], ids=lambda p: p.name)
def test_code_runs(run, page):
    assert len(run(python_blocks(page), page.name)) > 2


def test_notebook_runs(run):
    notebook = json.loads((CHECKOUT / "examples" / "cloud_gpu.ipynb").read_text(encoding="utf-8"))
    cells = ["".join(cell["source"]) for cell in notebook["cells"] if cell["cell_type"] == "code"]
    installing, *rest = cells
    assert "%pip install" in installing
    namespace = run(rest, "the notebook")
    assert namespace["accuracy"] > 0.9
    assert namespace["identical"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_files_exist(page):
    text = page.read_text(encoding="utf-8")
    links = [page.parent / link for link in re.findall(r"\]\((?!http|#)([^)#]+)", text)]
    named = re.findall(r"\b(?:bench|tests|kernels|gpuboost)/[\w/]+\.(?:py|cuh?)\b", text)
    assert [path for path in [*links, *map(CHECKOUT.joinpath, named)] if not path.exists()] == []


def test_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
