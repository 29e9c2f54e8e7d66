"""What `kernel.explain()` gives: the compiler's decisions, and what each launch occupies."""

import html
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, Self

from tegula._compiler import targets
from tegula._compiler.backends.cuda import toolkit
from tegula._compiler.backends.hip import code_object
from tegula._compiler.chips import CHIPS
from tegula._compiler.pipeline import Compiled
from tegula._errors import SourceLine

_CELL = 'style="text-align:left;vertical-align:top;padding:2px 12px 2px 0"'
_MOST_COSTLY = 5
_COLUMNS = ("Launch", "Threads", "Registers", "Spilled bytes", "Shared bytes", "Occupancy")


class Explanation(str):
    """The text, which a notebook shows as tables."""

    _html: str

    @classmethod
    def _of(cls, text: str, markup: str) -> Self:
        explanation = cls(text)
        explanation._html = markup
        return explanation

    def _repr_html_(self) -> str:
        return self._html

    def _repr_pretty_(self, printer: Any, _is_cycle: bool) -> None:
        printer.text(str(self))


def _table(rows: Iterable[Sequence[Any]], headings: Sequence[str]) -> str:
    def row(tag: str, cells: Sequence[Any]) -> str:
        texts = (html.escape(str(cell)).replace("\n", "<br>") for cell in cells)
        return "<tr>" + "".join(f"<{tag} {_CELL}>{text}</{tag}>" for text in texts) + "</tr>"

    body = "".join(row("td", cells) for cells in rows)
    # The classes keep a notebook from reading dollar signs as mathematics.
    start = '<table class="tex2jax_ignore mathjax_ignore">'
    return f"{start}{row('th', headings)}{body}</table>" if body else ""


def _launches(chip: str, compiled: Compiled) -> list[tuple[Any, ...]]:
    if targets.is_spirv(chip):
        # Only the device's own compiler knows the registers.
        return [(x["name"], x["threads"], "", "", x["shared_bytes"], "") for x in compiled.launches]
    if targets.is_amd(chip):
        found = code_object.usage_in(compiled.binary)
        usage = {name: toolkit.Usage(*counts, barriers=0) for name, counts in found.items()}
    else:
        usage = toolkit.usage_in(compiled.assembler_log)
    rows = []
    for launch in compiled.launches:
        if launch["name"] in usage:
            threads, shared = launch["threads"], launch["shared_bytes"]
            registers, spilled, barriers = usage[launch["name"]]
            columns = launch.get("tensor_memory_columns", 0)
            _, fit = CHIPS[chip].occupancy(threads, registers, shared, barriers, columns)
            # The model leaves out AMD's scalar registers, which can be the limit.
            fit = "" if targets.is_amd(chip) else fit
            rows.append((launch["name"], threads, registers, spilled, shared, fit))
    return rows


def _costliest(compiled: Compiled) -> list[tuple[SourceLine, str]]:
    """Each with its share of the work, and whatever slow was needed there."""
    shares = [remark for remark in compiled.remarks if remark.name == "costly"]
    lines = []
    for share in sorted(shares, key=lambda remark: -remark.fields["percent"])[:_MOST_COSTLY]:
        span = range(share.line, max(share.line, share.fields.get("last_line", 0)) + 1)
        slow = (
            remark.message
            for remark in compiled.remarks
            if remark.kind == "missed" and remark.file == share.file and remark.line in span
        )
        lines.append(
            (SourceLine(share.file, share.line), "\n".join([share.message, *dict.fromkeys(slow)]))
        )
    return lines


def explain(title: str, chip: str, compiled: Compiled) -> Explanation:
    by_line: dict[SourceLine, dict[str, None]] = {}
    for remark in compiled.remarks:
        if remark.name != "costly":
            by_line.setdefault(SourceLine(remark.file, remark.line), {})[remark.message] = None
    decisions = sorted(by_line.items())
    launches, warnings = _launches(chip, compiled), toolkit.warnings_in(compiled.assembler_log)
    text, costliest = [title], _costliest(compiled)
    if costliest:
        text.append("What probably costs the most:")
        for line, reasons in costliest:
            text += [f"{line}: {line.text}", textwrap.indent(reasons, "    ")]
        text.append("What the compiler decided:")
    for line, messages in decisions:
        text += [f"{line}: {line.text}", *(f"    {message}" for message in messages)]
    for name, threads, registers, spilled, shared, fit in launches:
        text.append(
            f"{name}:" + f" {registers} registers, {spilled} bytes spilled" * (spilled != "")
        )
        text.append(f"    {threads} threads and {shared} shared bytes in a block")
        text += [f"    occupancy: {fit}"] if fit else []
    statements = [(line, line.text, "\n".join(messages)) for line, messages in decisions]
    markup = [
        f"<p><b>{html.escape(title)}</b></p>",
        _table(((x, x.text, why) for x, why in costliest), ("Line", "Statement", "Probable cost")),
        _table(launches, _COLUMNS),
        _table(statements, ("Line", "Statement", "Decision")),
        _table(([warning] for warning in warnings), ("The assembler says",)),
    ]
    return Explanation._of("\n".join(text + warnings), "".join(markup))
