"""Options that a function gives for itself."""

from collections.abc import Mapping
from typing import Any

from tegula._ir.builder import plain_name
from tegula._ir.trace import current_trace, refuse
from tegula._mlir import ir

#: Attributes with these prefixes steer TileLang's compiler. Any other is only a note.
_COMPILER_PREFIXES = ("tl.", "tilelang_")


def annotate_pass_configs(configs: Mapping[str, Any]) -> None:
    """The function's own `pass_configs`, which yield to those that it is compiled with."""
    if not isinstance(configs, Mapping):
        raise TypeError(f"T.annotate_pass_configs takes a dict, not {configs!r}")
    current_trace("T.annotate_pass_configs").signature.attrs["tilelang_pass_configs"] = {**configs}


def annotate_compile_flags(flags: list[str] | str) -> None:
    """Adds to the `compile_flags` with which the function's C++ is compiled."""
    listed = [flags] if isinstance(flags, str) else list(flags)
    current_trace("T.annotate_compile_flags").signature.attrs["tilelang_compile_flags"] = listed


def func_name(name: str) -> None:
    """Names the function, and the kernels that follow."""
    if not isinstance(name, str):
        raise TypeError(f"a function's name is a string, not {name!r}")
    signature = current_trace("T.func_name").signature
    signature.name = plain_name(name)
    signature.function.attributes["sym_name"] = ir.StringAttr.get(signature.name)


def func_attr(attrs: Mapping[str, Any]) -> None:
    """Adds to the `attrs` of the traced function."""
    known: dict[str, Any] = {
        "global_symbol": func_name,
        "tilelang_pass_configs": annotate_pass_configs,
        "tilelang_compile_flags": annotate_compile_flags,
    }
    for key, value in dict(attrs).items():
        if key in known:
            known[key](value)
        elif key.startswith(_COMPILER_PREFIXES):
            raise refuse(
                f"the attribute {key!r} could change the result, and has no counterpart here; "
                "pass options such as `out_idx` to tegula.jit or tegula.compile"
            )
        else:
            current_trace("T.func_attr").signature.attrs[key] = value
