"""Links one AMDGPU object into the shared object that HIP loads.

lld would bring every back end of LLVM into the wheel. One object with nothing undefined needs
little: addresses, relative relocations and a table of exports. Anything else is refused.
"""

import itertools
import re
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn

from tegula._compiler.backends import elf
from tegula._compiler.backends.elf import ALLOC, EXECUTE, WRITE, Section, Symbol
from tegula._errors import CompileError

#: 64 bits, little-endian, version 1, for the HSA runtime.
_IDENTITY = b"\x7fELF\x02\x01\x01\x40"
_RELOCATABLE, _SHARED, _AMDGPU = 1, 3, 224
_PAGE = 0x1000
_UNDEFINED, _ABSOLUTE = 0, 0xFFF1
_PERMISSIONS = ALLOC | WRITE | EXECUTE
_PT_LOAD, _PT_DYNAMIC, _PT_NOTE, _PT_PHDR = 1, 2, 4, 6
#: The permissions of each loaded segment, as sections spell them and as segments do.
_LOADS = {ALLOC: 4, ALLOC | EXECUTE: 5, ALLOC | WRITE: 6}
_SEGMENTS = len(_LOADS) + 3
_DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ, _DT_SYMENT = 4, 5, 6, 10, 11
_DYNAMIC = struct.Struct("<12Q")

#: The sections that are kept, in the order of the result: their names, kinds and permissions.
_KEPT = (
    (r"\.note", elf.NOTE, ALLOC),
    (r"\.rodata(\..+)?", elf.PROGBITS, ALLOC),
    (r"\.text(\..+)?", elf.PROGBITS, ALLOC | EXECUTE),
    (r"\.data", elf.PROGBITS, ALLOC | WRITE),
    (r"\.bss", elf.NOBITS, ALLOC | WRITE),
    (r"\.debug_\w+|\.comment", elf.PROGBITS, 0),
)
_DROPPED = r"|\.symtab|\.strtab|\.note\.GNU-stack|\.AMDGPU\.(csdata|gpr_maximums)|\.llvm_addrsig"

#: By number: the bytes that a relocation fills, and their value from the target and the place.
_Relocations = dict[int, tuple[int, Callable[[int, int], int]]]
_RELATIVE: _Relocations = {
    5: (8, lambda target, place: target - place),  # REL64
    10: (4, lambda target, place: target - place),  # REL32_LO
    11: (4, lambda target, place: target - place >> 32),  # REL32_HI
}
#: In a loaded section, these would need the loader's help.
_FOR_DEBUGGERS: _Relocations = {
    3: (8, lambda target, _: target),  # ABS64
    6: (4, lambda target, _: target),  # ABS32
}


def _refuse(reason: str) -> NoReturn:
    raise CompileError(f"the kernel's code cannot be linked for an AMD GPU: {reason}")


def _kept(sections: Sequence[Section]) -> list[int]:
    ranks = {}
    for index, (name, kind, flags, *_) in enumerate(sections):
        for rank, (pattern, *expected) in enumerate(_KEPT):
            if re.fullmatch(pattern, name) and [kind, flags & _PERMISSIONS] == expected:
                ranks[index] = rank
        is_dropped = not flags & ALLOC and (kind == elf.RELA or re.fullmatch(_DROPPED, name))
        if index not in ranks and not is_dropped:
            _refuse(f"it has the unknown section '{name}'")
    if missing := {".note", ".text"} - {sections[index].name for index in ranks}:
        _refuse(f"it has no section '{min(missing)}'")
    return sorted(ranks, key=ranks.__getitem__)


def _strings(names: Iterable[str]) -> tuple[bytes, list[int]]:
    """A string table, and where each name starts. The first name must be empty."""
    encoded = [name.encode() + b"\0" for name in names]
    return b"".join(encoded), list(itertools.accumulate(map(len, encoded[:-1]), initial=0))


def _symbol_table(symbols: Sequence[Symbol]) -> tuple[bytes, bytes]:
    """The table and its names."""
    names, starts = _strings(symbol.name for symbol in symbols)
    rows = [elf.SYMBOL.pack(start, *x[1:]) for start, x in zip(starts, symbols, strict=True)]
    return b"".join(rows), names


def _hash_table(count: int) -> bytes:
    """There are few kernels, so one bucket chains all the symbols."""
    return struct.pack(f"<{count + 3}I", 1, count, count - 1, 0, *range(count - 1))


def _is_local(symbol: Symbol) -> bool:
    return symbol.info >> 4 == 0


def _is_exported(symbol: Symbol) -> bool:
    """The visibilities are default, internal, hidden and protected."""
    return not _is_local(symbol) and symbol.visibility & 3 in (0, 3)


def _place(sections: Sequence[Section]) -> list[int]:
    """Each section's offset in the file, which is also its address if it is loaded."""
    offsets, end, permissions = [0], elf.HEADER.size + _SEGMENTS * elf.SEGMENT.size, ALLOC
    for section in sections[1:]:
        if section.flags & ALLOC and section.flags & _PERMISSIONS != permissions:
            end, permissions = end + -end % _PAGE, section.flags & _PERMISSIONS
        offsets.append(end + -end % max(section.alignment, 1))
        end = offsets[-1] + len(section.content)
    return offsets


def _relocated(section: Section, address: int, table: bytes, symbols: Sequence[Symbol]) -> bytes:
    content, known = bytearray(section.content), _RELATIVE if address else _FOR_DEBUGGERS
    for offset, kind, index, addend in elf.RELOCATION.iter_unpack(table):
        symbol = symbols[index]
        if kind not in known or (address and symbol.section == _ABSOLUTE):
            _refuse(f"'{section.name}' has a relocation of type {kind} against '{symbol.name}'")
        size, compute = known[kind]
        value = compute(symbol.value + addend, address + offset)
        content[offset : offset + size] = (value % (1 << 8 * size)).to_bytes(size, "little")
    return bytes(content)


def _segments(sections: Sequence[Section], offsets: Sequence[int]) -> list[bytes]:
    def covering(kind: int, flags: int, alignment: int, chosen: Callable[[Section], bool]) -> bytes:
        spans = [(at, x) for at, x in zip(offsets, sections, strict=True) if chosen(x)]
        # The first segment also holds the headers.
        start = 0 if (kind, flags) == (_PT_LOAD, _LOADS[ALLOC]) else spans[0][0]
        stored = max(at + len(x.content) for at, x in spans if x.kind != elf.NOBITS) - start
        loaded = max(at + len(x.content) for at, x in spans) - start
        return elf.SEGMENT.pack(kind, flags, start, start, start, stored, loaded, alignment)

    def load(permissions: int) -> bytes:
        flags = _LOADS[permissions]
        return covering(_PT_LOAD, flags, _PAGE, lambda x: x.flags & _PERMISSIONS == permissions)

    start, size = elf.HEADER.size, _SEGMENTS * elf.SEGMENT.size
    return [
        elf.SEGMENT.pack(_PT_PHDR, _LOADS[ALLOC], start, start, start, size, size, 8),
        *map(load, _LOADS),
        covering(_PT_DYNAMIC, _LOADS[ALLOC | WRITE], 8, lambda x: x.kind == elf.DYNAMIC),
        covering(_PT_NOTE, _LOADS[ALLOC], 4, lambda x: x.kind == elf.NOTE),
    ]


def _write(header: elf.Header, sections: list[Section]) -> bytes:
    names, starts = _strings([*(section.name for section in sections), ".shstrtab"])
    sections = [*sections, Section(".shstrtab", elf.STRTAB, 0, names)]
    offsets = _place(sections)
    file = bytearray(elf.HEADER.size) + b"".join(_segments(sections, offsets))
    rows = []
    for section, name, offset in zip(sections, starts, offsets, strict=True):
        _, kind, flags, content, alignment, link, info, entry_bytes = section
        file += bytes(max(offset - len(file), 0)) + content
        address = offset if flags & ALLOC else 0
        row = name, kind, flags, address, offset, len(content), link, info, alignment, entry_bytes
        rows.append(elf.SECTION.pack(*row))
    file += bytes(-len(file) % 8)
    header = header._replace(
        kind=_SHARED,
        segments_at=elf.HEADER.size,
        segment_bytes=elf.SEGMENT.size,
        segments=_SEGMENTS,
        sections_at=len(file),
        sections=len(rows),
        names_section=len(rows) - 1,
    )
    elf.HEADER.pack_into(file, 0, *header)
    return bytes(file) + b"".join(rows)


def _outline(kept: Sequence[Section], exports: Sequence[Symbol]) -> dict[str, Section]:
    """The result's sections by name, at their final sizes, less the table of all symbols."""
    table, names = _symbol_table(exports)
    #: These link to each other by the numbers that they get here.
    leading = [
        Section("", 0, 0, b"", 0),
        Section(".dynsym", elf.DYNSYM, ALLOC, table, 8, 2, 1, elf.SYMBOL.size),
        Section(".dynstr", elf.STRTAB, ALLOC, names),
        Section(".hash", elf.HASH, ALLOC, _hash_table(len(exports)), 4, 1, 0, 4),
    ]
    dynamic = Section(".dynamic", elf.DYNAMIC, ALLOC | WRITE, bytes(_DYNAMIC.size), 8, 2, 0, 16)
    read_only = sum(section.flags & (ALLOC | WRITE) == ALLOC for section in kept)
    sections = [*leading, *kept[:read_only], dynamic, *kept[read_only:]]
    if len(outline := {section.name: section for section in sections}) != len(sections):
        _refuse("two of its sections have the same name")
    return outline


def link(relocatable: bytes) -> bytes:
    """What `ld.lld -shared` would make of the object."""
    header = elf.header_of(relocatable)
    is_known = (header.kind, header.machine) == (_RELOCATABLE, _AMDGPU)
    if not is_known or not header.identity.startswith(_IDENTITY):
        _refuse("it is not an AMDHSA object")
    given = elf.sections_of(relocatable)
    kept, symbols = _kept(given), elf.symbols_of(given)
    for symbol in symbols[1:]:
        if symbol.section not in (_ABSOLUTE, *kept):
            fault = "is not defined" if symbol.section == _UNDEFINED else "is in no known section"
            _refuse(f"'{symbol.name}' {fault}")

    exported = [0, *(n for n, symbol in enumerate(symbols) if _is_exported(symbol))]
    result = _outline([given[n] for n in kept], [symbols[n] for n in exported])
    numbers = {name: number for number, name in enumerate(result)}
    addresses = {
        section.name: offset if section.flags & ALLOC else 0
        for section, offset in zip(result.values(), _place([*result.values()]), strict=True)
    }
    for n, symbol in enumerate(symbols):
        if symbol.section in kept:
            home = given[symbol.section].name
            symbols[n] = symbol._replace(
                section=numbers[home], value=addresses[home] + symbol.value
            )

    def fill(name: str, content: bytes) -> None:
        result[name] = result[name]._replace(content=content)

    for table in given:
        if table.kind == elf.RELA and table.info in kept:
            name = given[table.info].name
            fill(name, _relocated(result[name], addresses[name], table.content, symbols))
    fill(".dynsym", _symbol_table([symbols[n] for n in exported])[0])
    tags = {
        _DT_SYMTAB: addresses[".dynsym"],
        _DT_SYMENT: elf.SYMBOL.size,
        _DT_STRTAB: addresses[".dynstr"],
        _DT_STRSZ: len(result[".dynstr"].content),
        _DT_HASH: addresses[".hash"],
    }
    fill(".dynamic", _DYNAMIC.pack(*itertools.chain(*tags.items()), 0, 0))

    listed = [symbols[0], *(x for x in symbols if x.name and not x.name.startswith(".L"))]
    (rows, names), local = _symbol_table(listed), sum(map(_is_local, listed))
    tables = [
        Section(".symtab", elf.SYMTAB, 0, rows, 8, len(result) + 1, local, elf.SYMBOL.size),
        Section(".strtab", elf.STRTAB, 0, names),
    ]
    return _write(header, [*result.values(), *tables])
