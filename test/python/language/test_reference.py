"""The reference pages stay true to the language."""

import re
import runpy
from pathlib import Path

import tegula.language as T
from tegula import layout

DOCS = Path(__file__).parents[3] / "docs"


def page(name):
    return (DOCS / f"{name}.md").read_text(encoding="utf-8")


def test_the_pages_name_exactly_what_exists():
    text = "".join(map(page, ("language", "threads", "kernels", "explicit", "cpp", "tensor-cores")))
    assert set(re.findall(r"\bT\.(\w+)", text)) == set(T.__all__)


def test_the_page_names_exactly_the_layouts_that_exist():
    documented = re.findall(r"`(?:T\.)?(make_\w+|Layout|\w*Fragment)\b", page("layouts"))
    assert set(documented) == set(layout.__all__)


def test_the_examples_run(tmp_path):
    examples = re.findall(r"```python\n(.*?)```", page("language"), re.S)
    (tmp_path / "examples.py").write_text("".join(examples))
    assert {"row_sums", "scale", "matvec"} <= runpy.run_path(str(tmp_path / "examples.py")).keys()
