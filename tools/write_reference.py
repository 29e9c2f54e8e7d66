"""Writes the manual's pages on the dialect, the passes and the remarks from their sources."""

import argparse
import os
import re
import runpy
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
_NOTE = "<!-- Written by tools/write_reference.py. Edit {} and run that again. -->\n\n"
_PASSES_TITLE = """\
# The passes

These are `tile-opt`'s flags, layer by layer, but for those that
[print an analysis](reference-analyses.md). [Architecture](architecture.md#the-pipeline) gives the
order in which they run, and [Your own passes](passes.md) shows how to add one in Python.

Each pass says what it expects of its input. Few of them test that, so start hand-written IR at
`--tile-check-input`. A pass that needs `tile.target` fails without it.

Each example is a function of a lit test, and what `tile-opt` makes of it. To be shorter, the
listings write integer constants where they are used, and leave out the types of the buffers that
an op takes. Values keep the names that they have in the test, and dots stand for what is cut.
"""
_ANALYSES_TITLE = """\
# The passes that print an analysis

These flags of `tile-opt` change nothing, and report
[the answers of an analysis](architecture.md#what-the-analyses-know-of-an-op) as remarks. They look
only inside kernels. An example shows each remark above its op, and is shortened as those of
[the other passes](reference-passes.md) are.
"""
_REMARKS_TITLE = """\
# The remarks

These are all the [remarks](remarks.md), in alphabetical order. A message shows where its fields go,
and loses a part in square brackets if a field in that part has no value.

| Name | Kind | Fields | Message |
|---|---|---|---|
"""
_PASS_SECTION = re.compile(r"(?ms)^(## `--([\w-]+)`\n.*?)(?=\n## |\Z)")
_REMARK_CALL = re.compile(r'(?<!void )\bremark(Passed|Missed|Analysis)\(((?:[^;"]|"[^"]*")*)\);')


def find_tblgen() -> Path | None:
    """That of the MLIR which the build uses."""
    chosen = os.environ.get("MLIR_DIR")
    prefix = Path(chosen).resolve().parents[2] if chosen else Path("/usr/lib/llvm-22")
    found = shutil.which("mlir-tblgen", path=prefix / "bin")
    return Path(found) if found else None


def _generate(tblgen: Path, source: str, *flags: str) -> str:
    includes = [f"-I{ROOT / 'include'}", f"-I{tblgen.parents[1] / 'include'}"]
    command = [str(tblgen), *flags, *includes, str(ROOT / "include" / "tile" / source)]
    return subprocess.check_output(command, encoding="utf-8").partition("-->")[2]


def _one_line(table: re.Match[str]) -> str:
    """A table of names and descriptions, which would otherwise be most of the page."""
    rows = re.findall(r"<td><code>(\w+)</code></td><td>.*?</td><td>(.*?)</td>", table[2])
    rows += re.findall(r"(?m)^\| `(\w+)` \| (.*?) \|$", table[2])
    entries = (f"`{name}` ({text})" if text else f"`{name}`" for name, text in rows)
    return f"- {table[1]}: {', '.join(entries)}\n"


def _cases(table: re.Match[str]) -> str:
    return ", ".join(f"`{x}`" for x in re.findall(r"(?m)` \| (\w+) \|$", table[1])) + "\n"


def _tidy(text: str) -> str:
    text = re.sub(r"(?m)^(\[TOC\]|(Traits|Interfaces|Effects): .*)$", "", text)
    text = re.sub(r"(?m)^(### `tile\.\w+`) \(.*\)$", r"\1", text)
    text = re.sub(r"#### (Attributes|Operands|Results):\n\n((?:[<|].*\n)+)\n*", _one_line, text)
    text = re.sub(r"#### Cases:\n\n((?:\|.*\n)+)", _cases, text)
    text = re.sub(r"(?m)^(#+ )", r"\n\1", text.replace("### `-", "## `--"))
    return re.sub(r"\n{3,}", "\n\n", re.sub(r"(?m) +$", "", text)).strip() + "\n"


class RemarkDefinition(NamedTuple):
    kind: str
    fields: list[str]
    sentence: str


def remark_definitions() -> dict[str, RemarkDefinition]:
    """Reads the calls that include/tile/Analysis/Remarks.h describes."""
    found = {}
    for source in sorted((ROOT / "lib").rglob("*.cpp")):
        for kind, arguments in _REMARK_CALL.findall(source.read_text(encoding="utf-8")):
            call = re.match(r'[^"]*"([a-z\d-]+)",((?:\s*"[^"]*")+)(.*)', arguments, re.DOTALL)
            if call is None or call[1] in found:
                raise ValueError(f"{source}: a remark needs a literal name of its own: {arguments}")
            sentence = "".join(re.findall(r'"([^"]*)"', call[2]))
            fields = list(dict.fromkeys(re.findall(r'\{"(\w+)",', call[3])))
            if missing := set(re.findall(r"\{(\w+)\}", sentence)) - set(fields):
                raise ValueError(f"{source}: the remark {call[1]} has no field {min(missing)}")
            found[call[1]] = RemarkDefinition(kind.lower(), fields, sentence)
    return dict(sorted(found.items()))


def _remarks_page() -> str:
    return _REMARKS_TITLE + "".join(
        f"| `{name}` | {kind} | {', '.join(f'`{x}`' for x in fields)} | `{sentence}` |\n"
        for name, (kind, fields, sentence) in remark_definitions().items()
    )


def _pass_pages(tblgen: Path) -> dict[str, str]:
    def describe(title: str, *layers: str) -> str:
        parts = (_generate(tblgen, f"{name}/Passes.td", "-gen-pass-doc") for name in layers)
        return _tidy(title + "\n".join(parts))

    texts = {
        "reference-passes.md": describe(_PASSES_TITLE, "Pipeline", "Transforms", "Conversion"),
        "reference-analyses.md": describe(_ANALYSES_TITLE, "Analysis"),
    }
    names = [name for text in texts.values() for _, name in _PASS_SECTION.findall(text)]
    examples = runpy.run_path(str(ROOT / "tools" / "pass_examples.py"))["listings"](names)
    note = _NOTE.format("include/tile/*/Passes.td or the tests marked EXAMPLE,")
    return {
        page: note + _PASS_SECTION.sub(lambda found: f"{found[1]}\n{examples[found[2]]}", text)
        for page, text in texts.items()
    }


def pages(tblgen: Path) -> dict[str, str]:
    dialect = _generate(tblgen, "Dialect/Ops.td", "-gen-dialect-doc", "-dialect=tile")
    return {
        "reference-dialect.md": _NOTE.format("include/tile/Dialect/*.td") + _tidy(dialect),
        **_pass_pages(tblgen),
        "reference-remarks.md": _NOTE.format("the calls in lib") + _remarks_page(),
        "reference-tilelang.md": _NOTE.format("python/tegula/_support/tilelang_names.toml")
        + runpy.run_path(str(ROOT / "tools" / "tilelang_reference.py"))["page"](),
    }


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    if (tblgen := find_tblgen()) is None:
        raise SystemExit(
            "mlir-tblgen was not found; run tools/install-toolchain.sh or set MLIR_DIR"
        )
    for name, text in pages(tblgen).items():
        (ROOT / "docs" / name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
