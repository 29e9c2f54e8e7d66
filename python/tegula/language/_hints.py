"""Hints that copies and parallel loops share."""

from collections.abc import Mapping
from typing import Any

from tegula._ir.dtypes import int64
from tegula._ir.trace import value_type
from tegula._mlir import ir
from tegula.language import _annotations
from tegula.language._layouts import Fragment

_ENGINES = {"sync": "threads", "cp_async": "cp_async", "tma": "tma"}
_EVICTIONS = {name: name for name in ("evict_normal", "evict_first", "evict_last")}


def enum_attribute(mnemonic: str, case: str) -> ir.Attribute:
    return ir.Attribute.parse(f"#tile.{mnemonic}<{case}>")


def _choice(hints: Mapping[str, Any], key: str, mnemonic: str, cases: Mapping[str, str]) -> Any:
    value = hints.get(key)
    if value is not None and value not in cases:
        raise ValueError(f"{key} is one of {', '.join(map(repr, cases))}, not {value!r}")
    return value and enum_attribute(mnemonic, cases[value])


def transfer_hints(annotations: Mapping[str, Any] | None, **keywords: Any) -> dict[str, Any]:
    """The attributes for the hints. Annotations take precedence over keywords."""
    hints = keywords | dict(_annotations.checked(annotations, keywords))
    width = hints.get("coalesced_width")
    if width is not None and (not isinstance(width, int) or width < 1):
        raise ValueError(f"coalesced_width must be a positive, static int, not {width!r}")
    attributes = {
        "max_vector": width and ir.IntegerAttr.get(value_type(int64), min(width, 1 << 30)),
        "engine": _choice(hints, "prefer_instruction", "engine", _ENGINES),
        "eviction": _choice(hints, "eviction_policy", "eviction", _EVICTIONS),
    }
    if "disable_tma" in keywords:
        attributes["disable_tma"] = bool(hints["disable_tma"])
    return attributes


def loop_layout_of(annotations: Mapping[str, Any] | None, loop_layout: Any) -> Fragment | None:
    """The keyword, unless the annotations give one under either of its names."""
    given = annotations or {}
    layout = given.get("parallel_loop_layout", given.get("loop_layout", loop_layout))
    if not isinstance(layout, Fragment | None):
        raise TypeError(f"loop_layout is a T.Fragment, not {layout!r}")
    return layout
