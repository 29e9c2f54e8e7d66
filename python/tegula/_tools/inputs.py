"""Makes the arguments of a call from the words of a command line."""

import dataclasses
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tegula._ir.equations import names_in, solve
from tegula._ir.parameters import Parameter
from tegula._ir.sizes import Geometry, row_major, stored_geometry
from tegula._launch import arrays


def _texts_by_position(parameters: Sequence[Parameter], words: Sequence[str]) -> dict[int, str]:
    names, texts = [each.name for each in parameters], dict[int, str]()
    for number, word in enumerate(words):
        name, has_name, text = word.partition("=")
        if has_name and name not in names and not Path(word).is_file():
            raise ValueError(f"there is no argument '{name}'; there are {', '.join(names)}")
        position = names.index(name) if has_name and name in names else number
        if position >= len(names) or position in texts:
            raise ValueError(f"'{word}' is one value too many for the arguments {', '.join(names)}")
        texts[position] = text if has_name and name in names else word
    return texts


def _number_or_list(text: str, parameter: Parameter) -> Any:
    try:
        return json.loads(re.sub(r"\binf\b", "Infinity", re.sub(r"\bnan\b", "NaN", text)))
    except ValueError:
        raise ValueError(
            f"'{text}' is no value for '{parameter.name}'; give a .npy file, a number, a list, "
            "iota or random"
        ) from None


def _converted(values: np.ndarray, parameter: Parameter) -> np.ndarray:
    """Floats are rounded. Integers must stay as they are."""
    kind = arrays.numpy_storage(parameter.dtype)
    # NumPy saves the narrow floats as bytes with no type.
    if values.dtype.kind == "V" and values.dtype.itemsize == kind.itemsize and kind.kind in "Vf":
        return values.view(kind)
    if values.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            result = values.astype(kind)
        if kind.kind not in "biu" or np.array_equal(result, values):
            return result
    raise ValueError(f"'{parameter.name}' is {parameter.dtype}, which cannot hold those values")


def _stated(text: str, parameter: Parameter) -> tuple[tuple[int, ...] | None, Any]:
    """The shape, if the text gives one, and the elements or the word for them."""
    if text.endswith(".npy"):
        with Path(text).expanduser().open("rb") as file:
            try:
                values = np.lib.format.read_array(file, allow_pickle=False)
            except ValueError as error:
                raise ValueError(f"{text} is not an array that NumPy saved: {error}") from None
        return values.shape, values
    sizes, _, text = text.rpartition(":")
    if not all(size.isdecimal() for size in sizes.split("x") if sizes):
        raise ValueError(f"'{sizes}' is no shape for '{parameter.name}'; write one as in 5x7")
    shape = tuple(map(int, sizes.split("x"))) if sizes else None
    if text in ("iota", "random"):
        return shape, text
    values = np.array(_number_or_list(text, parameter))
    return shape or values.shape or None, values


def _elements(values: Any, shape: tuple[int, ...], parameter: Parameter, random: Any) -> np.ndarray:
    kind = parameter.dtype
    if not isinstance(values, str):
        return _converted(np.broadcast_to(values, shape), parameter)
    if values == "iota":
        return _converted(np.arange(np.prod(shape, dtype=int)).reshape(shape), parameter)
    if kind.kind == "float" and kind.bits > 4:
        return _converted(np.asarray(random.uniform(-1, 1, shape)), parameter)
    low, high = (0, 256) if kind.bits == 4 else (-2 * (kind.kind == "int"), min(3, 2**kind.bits))
    return _converted(np.asarray(random.integers(low, high, shape)), parameter)


def _with_strides(values: np.ndarray, strides: Sequence[int]) -> np.ndarray:
    length = 1 + sum(max(n - 1, 0) * step for n, step in zip(values.shape, strides, strict=True))
    pitches = [step * values.itemsize for step in strides]
    spread = np.ndarray(
        values.shape, values.dtype, np.zeros(length * values.itemsize, "u1"), 0, pitches
    )
    spread[...] = values
    return spread


def _contiguous(parameter: Parameter, shape: tuple[int, ...]) -> tuple[Parameter, Geometry]:
    array = arrays.Array(0, shape, row_major(shape), None, arrays.HOST)
    return parameter, arrays.unpacked(array, parameter._packing)


def _tensor(
    parameter: Parameter, shape: Any, values: Any, sizes: dict[str, Any], random: Any
) -> Any:
    if shape is None:
        if not names_in(parameter.shape or ()) <= sizes.keys():
            name = parameter.name
            raise ValueError(f"'{name}' has dynamic sizes; give them, as in {name}=5x7:random")
        shape = stored_geometry(dataclasses.replace(parameter, strides=None), sizes)[0]
        solve([_contiguous(parameter, shape)], sizes)
    # A copy, as the kernel may write it. The call reports a shape that is wrong.
    array = np.array(_elements(values, shape, parameter, random), order="C")
    if parameter.strides is None or len(shape) != len(parameter.strides):
        return array
    return _with_strides(array, stored_geometry(parameter, sizes)[1])


def make_inputs(parameters: Sequence[Parameter], words: Sequence[str], seed: int) -> list[Any]:
    texts, inputs, sizes = _texts_by_position(parameters, words), dict[int, Any](), dict[str, Any]()
    stated = {}
    for position, each in enumerate(parameters):
        if each.shape is not None:
            stated[position] = _stated(texts.get(position, "random"), each)
        elif position not in texts:
            raise ValueError(f"the scalar '{each.name}' needs a value, as in {each.name}=1")
        else:
            inputs[position] = sizes[each.name] = _number_or_list(texts[position], each)
    shapes = ((n, shape) for n, (shape, _) in stated.items() if shape is not None)
    solve([_contiguous(parameters[n], shape) for n, shape in shapes], sizes)
    random = np.random.default_rng(seed % 2**64)
    for position, (shape, values) in stated.items():
        inputs[position] = _tensor(parameters[position], shape, values, sizes, random)
    return [inputs[position] for position in range(len(parameters))]
