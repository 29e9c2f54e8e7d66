"""The page on kernels stays true to the package."""

import re
import runpy
from pathlib import Path

import tegula
from kernels import matmul

DOCS = Path(__file__).parents[3] / "docs"
PAGE = (DOCS / "kernels.md").read_text(encoding="utf-8")


def test_the_pages_name_exactly_what_the_package_has():
    pages = "".join(page.read_text(encoding="utf-8") for page in DOCS.glob("*.md"))
    pages = re.sub("|".join(map(re.escape, tegula.PassConfigKey)), "", pages)
    assert set(re.findall(r"(?<![\w/\"])tegula\.(?!_)(\w+)", pages)) == set(dir(tegula)) - {
        "__version__"
    }


def test_the_page_names_exactly_what_a_kernel_has():
    kernel = tegula.compile(matmul(8, 8, 8, tile=(8, 8, 8)), target="cpu")
    public = {name for name in dir(kernel) if not name.startswith("_")}
    assert set(re.findall(r"`kernel\.(\w+)", PAGE)) == public


def test_the_page_lists_the_options():
    listed = dict(re.findall(r'\| `((?:TL|TEGULA)_\w+)` \| `"(.*?)"`', PAGE))
    assert listed == {key.name: key.value for key in tegula.PassConfigKey}


def test_the_example_runs(tmp_path, capsys):
    (tmp_path / "example.py").write_text("".join(re.findall(r"```python\n(.*?)```", PAGE, re.S)))
    runpy.run_path(str(tmp_path / "example.py"))
    assert " ms on " in capsys.readouterr().out
