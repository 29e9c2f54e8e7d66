"""A key that misses an input would hide findings, and one that holds a path would never hit."""

import json
import runpy
from pathlib import Path

import pytest

TOOL = runpy.run_path(str(Path(__file__).parents[3] / "tools" / "run_clang_tidy.py"))
Checker, batches = TOOL["Checker"], TOOL["_batches"]

FILES = {
    ".clang-tidy": "Checks: bugprone-*\n",
    "lib/Pass.cpp": '#include "tile/Pass.h"\n#include "mlir/IR/Value.h"\n',
    "include/tile/Pass.h": '#include "tile/Pass.h"\n#include "tile/Ops.h.inc"\n',
    "build/dev/include/tile/Ops.h.inc": "class Op;\n",
    "include/tile/Unused.h": "",
}


def key_of(root, edited=None, flags="", version="22"):
    for name, text in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n" * (name == edited))
    checker = Checker(root, "clang-tidy", version, root / "cache")
    return checker.key(root / "lib" / "Pass.cpp", f"c++ -I{root}/include {flags}")


def test_another_checkout_has_the_same_key(tmp_path):
    assert key_of(tmp_path / "one") == key_of(tmp_path / "elsewhere" / "two")


@pytest.mark.parametrize("edited", FILES)
def test_the_key_follows_exactly_the_files_that_are_read(tmp_path, edited):
    assert (key_of(tmp_path) == key_of(tmp_path, edited)) == ("Unused" in edited)


def test_the_key_follows_the_flags_and_the_tool(tmp_path):
    keys = {key_of(tmp_path), key_of(tmp_path, flags="-DX"), key_of(tmp_path, version="23")}
    assert len(keys) == 3


def sources(root, **texts):
    for name, text in texts.items():
        (root / f"{name}.cpp").write_text(text)
    return {root / f"{name}.cpp": f"c++ -DX -o {name}.o -c {name}.cpp" for name in texts}


def test_a_source_in_a_batch_of_the_build_has_its_command(tmp_path):
    key_of(tmp_path)
    (batch := tmp_path / "build/dev/Unity/unity_0.cxx").parent.mkdir()
    batch.write_text(f'#include "{tmp_path}/lib/Pass.cpp"\n')
    entries = [{"file": str(batch), "command": "c++ -DX"}]
    (tmp_path / "build/dev/compile_commands.json").write_text(json.dumps(entries))
    checker = Checker(tmp_path, "clang-tidy", "22", tmp_path / "cache")
    assert checker.commands() == {tmp_path / "lib/Pass.cpp": "c++ -DX"}


def test_the_sources_of_two_libraries_are_checked_apart():
    commands = {Path(name): f"c++ -DX -o {name[0]}.dir/{name}.o" for name in ("a1", "b1", "a2")}
    assert [list(map(str, x.sources)) for x in batches(commands)] == [["a1", "a2"], ["b1"]]


def test_a_finding_in_a_batch_names_its_own_source_and_line(tmp_path):
    tool = tmp_path / "tidy"
    script = 'for x; do case $x in *.cpp) grep -Hn fault "$x" && exit 1;; esac; done; exit 0'
    tool.write_text(f"#!/bin/sh\n{script}\n")
    tool.chmod(0o755)
    key_of(tmp_path)
    commands = sources(tmp_path, a="#include <x>\nint a;\n", b="#include <x>\n\nint fault;\n")
    checker = Checker(tmp_path, str(tool), "22", tmp_path / "cache")
    is_clean, report = checker.check(*batches(commands), commands)
    assert not is_clean and f"{tmp_path}/b.cpp:3:int fault;" in report
    assert not checker.cache.exists()
