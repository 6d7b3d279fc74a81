"""Encode figures as SVG."""

import io
from base64 import b64encode
from html import escape

from convscope.engine.core.text import sanitize_text
from convscope.tui.export.shapes import (
    CELL_HEIGHT,
    CELL_WIDTH,
    BoxShape,
    get_background_color,
    get_required_scale,
    iter_shapes,
    render_bitmap,
)
from convscope.tui.rendering.canvas import Canvas


def encode_svg(canvas: Canvas, title: str) -> str:
    """Return `canvas` as an SVG document, with its bitmaps embedded as PNG."""
    width, height = canvas.width * CELL_WIDTH, canvas.height * CELL_HEIGHT
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" shape-rendering="crispEdges" font-size="16.6" '
        'font-family="DejaVu Sans Mono, Menlo, Consolas, monospace">',
        f"<title>{escape(sanitize_text(title))}</title>",
        f'<rect width="100%" height="100%" fill="{get_background_color(canvas)}"/>',
    ]
    for bitmap in canvas.metadata.bitmaps:  # first, so that labels are drawn over them
        buffer = io.BytesIO()
        render_bitmap(bitmap, get_required_scale(canvas, 2)).save(buffer, "PNG")
        xy_attributes = f'x="{bitmap.x * CELL_WIDTH}" y="{bitmap.y * CELL_HEIGHT}"'
        size_attributes = (
            f'width="{bitmap.width * CELL_WIDTH}" height="{bitmap.height * CELL_HEIGHT}"'
        )
        data_url = f"data:image/png;base64,{b64encode(buffer.getvalue()).decode()}"
        lines.append(f'<image {xy_attributes} {size_attributes} href="{data_url}"/>')
    for shape in iter_shapes(canvas):
        if isinstance(shape, BoxShape):
            x, y = shape.left * CELL_WIDTH, shape.top * CELL_HEIGHT
            right, bottom = shape.right * CELL_WIDTH, shape.bottom * CELL_HEIGHT
            size_attributes = f'width="{right - x:g}" height="{bottom - y:g}"'
            lines.append(f'<rect x="{x:g}" y="{y:g}" {size_attributes} fill="{shape.color}"/>')
        else:
            xy_attributes = f'x="{shape.x * CELL_WIDTH}" y="{shape.y * CELL_HEIGHT + 15.5}"'
            style_attributes = f'fill="{shape.color}"' + (
                ' font-weight="bold"' if shape.is_bold else ""
            )
            length_attribute = f'textLength="{shape.cell_count * CELL_WIDTH}"'
            attributes = f"{xy_attributes} {length_attribute} {style_attributes}"
            lines.append(f"<text {attributes}>{escape(shape.text)}</text>")
    return "\n".join([*lines, "</svg>\n"])
