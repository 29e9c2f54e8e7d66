"""Works out the grid and the parameters of a launch from a call's arguments."""

import ctypes
import operator
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from tegula._ir.dtypes import dtype

_COMPARISONS = {"lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge}
_OPERATIONS: dict[str, Callable[..., int]] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "floordivsi": lambda a, b: a // (b or 1),
    "ceildivsi": lambda a, b: -(-a // (b or 1)),
    "divui": lambda a, b: a // (b or 1),
    **dict.fromkeys(("mod", "remui"), lambda a, b: a % (b or 1)),
    **dict.fromkeys(("minsi", "minui"), min),
    **dict.fromkeys(("maxsi", "maxui"), max),
    **dict.fromkeys(("shrsi", "shrui"), operator.rshift),
    "absi": abs,
    "shli": operator.lshift,
    "xori": operator.xor,
    "andi": operator.and_,
    "ori": operator.or_,
    "select": lambda condition, a, b: a if condition else b,
    "eq": operator.eq,
    "ne": operator.ne,
    **{sign + name: compare for name, compare in _COMPARISONS.items() for sign in "su"},
}
_NARROW_FLOATS = {
    "f16": "float16",
    "bf16": "bfloat16",
    "f8E4M3FN": "float8_e4m3fn",
    "f8E5M2": "float8_e5m2",
    "f8E4M3FNUZ": "float8_e4m3fnuz",
    "f8E5M2FNUZ": "float8_e5m2fnuz",
}


class TensorMap(NamedTuple):
    """What TMA needs to know about a tensor. Dimensions are slowest first, and in elements."""

    address: int
    element_bytes: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    #: In bytes, or zero.
    swizzle: int
    #: Empty for a tiled map. An im2col map has the offset of the first window's corner from the
    #: image's first pixel, that of the last from its last, and the stride; its box is then the
    #: number of pixels and of channels.
    im2col: tuple[int, ...] = ()
    #: The type of the elements, as in "bf16", where TMA adds floats. Otherwise they are integers.
    floats: str = ""


def evaluate(value: Any, arguments: Sequence[Any]) -> Any:
    if isinstance(value, int):
        return value
    match value[0]:
        case "address":
            return arguments[value[1]].address
        case "scalar":
            return arguments[value[1]]
        case "size":
            return arguments[value[1]].shape[value[2]]
        case "stride":
            return arguments[value[1]].strides[value[2]]
    return _OPERATIONS[value[0]](*(evaluate(operand, arguments) for operand in value[1:]))


def cluster_of(launch: dict[str, Any]) -> tuple[int, ...]:
    return tuple(launch.get("cluster", (1,) * len(launch["grid"])))


def grid_of(launch: dict[str, Any], arguments: Sequence[Any]) -> tuple[int, ...]:
    """In blocks, also where they form clusters."""
    grid = tuple([max(0, evaluate(extent, arguments)) for extent in launch["grid"]])
    if max(grid) >= 2**31 and 0 not in grid:
        raise ValueError(
            f"these arguments give a grid of {grid} blocks, and a block's index is an int32; "
            "spread the blocks over several dimensions, or give each more work"
        )
    if "cluster" in launch and 0 not in grid and any(map(operator.mod, grid, launch["cluster"])):
        raise ValueError(
            f"these arguments give a grid of {grid} blocks, which is not made of whole clusters of "
            f"{cluster_of(launch)}; round each extent up to a multiple of the cluster's"
        )
    return grid


def persistent_grid(launch: dict[str, Any], tiles: int, resident: int) -> tuple[int, ...]:
    """The blocks that share out `tiles`, where `resident` blocks can run at once."""
    if tiles + resident >= 2**31:
        raise ValueError(f"these arguments give a grid of {tiles} blocks, which is too many")
    if "workspaces" in launch:
        # Its blocks share out the work among themselves.
        return min(tiles, max(1, resident)), 1, 1
    cluster = cluster_of(launch)[0]
    clusters = tiles // cluster
    rounds = -(-clusters // max(1, resident // cluster))
    # The fewest blocks that need no more rounds. They stay in step, and so share more of L2.
    return -(-clusters // rounds) * cluster, 1, 1


def origin_dimension(entry: dict[str, Any]) -> int | None:
    """For a parameter that tells a part of a split grid where it starts, along which dimension."""
    value = entry["value"]
    return value[1] if isinstance(value, list) and value[0] == "origin" else None


def parameters_of(
    launch: dict[str, Any], arguments: Sequence[Any], origin: Sequence[int] = (0, 0, 0)
) -> list[bytes | TensorMap]:
    """Each scalar or pointer is the start of eight little-endian bytes."""
    return [
        _parameter(x["type"], x["value"] if dim is None else origin[dim], arguments)
        for x in launch["parameters"]
        for dim in [origin_dimension(x)]
    ]


def _parameter(kind: str, value: Any, arguments: Sequence[Any]) -> bytes | TensorMap:
    if kind == "tensor_map":
        sizes, strides, box = (
            tuple(evaluate(x, arguments) for x in value[key]) for key in ("sizes", "strides", "box")
        )
        address, im2col = evaluate(value["address"], arguments), tuple(value.get("im2col", ()))
        options = value["swizzle"], im2col, value.get("floats", "")
        return TensorMap(address, value["element_bytes"], sizes, strides, box, *options)
    number = evaluate(value, arguments)
    if kind.startswith("i"):
        return (number % (1 << 64)).to_bytes(8, "little")
    if kind == "f64":
        return struct.pack("<d", number)
    if kind not in _NARROW_FLOATS:
        return bytes(ctypes.c_float(number)).ljust(8, b"\0")
    import numpy as np

    with np.errstate(over="ignore"):
        element = dtype(_NARROW_FLOATS[kind]).as_numpy()
        return np.array(number).astype(element).tobytes().ljust(8, b"\0")


def _passed(entry: dict[str, Any]) -> Any:
    return entry["value"]["address"] if entry["type"] == "tensor_map" else entry["value"]


def written_position(entry: dict[str, Any]) -> int:
    """The argument behind a parameter that is an address or a tensor map."""
    return _passed(entry)[1]


def passed_position(entry: dict[str, Any]) -> int | None:
    """The argument whose value or address a parameter passes on as it is, if there is one."""
    match _passed(entry):
        case ["scalar" | "address", position]:
            return position
    return None


def has_tensor_maps(launches: Sequence[dict[str, Any]]) -> bool:
    return any(each["type"] == "tensor_map" for x in launches for each in x["parameters"])


def _positions_in(value: Any) -> Iterator[int]:
    match value:
        case ["scalar" | "address", position]:
            yield position
        case list() | dict():
            for part in value.values() if isinstance(value, dict) else value:
                yield from _positions_in(part)


def computes_with(launches: Sequence[dict[str, Any]]) -> set[int]:
    """The arguments whose values or addresses the plan does more with than pass on."""
    positions = list(_positions_in(list(launches)))
    for launch in launches:
        for entry in launch["parameters"]:
            if (position := passed_position(entry)) is not None:
                positions.remove(position)
    return set(positions)
