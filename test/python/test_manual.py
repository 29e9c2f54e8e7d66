"""The tutorial and the other pages of examples run, and what is generated is current."""

import contextlib
import re
import runpy
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

import tegula
from support import Target, has_remark

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"


def run_page(name, directory, monkeypatch):
    page = (DOCS / f"{name}.md").read_text(encoding="utf-8")
    program = directory / f"{name}.py"
    program.write_text("\n\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), "utf-8")
    monkeypatch.chdir(directory)
    names = runpy.run_path(str(program))
    for image in re.findall(r"\]\(images/(.*?)\)", page):
        titles = [
            ElementTree.parse(x / image).getroot()[0].text for x in (directory, DOCS / "images")
        ]
        assert titles[0] == titles[1]
    return names


def test_the_tutorial_runs_and_its_attention_is_right_on_a_gpu_too(tmp_path, monkeypatch):
    names = run_page("tutorial", tmp_path, monkeypatch)
    q, k, v, expected = (names[name].cpu() for name in ("q", "k", "v", "expected"))
    kernel = tegula.compile(names["causal_attention"].get_tir(q, k, v), target="sm_90a")
    result = Target("sm_90a").run(kernel, q, k, v)
    torch.testing.assert_close(result.double(), expected, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize(
    ("page", "name"),
    [
        ("cpp", "kernel"),
        ("layouts", "transposed"),
        ("linalg", "kernel"),
        ("mlir", "kernel"),
        ("models", "compiled"),
        ("passes", "kernel"),
        ("pictures", "kernel"),
        ("tensor-cores", "c"),
        ("tilelang", "autotune"),
        ("remarks", "kernel"),
        ("webgpu", "sums"),
    ],
)
def test_a_pages_examples_run(tmp_path, monkeypatch, page, name):
    assert name in run_page(page, tmp_path, monkeypatch)


def test_the_walk_through_shows_the_ir_as_it_is():
    tool = runpy.run_path(str(ROOT / "tools" / "write_walkthrough.py"))
    page = (DOCS / "architecture.md").read_text(encoding="utf-8")
    assert "tile.gemm async" in page
    assert tool["refreshed"](page) == page, "run tools/write_walkthrough.py, and reread the page"


def test_the_recipes_are_right(target, tmp_path, monkeypatch):
    # On a machine with a GPU, the page runs there whatever the target.
    with contextlib.nullcontext() if target.name == "cpu" else tegula.simulating(target.name):
        names = run_page("recipes", tmp_path, monkeypatch)
    assert {"attended", "product", "gradients"} <= names.keys()


def test_the_recipes_take_the_fast_paths_that_they_claim(tmp_path, monkeypatch):
    names = run_page("recipes", tmp_path, monkeypatch)
    sizes = {"heads": 2, "group": 4, "page_size": 64, "dim": 64}
    attention = tegula.compile(names["paged_attention"].get_tir(**sizes), target="sm_90a")
    Target("sm_90a").assert_pipelined(attention, 2, "k")
    Target("sm_90a").assert_pipelined(attention, 2, "v")
    linear = tegula.compile(names["quantised_linear"].get_tir(N=96, K=256), target="sm_90a")
    assert has_remark(linear, "gemm", instruction="wgmma")
    assert not has_remark(linear, "through-shared-memory")


def test_the_reference_is_what_tablegen_gives_today():
    tool = runpy.run_path(str(ROOT / "tools" / "write_reference.py"))
    if (tblgen := tool["find_tblgen"]()) is None:
        pytest.skip("needs mlir-tblgen")
    for name, text in tool["pages"](tblgen).items():
        is_current = (DOCS / name).read_text(encoding="utf-8") == text
        assert is_current, f"docs/{name} is out of date; run tools/write_reference.py"


def anchors_of(page):
    prose = re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8"))
    headings = re.findall(r"(?m)^#+ (.*)", prose)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in [*ROOT.glob("*.md"), *DOCS.glob("*.md")]:
        prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"))
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []


def test_the_charts_show_the_figures_of_their_pages():
    for path, chart in runpy.run_path(str(ROOT / "tools" / "draw_performance.py"))[
        "charts"
    ]().items():
        is_current = path.read_text(encoding="utf-8") == chart
        assert is_current, f"{path.name} is out of date; run tools/draw_performance.py"
