"""What `kernel.explain()` gives: the compiler's decisions, and what each launch occupies."""

import html
from collections.abc import Iterable, Sequence
from typing import Any, Self

from tegula._compiler import targets
from tegula._compiler.backends.cuda import toolkit
from tegula._compiler.backends.hip import code_object
from tegula._compiler.chips import CHIPS
from tegula._compiler.pipeline import Compiled
from tegula._errors import SourceLine

_CELL = 'style="text-align:left;vertical-align:top;padding:2px 12px 2px 0"'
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


def explain(title: str, chip: str, compiled: Compiled) -> Explanation:
    by_line: dict[SourceLine, dict[str, None]] = {}
    for remark in compiled.remarks:
        by_line.setdefault(SourceLine(remark.file, remark.line), {})[remark.message] = None
    decisions = sorted(by_line.items())
    launches, warnings = _launches(chip, compiled), toolkit.warnings_in(compiled.assembler_log)
    text = [title]
    for line, messages in decisions:
        text += [f"{line}: {line.text}", *(f"    {message}" for message in messages)]
    for name, threads, registers, spilled, shared, fit in launches:
        text.append(f"{name}: {registers} registers, {spilled} bytes spilled")
        text.append(f"    {threads} threads and {shared} shared bytes in a block")
        text += [f"    occupancy: {fit}"] if fit else []
    statements = [(line, line.text, "\n".join(messages)) for line, messages in decisions]
    markup = [
        f"<p><b>{html.escape(title)}</b></p>",
        _table(launches, _COLUMNS),
        _table(statements, ("Line", "Statement", "Decision")),
        _table(([warning] for warning in warnings), ("The assembler says",)),
    ]
    return Explanation._of("\n".join(text + warnings), "".join(markup))
