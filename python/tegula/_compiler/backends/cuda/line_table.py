"""Gets any file name past ptxas, which reads only ASCII and knows no escapes.

Each awkward name goes in as a stand-in of the same length, and is put back in the cubin.
"""

import codecs
import itertools
import re

from tegula._compiler.backends import elf

_DIRECTIVE = re.compile(r'^(\t\.file\t\d+ ")(.*)"$', re.MULTILINE)
_AWKWARD = re.compile(rb'[^ -~]|["\\]')
_FILLERS = b"?*~^|<>#$%&!@"


def without_quotes(ptx: str) -> str:
    """LLVM escapes a quote in a name with a backslash, and there ptxas ends the string."""
    return _DIRECTIVE.sub(lambda found: found[1] + found[2].replace('\\"', "\\042") + '"', ptx)


def disguise(ptx: str) -> tuple[str, dict[bytes, bytes]]:
    """The PTX with stand-ins, and the directory or name that each stands for."""
    originals: dict[bytes, bytes] = {}

    def stand_in(part: bytes) -> bytes:
        *pieces, last = _AWKWARD.split(part)
        for fillers in itertools.product(_FILLERS, repeat=len(pieces)):
            text = b"".join(b"%s%c" % pair for pair in zip(pieces, fillers, strict=True)) + last
            if originals.setdefault(text, part) == part:
                break
        return text

    def replace(found: re.Match[str]) -> str:
        path = codecs.decode(found[2], "unicode_escape").encode("latin-1")
        return found[1] + b"".join(map(stand_in, path.rpartition(b"/"))).decode() + '"'

    disguised = _DIRECTIVE.sub(replace, ptx)
    return disguised, {text: part for text, part in originals.items() if text != part}


def restore(cubin: bytes, originals: dict[bytes, bytes]) -> bytes:
    for section in elf.sections_of(cubin) if originals else ():
        if section.name.endswith(".debug_line"):
            table = section.content
            for text in sorted(originals, key=len, reverse=True):
                table = table.replace(text + b"\0", originals[text] + b"\0")
            cubin = cubin.replace(section.content, table)
    return cubin
