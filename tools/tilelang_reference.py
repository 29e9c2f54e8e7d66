"""The page that says which of TileLang's names Tegula has. tools/write_reference.py writes it."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tegula
import tegula.language as T
from tegula._ir.dtypes import is_vector_name
from tegula._support import tilelang_names
from tegula._support.tilelang_names import Family, Part
from tegula._tilelang import modules
from tegula._tilelang.missing import Missing
from tegula.autotuner._settings import Settings

#: Where a function's `**options` go.
_FORWARDS = {"jit": tegula.compile, "par_compile": tegula.compile, "autotune": Settings}


def _in_language(name: str) -> Any:
    return getattr(T, name) if name in T.__all__ or is_vector_name(name) else None


def _at_top(name: str) -> Any:
    """A module counts if it holds anything that works."""
    rows = modules.rows()
    key = "tvm" if name == "tvm" else f"tilelang.{name}"
    if key in rows and name not in ("jit", "env"):
        below = (row for each, row in rows.items() if f"{each}.".startswith(f"{key}."))
        return any(row.offers or row.same_as for row in below) or None
    found = modules.member("tegula", name)
    return None if isinstance(found, Missing) else found


_PARTS: dict[Part, tuple[str, Callable[[str], Any]]] = {
    "language": ("T.", _in_language),
    "top": ("tilelang.", _at_top),
}


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _shortened(names: list[str]) -> list[str]:
    """Vector types of one element type share an entry."""
    lanes: dict[str, list[str]] = {}
    for name in names:
        vector = re.fullmatch(r"((?:u?int|[bt]?float)\d\w*)x(\d+)", name)
        lanes.setdefault(vector[1] if vector else name, []).extend([vector[2]] if vector else [])
    return [f"{name}x{{{','.join(each)}}}" if each else name for name, each in lanes.items()]


def _missing(part: Part, family: Family) -> list[str]:
    return [name for name in family.names if _PARTS[part][1](name) is None]


def _count(part: Part) -> str:
    families = tilelang_names.families(part)
    total = sum(len(family.names) for family in families)
    return f"{total - sum(len(_missing(part, family)) for family in families)} of the {total}"


def _families(part: Part) -> Iterator[str]:
    yield "| Family | In Tegula | Missing | Instead |\n|---|---|---|---|"
    for family in tilelang_names.families(part):
        missing, total = _missing(part, family), len(family.names)
        if missing and not family.instead:
            raise ValueError(f"the table has no way forward for {missing[0]}")
        cells = family.title, f"{total - len(missing)} of {total}", _code(_shortened(missing))
        yield f"| {' | '.join(cells)} | {family.instead if missing else ''} |"


def _keywords() -> Iterator[str]:
    yield "| Function | Keyword | Instead |\n|---|---|---|"
    for part, (prefix, find) in _PARTS.items():
        for name, keywords in tilelang_names.keywords(part).items():
            if (function := find(name)) is None:
                continue
            taken = dict(inspect.signature(function).parameters)
            if part == "top" and name in _FORWARDS:
                taken |= inspect.signature(_FORWARDS[name]).parameters  # type: ignore[arg-type]
            for keyword in (each for each in keywords if each not in taken):
                instead = tilelang_names.instead_of_keyword(keyword)
                yield f"| `{prefix}{name}` | `{keyword}` | {instead} |"


def _modules() -> Iterator[str]:
    yield "| Modules | What works | For the rest |\n|---|---|---|"
    groups: dict[int, list[str]] = {}
    for name, row in modules.rows().items():
        groups.setdefault(id(row), []).append(name)
    for names in list(groups.values())[1:]:
        row = modules.rows()[names[0]]
        works = [f"The names of `{row.same_as}`"] * bool(row.same_as)
        for source in row.offers:
            if source in ("language", "layout"):
                works.append(f"The names of `tegula.{source}`")
            else:
                works.append(_code(modules.offered(source)[1]))
        yield f"| {_code(names)} | {'. '.join(works)} | {row.instead} |"


def page() -> str:
    lines = [
        "# TileLang's names",
        "",
        f"Tegula has {_count('language')} public names of the language of TileLang "
        f"{tilelang_names.version()}, and {_count('top')} of its top level.",
        "Using one of the others raises an error that gives the way forward, as these tables do.",
        "[Moving from TileLang](tilelang.md) says where a name that exists behaves differently.",
        *("", "## The language", "", *_families("language")),
        *("", "## The top level", "", *_families("top")),
        *("", "## Keywords that a function lacks", "", *_keywords()),
        *("", "## Modules", ""),
        "Where the last column gives advice, a name that is missing can still be imported, and "
        "raises an error when it is used.",
        *("", *_modules()),
    ]
    return "\n".join(lines) + "\n"
