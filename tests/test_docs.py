"""The manual's examples run, its links lead somewhere, and what is generated is current."""

import doctest
import re
import tomllib
from pathlib import Path

import generate_docs
import numpy as np
import pytest
from processes import make_cache, publish_entry_points, run

import opreg

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
}
NEEDS_PEERS = "docs/coming-from-elsewhere.md"  # so tests/peers runs it
RUN_ELSEWHERE = (NEEDS_PEERS, "docs/pytorch.md")  # tests/interop/pytorch runs the second
# A block whose first line is a comment with a file's name is that file.
BLOCK = re.compile(r"^```(python|toml)\n(?:# (\w+\.\w+)\n)?(.*?)^```", re.DOTALL | re.MULTILINE)
SOURCE_FOLDERS = ("backends", "benchmarks", "examples", "opreg", "plugins", "tests", "tools")
# In backticks: a Python file, a private folder, or anything under one of those folders.
SOURCE_PATH = re.compile(rf"`([\w/]+\.py|_\w+/[\w/]*|(?:{'|'.join(SOURCE_FOLDERS)})/[\w./-]*)`")


def install(folder):
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    publish_entry_points(folder, project["name"], project["entry-points"]["opreg"])


def run_python(folder, *arguments):
    done = run(arguments, cwd=folder, OPREG_CACHE_DIR=folder / "cache")
    assert done.returncode == 0, done.stdout + done.stderr


def write_examples(page, tmp_path):
    """Write a page's files, and its other blocks in order as `example.py`."""
    script = []
    for language, name, code in BLOCK.findall(PAGES[page]):
        if name:
            (tmp_path / name).write_text(code, encoding="utf-8")
        elif language == "python":
            script.append(code)
    assert script
    if (tmp_path / "pyproject.toml").exists():
        install(tmp_path)
    (tmp_path / "example.py").write_text("\n".join(script), encoding="utf-8")
    make_cache(tmp_path / "cache")


def run_examples(page, tmp_path):
    """A page runs in a process of its own, since it may register, tune or configure."""
    write_examples(page, tmp_path)
    run_python(tmp_path, "example.py")
    if any(tmp_path.glob("test_*.py")):
        run_python(tmp_path, "-m", "pytest")


@pytest.mark.parametrize(
    "page",
    [page for page, text in PAGES.items() if "```python" in text and page not in RUN_ELSEWHERE],
)
def test_the_examples_run(page, tmp_path):
    run_examples(page, tmp_path)


def test_the_operator_reference_shows_true_results():
    text = PAGES["docs/operators.md"].replace("```", "")
    names = {"np": np, "opreg": opreg}
    examples = doctest.DocTestParser().get_doctest(text, names, "operators", None, 0)
    results = doctest.DocTestRunner().run(examples)
    assert results.attempted
    assert not results.failed


def anchors(text):
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", PAGES[page]):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists()
        assert not anchor or anchor in anchors(target.read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", PAGES)
def test_the_source_paths_exist(page):
    """A page may give just the end of a path, as in `_jit/routine.py`."""
    sources = [
        f"/{path.relative_to(ROOT).as_posix()}"
        for folder in SOURCE_FOLDERS
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    ]
    its_own = {name for _, name, _ in BLOCK.findall(PAGES[page])}
    missing = [
        path
        for path in set(SOURCE_PATH.findall(PAGES[page])) - its_own
        if not any(f"/{path.rstrip('/')}/" in f"{source}/" for source in sources)
    ]
    assert missing == []


@pytest.mark.parametrize("path", generate_docs.FILES)
def test_a_generated_file_is_current(path):
    found = (ROOT / path).read_text(encoding="utf-8")
    assert found == generate_docs.FILES[path](), f"{path} is stale: run `make docs`"


def test_every_rewrite_is_described():
    names = {rewrite.name for each in generate_docs.OPERATORS for rewrite in each.rewrites}
    assert {
        name for name in names if f"| {name} " not in PAGES["docs/kernel-reference.md"]
    } == set()
