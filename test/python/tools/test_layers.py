"""All the layers share one include path, so the compiler cannot hold their order."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
_BUILT = re.findall(r"^add_(?:ir_)?layer\((\w+)", (ROOT / "lib/CMakeLists.txt").read_text(), re.M)
LAYERS = [*_BUILT, "Bindings"]
FREE_OF_IR = LAYERS[: LAYERS.index("Dialect")]


def includes_of(layer):
    """Each file of the layer, with each header or TableGen file that it includes."""
    paths = [*(ROOT / "lib" / layer).rglob("*"), *(ROOT / "include/tile" / layer).rglob("*")]
    includes = [
        (str(path.relative_to(ROOT)), name)
        for path in paths
        if path.suffix in (".h", ".cpp", ".td")
        for name in re.findall(r'^\s*#?\s*include\s*["<]([^">]+)', path.read_text(), re.M)
    ]
    assert includes
    return includes


def test_every_folder_is_a_layer():
    folders = [*(ROOT / "lib").iterdir(), *(ROOT / "include/tile").iterdir()]
    assert {folder.name for folder in folders if folder.is_dir()} == set(LAYERS)


def test_the_manual_lists_the_layers_in_their_order():
    page = (ROOT / "docs/architecture.md").read_text()
    assert re.findall(r"^\| `lib/(\w+)` \|", page, re.M) == LAYERS


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_includes_only_those_below_it(layer):
    above = tuple(f"tile/{name}/" for name in LAYERS[LAYERS.index(layer) + 1 :])
    assert [(p, name) for p, name in includes_of(layer) if name.startswith((*above, ".."))] == []


@pytest.mark.parametrize("layer", FREE_OF_IR)
def test_the_lowest_layers_know_nothing_of_the_ir(layer):
    of_ir = ("mlir/IR/", "mlir/Dialect/", "tile/Upstream.h")
    assert [(p, name) for p, name in includes_of(layer) if name.startswith(of_ir)] == []
