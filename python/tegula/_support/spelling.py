"""Tells a misspelt key of a dictionary from one that a library added for its own use."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

#: A name of this many letters may have two slips, and a shorter one only one.
_LONG_NAME = 10


def _is_within(edits: int, a: str, b: str) -> bool:
    """An edit adds, drops or changes a letter, or swaps two neighbours."""
    if a == b or not edits or abs(len(a) - len(b)) > edits:
        return a == b
    same = next((n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), None)
    if same is None:
        return True
    a, b = a[same:], b[same:]
    rests = [(a[1:], b), (a, b[1:]), (a[1:], b[1:])]
    rests += [(a[2:], b[2:])] * (a[:2] == b[1::-1])
    return any(_is_within(edits - 1, *rest) for rest in rests)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that differs by a slip or two, whatever the case and the punctuation."""
    given, candidates = _letters(name), [(each, _letters(each)) for each in known]
    for edits in (0, 1, 2):
        for each, letters in candidates:
            if (edits < 2 or len(letters) >= _LONG_NAME) and _is_within(edits, given, letters):
                return each
    return None


def suggestion(name: str, known: Iterable[str]) -> str | None:
    """For a name that is certainly wrong, so a looser likeness than `nearest` asks for will do."""
    import difflib

    known = sorted(known)
    reordered = (each for each in known if sorted(each.split("_")) == sorted(name.split("_")))
    alike = difflib.get_close_matches(name, known, 1, cutoff=0.75)
    return nearest(name, known) or next(reordered, None) or next(iter(alike), None)


def misspelt(what: str, key: str, meant: str) -> ValueError:
    return ValueError(
        f"{what} has the unknown key {key!r}; did you mean {meant!r}? A key of your own needs a "
        f"prefix, as in 'mine.{key.rpartition('.')[2]}'"
    )


def refuse_near_misses(what: str, given: Mapping[Any, Any], known: Iterable[str]) -> None:
    """Any other unknown key is taken for a library's own."""
    known = sorted(known)
    for key in given:
        if isinstance(key, str) and key not in known and (meant := nearest(key, known)):
            raise misspelt(what, key, meant)
