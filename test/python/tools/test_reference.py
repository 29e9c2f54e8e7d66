"""The references leave nothing out, and the examples of the passes show what really happens."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
TOOL = runpy.run_path(str(ROOT / "tools" / "pass_examples.py"))
LAYERS = sorted((ROOT / "include" / "tile").glob("*/Passes.td"))
PASSES = [name for x in LAYERS for name in re.findall(r'Pass<"([\w-]+)"', x.read_text("utf-8"))]

LOADS = """\
func.func @loads(%A: memref<4xf32>, %n: i32) {
  tile.kernel "k" (%x, %y, %z) in (%n, %n, %n) threads 32 {
    // CHECK: tile.load
    %first = tile.load %A[%x] : memref<4xf32>
    %again = tile.load %A[%x] : memref<4xf32>
    %other = tile.load %A[%y] : memref<4xf32>
    tile.store %again, %A[%z] : memref<4xf32>
  }
  return
}
"""


def section(page, heading):
    text = (ROOT / "docs" / page).read_text("utf-8")
    found = re.search(rf"(?ms)^## {re.escape(heading)}\n(.*?)(?=^## |\Z)", text)
    return found[1] if found else ""


def tile_opt(source, flag):
    command = [Path(sys.executable).with_name("tile-opt"), flag]
    return subprocess.run(command, input=source, capture_output=True, encoding="utf-8")


def listings(directory, text, *passes):
    (directory / "test.mlir").write_text(text, "utf-8")
    return TOOL["listings"](passes, directory)


def test_the_complete_module_compiles_and_its_loop_is_pipelined():
    text = section("reference-dialect.md", "A complete module")
    [module] = re.findall(r"(?s)```mlir\n(.*?)```", text)
    done = tile_opt(module, "--tile-compile")
    assert done.returncode == 0, done.stderr
    assert "llvm.func" in done.stdout
    assert (
        "[pipelined " in tile_opt(module.replace("fast_math", "explain"), "--tile-compile").stderr
    )


def test_every_attribute_that_input_may_carry_is_listed():
    check = (ROOT / "lib/Transforms/Normalize/CheckInput.cpp").read_text("utf-8")
    headers = "".join(path.read_text("utf-8") for path in (ROOT / "include").rglob("*.h"))
    constants = dict(re.findall(r'\b(k\w+Attr) =\s+"([\w.]+)"', headers + check))
    names = {constants[constant] for constant in re.findall(r"\bk[A-Z]\w*Attr\b", check)}
    names |= set(re.findall(r'"(tile\.\w+)"', check) + re.findall(r'\.Case\("(\w+)"', check))
    assert {"tile.num_stages", "tile.target", "tile.cpp", "max_vector"} <= names
    table = section("reference-dialect.md", "Discardable attributes")
    listed = "".join(re.findall(r"(?m)^\|[^|]*\|([^|]*)\|", table))
    assert [name for name in sorted(names) if f"`{name}`" not in listed] == []


def test_the_switches_are_those_that_input_may_name():
    refusal = tile_opt("module attributes {tile.options = {unknown}} {}", "--tile-check-input")
    switches = re.search(r"with no values: (.*)", refusal.stderr)[1].split(", ")
    listed = re.findall(r"(?m)^\| `(\w+)` \|", section("reference-dialect.md", "Switches"))
    assert listed == sorted(switches)


@pytest.mark.parametrize("name", PASSES)
def test_a_pass_says_what_it_expects_and_has_an_example(name):
    text = "".join(section(f"reference-{x}.md", f"`--{name}`") for x in ("passes", "analyses"))
    assert re.search(r"\n\nExpects ", text), "its description needs a paragraph on its input"
    assert re.search(r"(?m)^[-+] |^ *// (remark|error): |^becomes$", text.partition("\nFrom [")[2])


def test_naming_the_values_of_a_listing_keeps_its_meaning():
    examples = [x for path in (ROOT / "test").rglob("*.mlir") for x in TOOL["examples_in"](path)]
    runs = TOOL["run_all"]([(x.source, [*x.preparation, x.flag]) for x in examples])
    outputs = [(x.source, run.lines) for x, run in zip(examples, runs, strict=True) if run.lines]

    def printed_again(listings):
        jobs = [("".join(f"{line.text}\n" for line in lines), []) for lines in listings]
        return [[line.text for line in run.lines] for run in TOOL["run_all"](jobs)]

    plain = printed_again(lines for _, lines in outputs)
    assert all(plain)
    assert printed_again(TOOL["named"](source, lines) for source, lines in outputs) == plain


def test_a_diff_shows_only_what_the_pass_changes(tmp_path):
    text = f"// EXAMPLE: --tile-merge-loads\n{LOADS}\nfunc.func private @unmarked()\n"
    listing = listings(tmp_path, text, "tile-merge-loads")["tile-merge-loads"]
    assert re.findall(r"(?m)^([-+]) +(.*)", listing) == [
        ("-", "%again = tile.load %A [%x]"),
        ("-", "tile.store %again, %A [%z]"),
        ("+", "tile.store %first, %A [%z]"),
    ]
    assert "CHECK" not in listing and "unmarked" not in listing


@pytest.mark.parametrize(
    ("marks", "name", "problem"),
    [
        ([], "tile-unroll", "needs one example and has 0"),
        (["--tile-unroll"] * 2, "tile-unroll", "needs one example and has 2"),
        (["--tile-unroll", "--tile-other"], "tile-unroll", "--tile-other, which is not a pass"),
        (["--cse"], "tile-unroll", "must list flags, and name a pass"),
        (["--tile-unroll"], "tile-unroll", "changes nothing and reports nothing"),
        (["--tile-unroll --cse"], "tile-unroll", "changes nothing and reports nothing"),
        (["--tile-persist"], "tile-persist", "fails\nerror: the module has no 'tile.target'"),
    ],
)
def test_an_example_that_is_missing_or_shows_nothing_is_refused(tmp_path, marks, name, problem):
    text = "".join(f"// EXAMPLE: {flags}\n" for flags in marks) + f"module {{\n{LOADS}}}\n"
    with pytest.raises(ValueError, match=problem):
        listings(tmp_path, text, name)


@pytest.mark.parametrize("target", ["", ', tile.target = "cpu"'])
def test_what_the_compiler_stamps_on_a_module_is_left_out(target):
    signature = '{name = "a,}", type = (memref<4xf32, strided<[2]>>, i32) -> ()}'
    stamps = f'tile.after = "cse", tile.signature = {signature}'
    [header, _] = TOOL["_parse"](f"module attributes {{{stamps}{target}}} {{\n}}\n", 0)
    assert header.text == ('module attributes {tile.target = "cpu"} {' if target else "module {")
