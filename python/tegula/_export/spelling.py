"""Spells names, text and numbers as C. A user's words stay words, whatever they hold."""

import re
from collections.abc import Iterable

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
    char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr
    constinit continue decltype default defined delete do double dynamic_cast else enum explicit
    export extern false float for friend goto if inline int long mutable namespace new noexcept not
    not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires
    restrict return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename typeof typeof_unqual union unsigned using
    virtual void volatile wchar_t while xor xor_eq
"""
#: Those of C and of C++, and the types that a prototype uses.
_RESERVED = {*_KEYWORDS.split(), "CUdeviceptr", "CUresult", "CUstream"}
_RESERVED |= {f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)}


def plain(name: str) -> str:
    """With only the characters of an identifier, and outside the compiler's own names."""
    if re.fullmatch(r"(_[a-z]|[A-Za-z])\w*", name, re.ASCII):
        return name
    spelt = re.sub(r"[^\x00-\x7f]", lambda found: f"u{ord(found[0]):04x}", name)
    spelt = re.sub(r"[\W_]+", "_", spelt).strip("_")
    return spelt if spelt[:1].isalpha() else f"x{spelt}"


def identifiers(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """One for each name, all different. A name that is fit already keeps its spelling."""
    names, used = list(names), {*_RESERVED, *taken}
    chosen: dict[int, str] = {}
    is_unfit = [plain(name) != name or name in used for name in names]
    for position in sorted(range(len(names)), key=is_unfit.__getitem__):
        spelt = stem = plain(names[position])
        count = 1
        while spelt in used:
            spelt, count = f"{stem}_{count if count > 1 else ''}", count + 1
        used.add(spelt)
        chosen[position] = spelt
    return [chosen[position] for position in range(len(names))]


def string(text: str) -> str:
    """A question mark is escaped too, as two of them can start a trigraph."""
    content = text.encode(errors="backslashreplace")
    escaped = re.sub(rb'[^ -~]|["\\?]', lambda found: b"\\%03o" % found[0][0], content)
    return f'"{escaped.decode()}"'


def integer(value: int) -> str:
    if abs(value) < 2**63:
        return f"{value:d}"
    high, low = divmod(value, 2**62)
    return f"({high:d} * ((Wide)1 << 62) + {low:d})"


def boolean(value: object) -> str:
    return "true" if value else "false"


def braced(items: Iterable[str]) -> str:
    """C has no empty initializer."""
    return f"{{{', '.join(items) or 0}}}"


def byte_array(name: str, content: bytes) -> str:
    rows = (content[start : start + 24] for start in range(0, len(content), 24))
    body = "".join(f"  {','.join(map(str, row))},\n" for row in rows)
    return f"static const _Alignas(16) unsigned char {name}[] = {{\n{body}}};\n"
