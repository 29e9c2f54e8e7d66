"""The linker against lld."""

import json
import re

import pytest

import tegula
from compiler.hip.binutils import llvm
from tegula._compiler.backends.hip import code_object, linker

#: Two kernels, a call, and every kind of data.
SOURCE = """
@table = internal addrspace(4) constant [3 x float] [float 1.0, float 2.0, float 3.5]
@text = private unnamed_addr addrspace(4) constant [6 x i8] c"hello\\00"
@zeroed = internal addrspace(1) global i32 0
@counter = protected addrspace(1) global i32 5
define internal float @square(float %x) noinline norecurse {
  %y = fmul float %x, %x
  ret float %y
}
define amdgpu_kernel void @first(ptr addrspace(1) %p, i32 %i) {
  %at = getelementptr float, ptr addrspace(4) @table, i32 %i
  %x = load float, ptr addrspace(4) %at
  %y = call float @square(float %x)
  store float %y, ptr addrspace(1) %p
  store volatile i32 %i, ptr addrspace(1) @zeroed
  store volatile i32 %i, ptr addrspace(1) @counter
  ret void
}
define amdgpu_kernel void @second(ptr addrspace(1) %p, i32 %i) {
  %scratch = alloca [300 x i32], addrspace(5)
  %at = getelementptr i32, ptr addrspace(5) %scratch, i32 %i
  store volatile i32 %i, ptr addrspace(5) %at
  store ptr addrspace(4) @text, ptr addrspace(1) %p
  ret void
}
"""


def compiled(directory, source):
    (directory / "code.ll").write_text(source)
    flags = "-mtriple=amdgcn-amd-amdhsa", "-mcpu=gfx942", "-filetype=obj"
    llvm("llc", *flags, directory / "code.ll", "-o", directory / "code.o")
    return (directory / "code.o").read_bytes()


class Image:
    """A shared object, as llvm-readelf sees it."""

    def __init__(self, path):
        self.file = path.read_bytes()
        options = "--elf-output-style=JSON", "-hSls", "--dyn-syms"
        (self.facts,) = json.loads(llvm("llvm-readelf", *options, path))
        self.notes = llvm("llvm-readelf", "--notes", path)
        self.sections = {x["Name"]["Name"]: x for x in self.entries("Sections", "Section")}
        segments = self.entries("ProgramHeaders", "ProgramHeader")
        self.loads = [x for x in segments if x["Type"]["Name"] == "PT_LOAD"]

    def entries(self, table, entry):
        return [each[entry] for each in self.facts[table]]

    def read(self, address, size):
        """The permissions and the bytes that a loader would leave there."""
        (load,) = [x for x in self.loads if 0 <= address - x["VirtualAddress"] < x["MemSize"]]
        assert (load["VirtualAddress"] - load["Offset"]) % load["Alignment"] == 0
        memory = self.file[load["Offset"] :][: load["FileSize"]].ljust(load["MemSize"], b"\0")
        return load["Flags"]["Value"], memory[address - load["VirtualAddress"] :][:size]

    def symbols(self, table):
        keys = "Value", "Binding", "Type", "Other", "Size"
        return {
            x["Name"]["Name"]: (*map(x.get, keys), *self.read(x["Value"], x["Size"]))
            for x in self.entries(table, "Symbol")
            if x["Size"]
        }


def assert_links_as_lld_does(directory, relocatable):
    """lld is told to choose the same addresses, so that even relocated bytes must be equal."""
    paths = [directory / name for name in ("code.o", "ours", "theirs")]
    paths[0].write_bytes(relocatable)
    paths[1].write_bytes(linker.link(relocatable))
    ours = Image(paths[1])
    placed = {".note", ".rodata", ".text", ".data", ".bss"} & ours.sections.keys()
    lines = [
        f"{name} {section['Address']} : {{ *({name} {name}.*) }}"
        for name, section in ours.sections.items()
        if name in placed
    ]
    # lld's own tables are larger, so they go after the rest.
    tables = ". = 0x1000000; .dynsym : {} .hash : {} .dynstr : {} .dynamic : {}"
    script = f"SECTIONS {{ /DISCARD/ : {{ *(.note.GNU-stack) }} {' '.join(lines)} {tables} }}"
    (directory / "script").write_text(script)
    options = "-shared", "--hash-style=sysv", "-z", "norelro", "-T", directory / "script"
    llvm("ld.lld", *options, paths[0], "-o", paths[2])
    theirs = Image(paths[2])
    for table in ("Symbols", "DynamicSymbols"):
        assert ours.symbols(table) == theirs.symbols(table) != {}
    assert ours.notes == theirs.notes
    for entry in ("Ident", "Type", "Machine", "Flags"):
        assert ours.facts["ElfHeader"][entry] == theirs.facts["ElfHeader"][entry]
    return ours


def test_a_code_object_is_what_lld_makes(tmp_path):
    ours = assert_links_as_lld_does(tmp_path, compiled(tmp_path, SOURCE))
    symbols = ours.symbols("DynamicSymbols")
    assert symbols.keys() == {"first", "first.kd", "second", "second.kd", "counter"}
    for name in ("first", "second"):
        (entry, *_), (descriptor, *_, content) = symbols[name], symbols[f"{name}.kd"]
        assert descriptor + int.from_bytes(content[16:24], "little", signed=True) == entry
        assert descriptor % 64 == entry % 256 == 0


def test_a_loader_finds_every_export_through_the_dynamic_section(tmp_path):
    (tmp_path / "ours").write_bytes(linker.link(compiled(tmp_path, SOURCE)))
    listing = llvm("llvm-readelf", "--hash-symbols", tmp_path / "ours")
    names = re.findall(r"GLOBAL .* (\S+)", listing)
    assert sorted(names) == ["counter", "first", "first.kd", "second", "second.kd"]


def test_the_metadata_is_what_llvm_reads(tmp_path):
    code = linker.link(compiled(tmp_path, SOURCE))
    (tmp_path / "ours").write_bytes(code)
    notes = llvm("llvm-readelf", "--notes", tmp_path / "ours")
    expected = re.findall(
        r"\.name: +(first|second)\s+\.priv\w+: +(\d+).*?vgpr_count: +(\d+)", notes, re.S
    )
    assert code_object.usage_in(code) == {name: (int(n), int(size)) for name, size, n in expected}
    assert code_object.usage_in(code)["second"][1] >= 1200


KERNEL = """
define amdgpu_kernel void @kernel(ptr addrspace(1) %p) {
  store ptr addrspace(1) @x, ptr addrspace(1) %p
  ret void
}
"""


@pytest.mark.parametrize(
    ("variable", "message"),
    [
        ("external protected addrspace(1) global i32", "'x' is not defined"),
        ("addrspace(1) global i32 1", "'.text' has a relocation of type 8 against 'x'"),
        ("protected addrspace(1) global ptr addrspace(1) @x", "'.data' has a relocation of type 3"),
        ('protected addrspace(1) global i32 1, section "mine"', "unknown section 'mine'"),
        ("common protected addrspace(1) global i32 0", "'x' is in no known section"),
    ],
)
def test_what_would_need_a_real_linker_is_refused(tmp_path, variable, message):
    with pytest.raises(tegula.CompileError, match=message):
        linker.link(compiled(tmp_path, f"@x = {variable}{KERNEL}"))


def test_a_code_object_is_not_linked_again(tmp_path):
    with pytest.raises(tegula.CompileError, match="not an AMDHSA object"):
        linker.link(linker.link(compiled(tmp_path, SOURCE)))
