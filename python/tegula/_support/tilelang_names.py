"""Reads the table of TileLang's public names, and words what to do about one that Tegula lacks."""

import functools
import os
import re
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from tegula._support import spelling

Part = Literal["top", "language"]


class Family(NamedTuple):
    title: str
    names: list[str]
    #: The way forward for those that Tegula lacks.
    instead: str


@functools.cache
def _table() -> dict[str, Any]:
    import tomllib

    with open(os.path.splitext(__file__)[0] + ".toml", "rb") as file:
        return tomllib.load(file)


def version() -> str:
    """The release of TileLang that the table describes."""
    return _table()["version"]


def families(part: Part) -> list[Family]:
    found = []
    for row in _table()[part]:
        suffixes = [f"x{lanes}" for lanes in row.get("lanes", ())] or [""]
        names = [name + suffix for name in row["names"].split() for suffix in suffixes]
        found.append(Family(row["family"], names, row.get("instead", "")))
    return found


def family_of(part: Part, name: str) -> Family | None:
    return next((family for family in families(part) if name in family.names), None)


def keywords(part: Part) -> dict[str, list[str]]:
    """The optional parameters of each function that has any."""
    return {name: listed.split() for name, listed in _table()["keywords"][part].items()}


def instead_of_keyword(keyword: str) -> str:
    return _table()["keywords"]["instead"].get(keyword, "Leave it out, if its default will do")


def is_special(name: str) -> bool:
    """Whether it is one that tools probe any object for, unlike TileLang's `__exp`."""
    return name.startswith("_") and name.endswith("_")


def why_not_in_language(name: str, existing: Iterable[str]) -> str:
    message = f"T.{name} is not part of the language"
    if is_special(name):
        return message
    if family := family_of("language", name):
        return f"{message} in Tegula. {family.instead}"
    if near := spelling.suggestion(name, existing):
        return f"{message}; did you mean T.{near}?"
    return f"{message}; docs/language.md lists what is"


def with_keyword_advice(message: str) -> str:
    """Python's complaint about a keyword, and the way forward if TileLang has that keyword."""
    found = re.match(
        r"(\w+)(?:\.__init__)?\(\) got an unexpected keyword argument '(\w+)'", message
    )
    if found and found[2] in keywords("language").get(found[1], ()):
        return f"{found[0]}, which only TileLang has. {instead_of_keyword(found[2])}"
    return message
