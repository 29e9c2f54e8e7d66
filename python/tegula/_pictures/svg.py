"""A canvas that writes SVG, and the picture that comes of it."""

import colorsys
import html
import os
import re

from tegula._errors import SourceLine
from tegula._support import files

INK, FAINT, ALARM = "#1c2430", "#66707d", "#c81e1e"
MARGIN = 16
#: Of the font's size. It is monospaced, so that the width of a text is known.
_ADVANCE = 0.61
#: XML has no way to write these.
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def escape(text: str) -> str:
    return html.escape(_FORBIDDEN.sub("\ufffd", text))


def pastel(hue: float, lightness: float = 0.82) -> str:
    channels = colorsys.hls_to_rgb(hue % 1, lightness, 0.62)
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)


def cite(line: SourceLine | None) -> str:
    return f"{os.path.basename(line.file)}:{line.line}  {line.text[:100]}" if line else ""


class Picture:
    """An SVG image. A notebook shows it."""

    def __init__(self, title: str, svg: str) -> None:
        self._title = title
        #: The text of the image.
        self.svg = svg

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the SVG file."""
        files.write(path, self.svg)

    def _repr_svg_(self) -> str:
        return self.svg

    def __repr__(self) -> str:
        return f"<picture of {self._title}>"


class Canvas:
    """It grows to hold what is drawn. `y` is where the next line of text goes."""

    def __init__(self) -> None:
        self.y: float = MARGIN
        self._right: float = 0
        self._elements: list[str] = []

    def box(
        self, x: float, y: float, width: float, height: float, fill: str, tip: str = "", **more: str
    ) -> None:
        """`tip` shows under the pointer, and `more` are attributes."""
        self._right = max(self._right, x + width)
        extra = "".join(f' {name.replace("_", "-")}="{value}"' for name, value in more.items())
        shape = f'x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}" fill="{fill}"{extra}'
        ending = f"><title>{escape(tip)}</title></rect>" if tip else "/>"
        self._elements.append(f"<rect {shape}{ending}")

    def text(
        self,
        x: float,
        middle: float,
        text: str,
        size: int = 12,
        colour: str = INK,
        anchor: str = "start",
    ) -> None:
        share = {"start": 1, "middle": 0.5, "end": 0}[anchor]
        self._right = max(self._right, x + share * width_of(text, size))
        self._elements.append(
            f'<text x="{x:g}" y="{middle + 0.35 * size:g}" font-size="{size}" fill="{colour}" '
            f'text-anchor="{anchor}">{escape(text)}</text>'
        )

    def label(self, x: float, y: float, width: float, height: float, text: str, size: int) -> None:
        """In the middle of a box, if it fits."""
        if text and width_of(text, size) <= width and size <= height:
            self.text(x + width / 2, y + height / 2, text, size, anchor="middle")

    def line(self, text: str, size: int = 12, colour: str = INK) -> None:
        self.text(MARGIN, self.y + size / 2, text, size, colour)
        self.y += size + 7

    def picture(self, title: str) -> Picture:
        width, height = round(self._right + MARGIN), round(self.y + MARGIN)
        head = (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" font-family="DejaVu Sans Mono, Menlo, monospace">'
            f'<title>{escape(title)}</title><rect width="100%" height="100%" fill="white"/>'
        )
        return Picture(title, "\n".join([head, *self._elements, "</svg>\n"]))


def width_of(text: str, size: int) -> float:
    return len(text) * size * _ADVANCE
