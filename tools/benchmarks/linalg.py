"""The examples that are written in linalg, beside cuBLAS and a device copy."""

import re
from functools import partial
from pathlib import Path

import torch

import tegula
from benchmarks.cases import Case, normal, report

EXAMPLES = Path(__file__).parents[2] / "examples"


def source_of(name: str, shape: tuple[int, int] | None, element: str = "bf16") -> str:
    """With a shape, every matrix has that one, and every vector a column's."""
    text = (EXAMPLES / f"{name}.mlir").read_text(encoding="utf-8")
    if shape:
        text = text.replace("?x?", "{}x{}".format(*shape)).replace("?", str(shape[0]))
        text = re.sub(r"tensor\.empty\(.*?\)", "tensor.empty()", text)
    if element == "f32":
        text = re.sub(r"arith\.(extf|truncf)", "arith.bitcast", text).replace("bf16", element)
    return text


def linear(size: int, is_static: bool) -> Case:
    kernel = tegula.compile(source_of("linear", (size, size) if is_static else None))
    x, w, bias = normal(size, size), normal(size, size), normal(size)
    return Case(
        f"matmul, bias and ReLU, {size}³" + ", dynamic sizes" * (not is_static),
        partial(kernel, x, w, bias),
        torch.addmm(bias.double(), x.double(), w.double()).relu(),
        {"_addmm_activation": partial(torch._addmm_activation, bias, x, w)},
        2 * size**3,
    )


def softmax(rows: int, width: int, element: str = "bf16", is_static: bool = True) -> Case:
    kernel = tegula.compile(source_of("softmax", (rows, width) if is_static else None, element))
    x = normal(rows, width, dtype=torch.float32 if element == "f32" else torch.bfloat16)
    return Case(
        f"softmax, {rows}x{width}"
        + " float32" * (element == "f32")
        + ", dynamic sizes" * (not is_static),
        partial(kernel, x),
        x.double().softmax(-1),
        {"softmax": partial(x.softmax, -1)},
        2 * x.nbytes,
    )


def run() -> None:
    products = [partial(linear, 4096, is_static) for is_static in (True, False)]
    report("linalg, bf16", products, is_memory_bound=False)
    print()
    rows = [partial(softmax, *shape) for shape in ((65536, 1024), (16384, 4096), (4096, 16384))]
    rows += [partial(softmax, 8192, 4096, "f32"), partial(softmax, 16384, 4096, is_static=False)]
    report("linalg, bf16 unless named", rows, is_memory_bound=True)
