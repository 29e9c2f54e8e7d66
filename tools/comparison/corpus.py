"""The programs that two builds are compared on.

Both builds compile this checkout's programs, except that each has its own `tegula.ops`. An older
build runs this module too, so it uses only documented names.
"""

import contextlib
import dataclasses
import functools
import importlib
import random
import runpy
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

ROOT = Path(__file__).resolve().parents[2]
CHIPS = (
    "cpu",
    "sm_75",
    "sm_80",
    "sm_86",
    "sm_89",
    "sm_90a",
    "sm_100a",
    "sm_103a",
    "sm_120",
    "gfx90a",
    "gfx942",
    "gfx950",
)
_PROGRAMS = ROOT / "tools" / "benchmarks" / "programs.py"
_CALLS = Path(__file__).with_name("calls.py")
#: The kernels behind the figures of the README.
_HEADLINE = (
    *("benchmarks/gemm-4096", "benchmarks/gemm-ragged", "benchmarks/gemm-skinny"),
    *("benchmarks/gemm-fp8", "benchmarks/conv-64", "benchmarks/transpose", "ops/attention"),
    *("ops/attention-causal-backward", "ops/matmul", "ops/softmax", "ops/rms_norm"),
)


class Task(NamedTuple):
    name: str
    chip: str


@dataclasses.dataclass(frozen=True)
class Entry:
    name: str
    #: Takes a chip, and gives the text of what is compiled, by which results are kept.
    source: Callable[[str], str]
    #: Takes a chip, and gives the compiled kernels.
    compile: Callable[[str], list[Any]]
    #: The only chip that it is written for, if there is one.
    chip: str | None = None

    @property
    def title(self) -> str:
        return self.name + " headline" * (self.name in _HEADLINE)


def _program(
    name: str, path: Path, function: str, *arguments: Any, chip: str | None = None
) -> Entry:
    """A tuple among the arguments is a `Tiling`, and a string in a list is a dynamic size."""

    def compile_for(target: str) -> list[Any]:
        import tegula
        import tegula.language as T

        names = runpy.run_path(str(path))

        def value(argument: Any) -> Any:
            if isinstance(argument, tuple):
                return names["Tiling"](*argument)
            if argument == "float8_e4m3fn" and target == "gfx942":
                return "float8_e4m3fnuz"
            return T.dynamic(*argument) if isinstance(argument, list) else argument

        return [tegula.compile(names[function](*map(value, arguments)), target=target)]

    return Entry(name, lambda _: f"{path.read_text()}{function}{arguments}", compile_for, chip)


def _benchmarks() -> Iterator[Entry]:
    wide, small, n = (128, 256, 64, 4, 256), (128, 128, 64, 3, 128), 4096
    table: dict[str, tuple[Any, ...]] = {
        "gemm-4096": ("linear", n, n, n, wide, "bfloat16"),
        "gemm-8192": ("linear", 8192, 8192, 8192, (256, 128, 64, 4, 512), "bfloat16"),
        "gemm-odd-tile": ("linear", 2048, 2048, 2048, (192, 176, 64, 4, 384), "bfloat16"),
        "gemm-ragged": ("linear", 4000, 4104, 4008, (256, 128, 64, 4, 512), "bfloat16"),
        "gemm-skinny": ("linear", 128, 8192, 8192, (64, 128, 64, 8, 128), "bfloat16"),
        "gemm-fp8": ("linear", 8192, 8192, 8192, (128, 256, 128, 4, 256), "float8_e4m3fn"),
        "gemm-float32": ("linear", n, n, n, (128, 128, 32, 3, 256), "float32"),
        "gemm-float32-row-major": ("linear", n, n, n, (128, 128, 32, 3, 256), "float32", False),
        "bounded-aligned": ("bounded", n, n, n, small, "copies"),
        "bounded-dynamic": ("bounded", ["m"], ["n"], ["k"], small, "copies"),
        "bounded-loops": ("bounded", n, n, n, small, "loops"),
        "bounded-slices": ("bounded", n, n, n, small, "slices"),
        "bounded-pitch-8": ("bounded", n, n, 4092, small, "copies"),
        "bounded-pitch-2": ("bounded", n, n, 4095, small, "copies"),
        "copy": ("element_copy", 16384, 8, 256, 128),
        "transpose": ("transpose", 16384, 64, 64, 128),
        "conv-64": ("convolution", 128, 64, 128, 128, 1, (256, 128, 64, 4, 256)),
        "conv-56": ("convolution", 128, 56, 64, 64, 1, (192, 64, 64, 6, 384)),
        "conv-14": ("convolution", 128, 14, 256, 256, 1, (192, 128, 64, 4, 384)),
        "conv-strided": ("convolution", 128, 56, 128, 128, 2, (128, 128, 64, 6, 256)),
    }
    for name, call in table.items():
        yield _program(f"benchmarks/{name}", _PROGRAMS, *call)


def _examples() -> Iterator[Entry]:
    n = 4096
    for file, function, chip, arguments in (
        ("gemm", "linear_relu", None, (1000, 1000, 520)),
        ("nan_check", "softmax", None, (32, 64)),
        ("hopper_gemm", "linear", "sm_90a", (n, n, n, 132)),
        ("blackwell", "one_block", "sm_100a", (n, n, n)),
        ("blackwell", "two_blocks", "sm_100a", (n, n, n)),
        ("blackwell", "persistent", "sm_100a", (n, n, n)),
        ("blackwell", "move_rows", "sm_100a", (50, 12, 64)),
    ):
        path = ROOT / "examples" / f"{file}.py"
        yield _program(f"examples/{file}-{function}", path, function, *arguments, chip=chip)


def _operation(name: str, call: Callable[[Any], Any]) -> Entry:
    def compile_for(chip: str) -> list[Any]:
        import tegula

        kernels: list[Any] = []
        chosen = contextlib.nullcontext() if chip == "cpu" else tegula.simulating(chip)
        # The operation chooses and compiles its kernels as ever, and each launch is only noted.
        with (
            chosen,
            mock.patch.object(tegula.JITKernel, "__call__", lambda k, *_: kernels.append(k)),
        ):
            call(tegula.ops)
        if not kernels:
            raise RuntimeError("the operation called no kernel")
        return list(dict.fromkeys(kernels))

    return Entry(f"ops/{name}", lambda _: _CALLS.read_text(), compile_for)


@functools.cache
def _random_source(seed: int, chip: str) -> str:
    with mock.patch.object(sys, "path", [str(ROOT / "test" / "python"), *sys.path]):
        generate = importlib.import_module("fuzz.generator").generate
    source = generate(random.Random(seed), chip)
    return source.replace("float8_e4m3fn", "float8_e4m3fnuz") if chip == "gfx942" else source


def _random(seed: int) -> Entry:
    def compile_for(chip: str) -> list[Any]:
        import tegula

        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, f"random_{seed}.py")
            path.write_text(_random_source(seed, chip))
            names = runpy.run_path(str(path))
            return [tegula.compile(names["main"], target=chip, pass_configs=names["PASS_CONFIGS"])]

    return Entry(f"random/{seed}", functools.partial(_random_source, seed), compile_for)


@functools.cache
def _written() -> dict[str, Entry]:
    from comparison.calls import CALLS

    operations = (_operation(name, call) for name, call in CALLS.items())
    return {entry.name: entry for entry in (*_benchmarks(), *operations, *_examples())}


def entries(seeds: Iterable[int]) -> list[Entry]:
    return [*_written().values(), *map(_random, seeds)]


def find(name: str) -> Entry:
    return _written().get(name) or _random(int(name.removeprefix("random/")))
