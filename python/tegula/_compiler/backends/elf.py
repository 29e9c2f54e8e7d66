"""The records of a 64-bit little-endian ELF file."""

import struct
from typing import NamedTuple

HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
SEGMENT = struct.Struct("<IIQQQQQQ")
SECTION = struct.Struct("<IIQQQQIIQQ")
SYMBOL = struct.Struct("<IBBHQQ")
RELOCATION = struct.Struct("<QIIq")

#: The kinds of section.
PROGBITS, SYMTAB, STRTAB, RELA, HASH, DYNAMIC, NOTE, NOBITS, DYNSYM = 1, 2, 3, 4, 5, 6, 7, 8, 11
#: The flags of a section.
WRITE, ALLOC, EXECUTE = 1, 2, 4


class Header(NamedTuple):
    identity: bytes
    kind: int
    machine: int
    version: int
    entry: int
    segments_at: int
    sections_at: int
    flags: int
    header_bytes: int
    segment_bytes: int
    segments: int
    section_bytes: int
    sections: int
    names_section: int


class Section(NamedTuple):
    name: str
    kind: int
    flags: int
    #: Zeros for a section that takes no room in the file.
    content: bytes
    alignment: int = 1
    link: int = 0
    info: int = 0
    entry_bytes: int = 0


class Symbol(NamedTuple):
    name: str
    #: The binding is in the upper four bits, and the type in the lower.
    info: int
    visibility: int
    section: int
    value: int
    size: int


def _string(table: bytes, offset: int) -> str:
    return table[offset : table.index(0, offset)].decode()


def header_of(file: bytes) -> Header:
    return Header(*HEADER.unpack_from(file))


def sections_of(file: bytes) -> list[Section]:
    header = header_of(file)
    table = file[header.sections_at : header.sections_at + header.sections * SECTION.size]
    rows = list(SECTION.iter_unpack(table))
    names = file[rows[header.names_section][4] :]
    sections = []
    for name, kind, flags, _, start, size, link, info, alignment, entry_bytes in rows:
        content = bytes(size) if kind == NOBITS else file[start : start + size]
        sections.append(
            Section(_string(names, name), kind, flags, content, alignment, link, info, entry_bytes)
        )
    return sections


def symbols_of(sections: list[Section]) -> list[Symbol]:
    (table,) = (section for section in sections if section.kind == SYMTAB)
    names = sections[table.link].content
    return [
        Symbol(_string(names, name), *rest) for name, *rest in SYMBOL.iter_unpack(table.content)
    ]
