"""Pillow objects and 16-bit files give the same values as 8-bit files."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from convscope.engine.core.pixel_formats import convert_image_to_array
from convscope.engine.files.images import read_image

PNG_COLOR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by channel count


def write_png(path, pixels, bit_depth, color_key):
    """Write one row of 8-bit `pixels` at `bit_depth`. Pillow cannot write 16-bit color."""
    scale = 257 if bit_depth == 16 else 1
    row = (np.array(pixels) * scale).astype(f">u{bit_depth // 8}")
    color_type = PNG_COLOR_TYPES[row.shape[1]]
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", len(row), 1, bit_depth, color_type, 0, 0, 0)]
    if color_key:
        chunks.append(b"tRNS" + (np.array(color_key) * scale).astype(">u2").tobytes())
    chunks += [b"IDAT" + zlib.compress(b"\0" + row.tobytes()), b"IEND"]
    body = b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + body)


@pytest.mark.parametrize("bit_depth", [8, 16])
@pytest.mark.parametrize(
    ("pixels", "color_key", "expected"),
    [
        ([[51], [102]], [51], [[1, 0.4]]),
        ([[0], [102]], [0], [[1, 0.4]]),
        ([[51], [255]], [51], [[0, 1]]),
        ([[0, 51], [102, 255]], None, [[0.8, 0.4]]),
        ([[51, 0, 0], [51, 102, 0]], [51, 0, 0], [[1, 0.2], [1, 0.4], [1, 0]]),
        ([[255, 0, 0, 204], [0, 0, 0, 0]], None, [[1, 1], [0.2, 1], [0.2, 1]]),
        ([[255, 255, 255, 51], [0, 0, 0, 0]], None, [[0.2, 0]] * 3),
    ],
)
def test_png_transparency_is_composited_at_either_bit_depth(pixels, color_key, expected, bit_depth):
    write_png(Path("a.png"), pixels, bit_depth, color_key)
    np.testing.assert_allclose(read_image(Path("a.png")).values[:, 0], expected, atol=1e-6)
    with Image.open("a.png") as image:
        np.testing.assert_allclose(convert_image_to_array(image)[:, 0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("mode", "color", "expected"),
    [
        ("1", 1, [1]),
        ("La", (0, 51), [0.8]),
        ("I;16", 13107, [0.2]),
        ("I;16B", 13107, [0.2]),
        ("I", -7, [-7]),
        ("F", 2.5, [2.5]),
        ("P", (51, 51, 51), [0.2]),
        ("RGBa", (204, 0, 0, 204), [1, 0.2, 0.2]),
        ("CMYK", (0, 255, 255, 0), [1, 0, 0]),
        ("HSV", (0, 255, 255), [1, 0, 0]),
    ],
)
def test_pillow_object_of_each_mode_is_converted(mode, color, expected):
    array = convert_image_to_array(Image.new(mode, (3, 2), color))
    assert array.shape == (len(expected), 2, 3)
    assert array[:, 0, 0] == pytest.approx(expected)


def test_palette_object_with_transparency_is_composited():
    image = Image.new("P", (1, 1), (255, 0, 0))
    image.info["transparency"] = bytes([204])
    assert convert_image_to_array(image).ravel() == pytest.approx([1, 0.2, 0.2])


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp"])
@pytest.mark.parametrize(
    "exif",
    [
        b"not a TIFF header",
        b"II*\0",
        b"II*\0\xff\xff\xff\x7f",
        b"II*\0\x08\0\0\0\x01\0" + struct.pack("<HHI4sI", 274, 2, 4, b"six\0", 0),
    ],
)
def test_image_with_malformed_exif_opens(suffix, exif):
    Image.new("L", (3, 2), 255).save(path := Path(f"a.{suffix}"), exif=b"Exif\0\0" + exif)
    assert read_image(path, channels=1).values.tolist() == [[[1, 1, 1]] * 2]


def test_malformed_exif_in_png_text_chunk_is_reported():
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Raw profile type exif", "\nexif\n8\nnot hexadecimal")
    Image.new("L", (3, 2)).save("a.png", pnginfo=metadata)
    notes = []
    assert read_image(Path("a.png"), notify=notes.append).values.shape == (1, 2, 3)
    assert "EXIF" in notes[0]
