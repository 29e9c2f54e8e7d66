"""The `tile-run` command, which runs or simulates a file of MLIR and prints the results."""

import argparse
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tegula._compiler import targets
from tegula._errors import CompileError, SimulationError
from tegula._ir.parameters import Parameter
from tegula._launch import arrays
from tegula._runtime.kernel import JITKernel
from tegula._tools.inputs import make_inputs

_EPILOG = """\
A value is a .npy file, a number that fills the tensor, a list such as [[1,2],[3,4]], `iota` for
0, 1, 2 and so on, or `random`. A tensor with no value is random, in [-1, 1) or from -2 to 2.
The last three can follow a shape, as in 5x7:iota, which dynamic sizes need.
"""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("tile-run", description=__doc__, epilog=_EPILOG)
    parser.add_argument(
        "file", help="tile kernels or linalg, at any stage; - is the standard input"
    )
    parser.add_argument(
        "inputs", nargs="*", metavar="[NAME=]VALUE", help="the arguments, in order or by name"
    )
    parser.add_argument("--target", help="by default the module's own, or else this machine's")
    parser.add_argument("--simulate", action="store_true", help="run a GPU's program on the CPU")
    parser.add_argument("--entry", metavar="FUNCTION", help="for a module that has several")
    parser.add_argument("--seed", type=int, default=0, help="for random inputs")
    parser.add_argument("--full", action="store_true", help="print every element of large results")
    parser.add_argument("--save", type=Path, metavar="DIR", help="write all tensors as NAME.npy")
    return parser


def _to_gpu(array: Any, parameter: Parameter) -> Any:
    import torch

    if parameter.shape is None:
        return array
    strides = [step // array.itemsize for step in array.strides]
    kind = torch.uint8 if parameter.dtype.bits == 4 else parameter.dtype.as_torch()
    elements = torch.from_numpy(np.ascontiguousarray(array).reshape(-1).view("u1")).view(kind)
    tensor = torch.empty_strided(array.shape, strides, dtype=kind, device="cuda")
    return tensor.copy_(elements.view(array.shape))


def _to_numpy(tensor: Any, parameter: Parameter) -> Any:
    if not arrays.is_torch(tensor):
        return tensor
    flat = tensor.cpu().contiguous().view(-1).view(sys.modules["torch"].uint8).numpy()
    return flat.view(arrays.numpy_storage(parameter.dtype)).reshape(tensor.shape)


def _run(kernel: JITKernel, inputs: Sequence[Any], simulates: bool) -> Iterator[tuple[str, Any]]:
    """The arguments that the call has written, and then its results."""
    launcher = kernel._launcher
    if targets.takes_gpu_tensors(kernel.target) and not simulates:
        try:
            launcher._driver.api()
        except RuntimeError as error:
            raise RuntimeError(f"{error}; add --simulate, or --target=cpu") from None
        inputs = list(map(_to_gpu, inputs, launcher.inputs))
    returned = (kernel.simulate if simulates else kernel)(*inputs)
    for number in launcher.accesses.written_inputs:
        yield launcher.inputs[number].name, _to_numpy(inputs[number], launcher.inputs[number])
    results = [returned] if len(launcher.outputs) == 1 else returned or ()
    for parameter, result in zip(launcher.outputs, results, strict=True):
        yield parameter.name, _to_numpy(result, parameter)


def _show(name: str, values: np.ndarray, is_full: bool) -> str:
    """Each float has the fewest digits that tell it from its neighbours, or those of a float32."""
    shape = "".join(f"{size}x" for size in values.shape)
    shown = values if values.dtype.type.__module__ == "numpy" else values.astype(np.float32)
    body = np.array2string(
        shown,
        max_line_width=sys.maxsize,
        separator=", ",
        formatter={"all": str},
        threshold=sys.maxsize if is_full else 1000,
    )
    return f"{name}: {shape}{values.dtype.name}\n{body}"


def _save(directory: Path, tensors: Mapping[str, np.ndarray]) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for name, values in tensors.items():
        np.save(directory / f"{name.replace('/', '_')}.npy", values)


def main(arguments: Sequence[str] | None = None) -> int:
    # argparse would take a number such as -inf or -1e3 for an option.
    words = [
        re.sub(r"^-(?=inf|\d)", " -", x) for x in (sys.argv[1:] if arguments is None else arguments)
    ]
    chosen = _parser().parse_intermixed_args(words)
    try:
        source = Path("/dev/stdin" if chosen.file == "-" else chosen.file)
        kernel = JITKernel(source, target=chosen.target, entry=chosen.entry)
        if chosen.simulate and kernel.target == "cpu":
            raise ValueError("only a GPU's program is simulated; add one, as in --target=sm_90a")
        parameters = kernel._launcher.inputs
        inputs = make_inputs(parameters, chosen.inputs, chosen.seed)
        given = zip(parameters, inputs, strict=True)
        before = {x.name: array.copy() for x, array in given if x.shape is not None and chosen.save}
        results = dict(_run(kernel, inputs, chosen.simulate))
        if chosen.save:
            _save(chosen.save / "inputs", before)
            _save(chosen.save / "results", results)
    except (CompileError, SimulationError, RuntimeError, ValueError, TypeError, OSError) as error:
        print(f"tile-run: {error}", file=sys.stderr)
        return 1
    for name, values in results.items():
        print(_show(name, values, chosen.full))
    return 0
