"""Draws the charts of the two pages on performance from the ratios in their tables."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from xml.sax.saxutils import escape

DOCS = Path(__file__).parents[1] / "docs"
#: How the heading of a table starts, the name of its group of bars, and that of its ratio's column.
TABLES = [
    ("bf16 GEMM, TFLOP/s", "bf16 GEMM / cuBLAS", "Tegula / cuBLAS"),
    ("fp8 GEMM", "fp8 GEMM / cuBLASLt", "Tegula / cuBLASLt"),
    ("fp16 convolution", "Convolution / cuDNN", "Tegula / cuDNN"),
    ("bf16 attention", "Attention / cuDNN", "Tegula / peer"),
]
WIDTH, LEFT, PARITY, ROW, BAND = 760, 290, 400, 20, 72
WIN, LOSS = "#2b7bba", "#d9822b"


def _rows(page: str, start: str) -> list[dict[str, str]]:
    """Those of the table whose heading starts so."""
    table = re.findall(rf"(?m)^\| {re.escape(start)}.*\n(?:\|.*\n)+", page)[0]
    heading, _, *rows = ([x.strip() for x in line.split("|")[1:-1]] for line in table.splitlines())
    return [dict(zip(heading, cells, strict=True)) for cells in rows]


def ratios(page: str, start: str, column: str) -> Iterator[tuple[str, float]]:
    """Leaves out means, and rows whose peer is not the vendor's library."""
    for row in _rows(page, start):
        name = next(iter(row.values()))
        if "mean" not in name and row.get("Peer", "cuDNN") == "cuDNN":
            yield name, float(row[column])


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y + 14}"{style}>{escape(text)}</text>'


def _picture(shapes: list[str], height: int) -> str:
    size = f'width="{WIDTH}" height="{height}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])


def draw_bars(page: str) -> str:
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
    return _picture(shapes, y + 28)


def draw_dots(page: str) -> str:
    """A dot for each benchmark, on a logarithmic scale, in a band for each library."""

    def place(speed: float) -> float:
        return LEFT + 200 * math.log2(speed)

    bands, shapes = dict[str, list[float]](), []
    for row in _rows(page, "Library | Benchmark |"):
        bands.setdefault(row["Library"], []).append(float(row["Speed"]))
    bottom = 8 + BAND * len(bands)
    for speed in (0.7, 1, 1.5, 2, 3, 4):
        colour = "black" if speed == 1 else "#ddd"
        shapes.append(f'<path d="M{place(speed):.0f} 4V{bottom}" stroke="{colour}"/>')
        shapes.append(_text(place(speed), bottom, str(speed), ' text-anchor="middle"'))
    for number, (library, speeds) in enumerate(bands.items()):
        top = 8 + BAND * number
        shapes.append(_text(8, top + BAND // 2 - 14, library, ' font-weight="bold"'))
        for count, speed in enumerate(speeds):
            at = f'cx="{place(speed):.0f}" cy="{top + 8 + count * 7 % (BAND - 20)}"'
            shapes.append(f'<circle {at} r="3" fill="{WIN if speed >= 1 else LOSS}"/>')
    shapes.append(_text(8, bottom, "TileLang's time over Tegula's"))
    return _picture(shapes, bottom + 24)


def charts() -> dict[Path, str]:
    drawers = {"performance": draw_bars, "performance-tilelang": draw_dots}
    return {
        DOCS / "images" / f"{name}.svg": draw((DOCS / f"{name}.md").read_text(encoding="utf-8"))
        for name, draw in drawers.items()
    }


if __name__ == "__main__":
    for path, chart in charts().items():
        path.write_text(chart, encoding="utf-8")
