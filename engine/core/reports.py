"""Results that print as aligned text in a terminal, and as HTML in a notebook."""

import base64
import html
import io
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.core.text import sanitize_text


class Table(NamedTuple):
    """Rows of text. The first `left_aligned_count` columns align left, and the others right."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left_aligned_count: int = 1

    def format_text(self) -> str:
        rows = [list(map(sanitize_text, row)) for row in (self.header, *self.rows)]
        widths = [max(map(_measure_width, column)) for column in zip(*rows, strict=True)]

        def pad_cell(column: int, text: str) -> str:
            padding = " " * (widths[column] - _measure_width(text))
            return text + padding if column < self.left_aligned_count else padding + text

        lines = ("  ".join(pad_cell(*cell) for cell in enumerate(row)) for row in rows)
        return "\n".join(line.rstrip() for line in lines)

    def format_html(self) -> str:
        def format_row(tag: str, row: Sequence[str]) -> str:
            cells = []
            for column, text in enumerate(row):
                alignment = "left" if column < self.left_aligned_count else "right"
                cells.append(f'<{tag} style="text-align: {alignment}">{_escape_html(text)}</{tag}>')
            return f"<tr>{''.join(cells)}</tr>"

        header = format_row("th", self.header)
        body = "".join(format_row("td", row) for row in self.rows)
        return f"<table><thead>{header}</thead><tbody>{body}</tbody></table>"


class Report(ABC):
    """The base of a printable result. A dataclass needs `repr=False` to inherit the `repr`."""

    @abstractmethod
    def build_blocks(self) -> Sequence[str | Table]:
        """Return the lines of text and the tables to show, in order."""

    def __repr__(self) -> str:
        return format_blocks(self.build_blocks())

    def _repr_html_(self) -> str:
        content = "".join(
            block.format_html() if isinstance(block, Table) else f"<p>{_escape_html(block)}</p>"
            for block in self.build_blocks()
            if block
        )
        # The classes keep MathJax 2 and 3 from typesetting text between dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'


def format_blocks(blocks: Sequence[str | Table]) -> str:
    return "\n".join(
        block.format_text() if isinstance(block, Table) else sanitize_text(block)
        for block in blocks
    )


def format_ratio(ratio: float | None) -> str:
    """Return a percentage, or a dash if the ratio is undefined."""
    return "-" if ratio is None else f"{ratio:.2%}"


def format_html_image(pixels: Array) -> str:
    """Return an <img> element for a (1, H, W) or (3, H, W) image with values from 0 to 1."""
    from PIL import Image

    rgb = np.broadcast_to(pixels, (3, *pixels.shape[1:])).transpose(1, 2, 0)
    png = io.BytesIO()
    Image.fromarray((255 * rgb).round().astype(np.uint8)).save(png, "PNG")
    source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    style = "display: inline; width: 224px; min-height: 24px; image-rendering: pixelated"
    return f'<img src="{source}" style="{style}">'


def _escape_html(text: str) -> str:
    return html.escape(sanitize_text(text))


def _measure_width(text: str) -> int:
    """Return the number of terminal cells that `text` occupies."""
    return sum(
        2 if unicodedata.east_asian_width(character) in "WF" else 1
        for character in text
        if not unicodedata.combining(character)
    )
