"""The C for a variant's launch plan, which `_launch/plan.py` interprets in Python."""

from collections.abc import Iterator, Sequence
from typing import Any

from tegula._compiler.chips import Chip
from tegula._export.interface import Interface
from tegula._export.spelling import boolean, braced, integer, string
from tegula._launch import plan
from tegula._launch.cuda import map_constants

#: The function of runtime/arithmetic.h for each operation of a plan.
OPERATIONS = {
    **{f"{name}i": name for name in ("add", "sub", "mul", "abs", "shl", "xor", "and", "or")},
    **{f"{name}si": name for name in ("floordiv", "ceildiv", "min", "max", "shr")},
    **{f"{name}ui": name for name in ("min", "max", "shr")},
    **{name: name for name in ("mod", "select", "eq", "ne")},
    **{sign + name: name for name in ("lt", "le", "gt", "ge") for sign in "su"},
    **{"divui": "floordiv", "remui": "mod"},
}


def value_of(value: Any) -> str:
    match value:
        case int():
            return integer(value)
        case ["address" | "scalar", position]:
            return f"arguments[{position:d}].value"
        case ["size", position, dim]:
            return f"arguments[{position:d}].shape[{dim:d}]"
        case ["stride", position, dim]:
            return f"arguments[{position:d}].strides[{dim:d}]"
    return f"op_{OPERATIONS[value[0]]}({', '.join(map(value_of, value[1:]))})"


def _tensor_map(entry: dict[str, Any], interface: Interface) -> str:
    tensor, position = entry["value"], plan.passed_position(entry)
    floats = tensor.get("floats", "")
    kind, swizzle = map_constants(floats, tensor["element_bytes"], tensor["swizzle"])
    fields = {
        "name": string("a tensor" if position is None else interface.name_at(position)),
        "address": value_of(tensor["address"]),
        "type": kind,
        "swizzle": swizzle,
        "element_bytes": integer(tensor["element_bytes"]),
        "rank": str(len(tensor["sizes"])),
        **{key: braced(map(value_of, tensor[key])) for key in ("sizes", "strides", "box")},
    }
    if im2col := tensor.get("im2col"):
        names = "lower_corner", "upper_corner", "window_stride"
        fields |= dict(zip(names, map(integer, im2col), strict=True), is_im2col="true")
    listed = ",".join(f"\n        .{key} = {value}" for key, value in fields.items())
    return f"&(TensorMap){{{listed}}}"


def _statements(launches: Sequence[dict[str, Any]], interface: Interface) -> Iterator[str]:
    yield "(void)arguments, (void)launches;"
    for number, launch in enumerate(launches):
        own = f"launches[{number}]"
        yield f"if (set_grid(&{own}, {', '.join(map(value_of, launch['grid']))})) {{"
        for index, entry in enumerate(launch["parameters"]):
            if entry["type"] == "tensor_map":
                yield f"  pass_map(&{own}, {index}, {_tensor_map(entry, interface)});"
            elif (dim := plan.origin_dimension(entry)) is not None:
                yield f"  {own}.origins[{index}] = {dim + 1};"
            else:
                yield f"  {own}.parameters[{index}].bits = (uint64_t){value_of(entry['value'])};"
        yield "}"


def _function(launch: dict[str, Any], chip: Chip) -> str:
    columns = launch.get("tensor_memory_columns")
    fields = {
        "name": string(launch["name"]),
        "threads": integer(launch["threads"]),
        "shared_bytes": integer(launch["shared_bytes"]),
        "cluster": braced(map(integer, plan.cluster_of(launch))),
        "has_clusters": boolean("cluster" in launch),
        "is_persistent": boolean(launch.get("persistent")),
        "shares_work": boolean("workspaces" in launch),
        "is_cooperative": boolean(launch.get("cooperative")),
        "starts_early": boolean(launch.get("starts_early")),
        "blocks_in_tensor_memory": integer(chip.tensor_memory_columns // columns if columns else 0),
    }
    return braced(f".{key} = {x}" for key, x in fields.items() if x not in ("false", "0"))


def definitions(
    stem: str, launches: Sequence[dict[str, Any]], chip: Chip, interface: Interface
) -> str:
    """Of `{stem}_functions` and `{stem}_plan`."""
    functions = "".join(f"    {_function(each, chip)},\n" for each in launches) or "    {0}\n"
    body = "".join(f"  {line}\n" for line in _statements(launches, interface))
    return (
        f"static const Function {stem}_functions[] = {{\n{functions}}};\n\n"
        f"static void {stem}_plan(const Argument *arguments, Launch *launches) {{\n{body}}}\n"
    )
