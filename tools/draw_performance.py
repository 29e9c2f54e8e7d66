"""Draws the chart of docs/performance.md from the ratios in its tables."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.sax.saxutils import escape

DOCS = Path(__file__).parents[1] / "docs"
CHART = DOCS / "images" / "performance.svg"
#: How the heading of a table starts, the name of its group of bars, and that of its ratio's column.
TABLES = [
    ("bf16 GEMM, TFLOP/s", "bf16 GEMM / cuBLAS", "Tegula / cuBLAS"),
    ("fp8 GEMM", "fp8 GEMM / cuBLASLt", "Tegula / cuBLASLt"),
    ("fp16 convolution", "Convolution / cuDNN", "Tegula / cuDNN"),
    ("bf16 attention", "Attention / cuDNN", "Tegula / peer"),
]
WIDTH, LEFT, PARITY, ROW = 760, 290, 400, 20
WIN, LOSS = "#2b7bba", "#d9822b"


def ratios(page: str, start: str, column: str) -> Iterator[tuple[str, float]]:
    """Leaves out means, and rows whose peer is not the vendor's library."""
    table = re.findall(rf"(?m)^\| {re.escape(start)}.*\n(?:\|.*\n)+", page)[0]
    heading, _, *rows = ([x.strip() for x in line.split("|")[1:-1]] for line in table.splitlines())
    for cells in rows:
        row = dict(zip(heading, cells, strict=True))
        if "mean" not in cells[0] and row.get("Peer", "cuDNN") == "cuDNN":
            yield cells[0], float(row[column])


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y + 14}"{style}>{escape(text)}</text>'


def draw(page: str) -> str:
    shapes, y = [], 4
    for start, title, column in TABLES:
        shapes.append(_text(8, y + 4, title, ' font-weight="bold"'))
        y += ROW + 6
        for name, ratio in ratios(page, start, column):
            length, colour = ratio * PARITY, WIN if ratio >= 1 else LOSS
            shapes += [
                _text(LEFT - 8, y, name, ' text-anchor="end"'),
                f'<rect x="{LEFT}" y="{y + 2}" width="{length:.0f}" height="15" fill="{colour}"/>',
                _text(LEFT + 6, y, f"{ratio:.3f}", ' fill="white"'),
            ]
            y += ROW
    shapes.append(f'<path d="M{LEFT + PARITY} 24V{y + 4}" stroke="black" stroke-dasharray="4"/>')
    shapes.append(_text(LEFT + PARITY, y + 4, "as fast as the library", ' text-anchor="middle"'))
    font = 'font-family="sans-serif" font-size="12"'
    size = f'width="{WIDTH}" height="{y + 28}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>',
            f'<rect {size} fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )


if __name__ == "__main__":
    CHART.write_text(draw((DOCS / "performance.md").read_text()))
