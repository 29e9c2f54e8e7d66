"""The table of chips and matrix instructions, as Python reads it."""

import ast
import re
from pathlib import Path

import pytest

import tegula
from kernels import matmul
from tegula._compiler.chips import CHIPS, default_of, first_with

GPUS = [chip for chip in CHIPS.values() if chip.vendor in ("nvidia", "amd")]
DTYPES = {"f16": "float16", "s8": "int8", "e5m2": "float8_e5m2", "e4m3fnuz": "float8_e4m3fnuz"}


def test_no_module_of_the_package_names_a_chip():
    """But for TileLang's host modules, some of whose functions ask for a chip by its name."""
    names = {chip.name for chip in GPUS}
    found = [
        f"{path.name}:{node.lineno}"
        for path in Path(tegula.__file__).parent.rglob("*.py")
        if "_tilelang" not in path.parts
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and node.value in names
    ]
    assert not found


def test_the_manual_lists_each_chip_with_its_shared_memory():
    page = (Path(__file__).parents[3] / "docs" / "targets.md").read_text()
    listed = re.findall(r"^\| `(\w+)` \|.*\| (\d+) KiB \|", page, re.MULTILINE)
    assert listed == [(chip.name, str(chip.shared_bytes // 1024)) for chip in GPUS]


def test_a_later_chip_may_lack_what_an_earlier_one_has():
    assert CHIPS["sm_90a"].has("wgmma")
    assert not CHIPS["sm_100a"].has("wgmma")
    assert CHIPS["gfx942"].multiplies("e4m3fnuz")
    assert not CHIPS["gfx950"].multiplies("e4m3fnuz")
    assert (first_with("tma").name, default_of("amd").name) == ("sm_90a", "gfx942")


def test_a_misspelt_feature_is_an_error():
    with pytest.raises(KeyError, match="wgma"):
        CHIPS["sm_90a"].has("wgma")


@pytest.mark.parametrize(
    ("name", "operands"),
    [
        (name, operands)
        for name in ("sm_75", "sm_89", "sm_120", "gfx90a", "gfx942", "gfx950")
        for operands in DTYPES
        if CHIPS[name].multiplies(operands)
    ],
)
def test_a_gemm_uses_the_deepest_instruction_of_the_table(name, operands):
    m, n, k = max(row.shape for row in CHIPS[name].instructions if row.operands == operands)
    out_dtype = "int32" if operands == "s8" else "float32"
    program = matmul(
        64, 64, 128, (64, 64, 128), 1, 256, DTYPES[operands], out_dtype, transpose_b=True
    )
    source = tegula.compile(program, target=name).get_kernel_source()
    used = re.findall(r"(?:mma.sync.aligned.m|v_mfma_\w32_)(\d+)[nx](\d+)[kx](\d+)", source)
    assert set(used) == {(str(m), str(n), str(k))}


@pytest.mark.parametrize(
    ("name", "usage", "blocks", "limit"),
    [
        ("sm_90a", (384, 168, 1024, 1), 1, "registers"),
        ("sm_90a", (128, 32, 113 * 1024, 1), 2, "shared memory"),
        ("sm_90a", (128, 32, 113 * 1024 + 1, 1), 1, "shared memory"),
        ("sm_86", (512, 24, 0, 1), 3, "warps"),
        ("sm_100a", (128, 32, 0, 1, 256), 2, "tensor memory"),
        ("gfx942", (256, 64, 32 * 1024, 0), 2, "shared memory"),
    ],
)
def test_occupancy_names_the_resource_that_runs_out(name, usage, blocks, limit):
    count, sentence = CHIPS[name].occupancy(*usage)
    assert count == blocks
    assert sentence.endswith(f"limited by {limit}")
