"""What an AMD code object says about its kernels."""

import io
import struct
from typing import Any

from tegula._compiler.backends import elf

_NOTE = struct.Struct("<III")
_OWNER, _METADATA = b"AMDGPU\0", 32

#: The tags of MessagePack that a number follows: what it is or counts, and its bytes.
_SIZED = {
    **{0xCC + n: ("number", 1 << n) for n in range(4)},
    **{0xD9 + n: ("text", 1 << n) for n in range(3)},
    **{0xDC + n: ("list", 2 << n) for n in range(2)},
    **{0xDE + n: ("map", 2 << n) for n in range(2)},
}
#: The tags that hold their number.
_SHORT = {"number": range(0x80), "map": range(0x80, 0x90), "list": range(0x90, 0xA0)}
_SHORT["text"] = range(0xA0, 0xC0)
_CONSTANTS = {0xC2: False, 0xC3: True}


def _unpack(stream: io.BytesIO) -> Any:
    """One value, in the part of MessagePack that LLVM writes."""
    (tag,) = stream.read(1)
    if tag in _CONSTANTS:
        return _CONSTANTS[tag]
    if tag in _SIZED:
        kind, number = _SIZED[tag][0], int.from_bytes(stream.read(_SIZED[tag][1]), "big")
    elif short := [(kind, tags.index(tag)) for kind, tags in _SHORT.items() if tag in tags]:
        kind, number = short[0]
    else:
        raise ValueError(f"the code object's metadata has the unknown tag {tag:#x}")
    if kind == "map":
        return {_unpack(stream): _unpack(stream) for _ in range(number)}
    if kind == "list":
        return [_unpack(stream) for _ in range(number)]
    return stream.read(number).decode() if kind == "text" else number


def metadata_of(code: bytes) -> dict[str, Any]:
    notes = io.BytesIO(b"".join(x.content for x in elf.sections_of(code) if x.kind == elf.NOTE))
    while header := notes.read(_NOTE.size):
        *sizes, kind = _NOTE.unpack(header)
        owner, content = (notes.read(size + -size % 4)[:size] for size in sizes)
        if (owner, kind) == (_OWNER, _METADATA):
            return _unpack(io.BytesIO(content))
    raise ValueError("the code object has no metadata")


def usage_in(code: bytes) -> dict[str, tuple[int, int]]:
    """By kernel: a thread's vector registers, accumulators included, and its bytes of scratch."""
    return {
        kernel[".name"]: (kernel[".vgpr_count"], kernel[".private_segment_fixed_size"])
        for kernel in metadata_of(code)["amdhsa.kernels"]
    }
