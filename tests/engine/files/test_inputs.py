import pickle
import struct
import zlib
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from convscope.engine import ConvscopeError
from convscope.engine.files.images import read_image
from convscope.engine.files.inputs import read_input
from tests.support.sampling import select_cases


def read_without_notes(name, **options):
    return read_input(Path(name), lambda note: None, **options)


@pytest.mark.parametrize(
    ("mode", "color", "suffix", "values"),
    [
        ("L", 51, "png", [0.2]),
        ("1", 1, "png", [1]),
        ("I;16", 13107, "png", [0.2]),
        ("LA", (0, 51), "png", [0.8]),
        ("RGB", (255, 51, 0), "bmp", [1, 0.2, 0]),
        ("P", (255, 51, 0), "png", [1, 0.2, 0]),
        ("RGBA", (255, 0, 0, 204), "png", [1, 0.2, 0.2]),
        ("CMYK", (0, 255, 255, 0), "tif", [1, 0, 0]),
    ],
)
def test_every_image_mode_is_scaled_to_unit_range(mode, color, suffix, values):
    Image.new(mode, (3, 2), color).save(f"a.{suffix}")
    image = read_without_notes(f"a.{suffix}")
    assert image.shape[1:] == (2, 3)
    assert image[:, 0, 0] == pytest.approx(values)


def test_exif_orientation_is_applied():
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.uint8([[255, 0, 0], [0, 0, 0]])).save("a.png", exif=exif)
    assert read_without_notes("a.png").tolist() == [[[0, 1], [0, 0], [0, 0]]]


def test_large_image_is_downscaled_with_a_note():
    Image.new("RGB", (2048, 1024), "white").save("a.jpg")
    notes = []
    assert read_input(Path("a.jpg"), notes.append).shape == (3, 256, 512)
    assert notes == ["The image was resized from 1024x2048 to 256x512."]
    assert read_without_notes("a.jpg", size=(28, 28), channels=1).shape == (1, 28, 28)


def test_npy_arrays_are_read():
    np.save("a.npy", np.float32([[1, 2], [3, 4]]).T)
    assert read_without_notes("a.npy").tolist() == [[[1, 3], [2, 4]]]


class PickleCanary:
    def __reduce__(self):
        return Path("sprung").touch, ()


def test_pickles_are_never_loaded():
    np.save("a.npy", np.array([[PickleCanary()]]))
    for name in ("a.pt", "b.npy"):
        Path(name).write_bytes(pickle.dumps(PickleCanary()))
    for name in ("a.npy", "a.pt", "b.npy"):
        with pytest.raises(ConvscopeError, match=name):
            read_without_notes(name)
    assert not Path("sprung").exists()


@pytest.mark.parametrize("name", ["a.png", "a.npy", "a.csv"])
@pytest.mark.parametrize("data", [b"", b"\x89PNG\r\n\x1a\n" + bytes(range(256))])
def test_invalid_file_raises_convscope_error(name, data):
    Path(name).write_bytes(data)
    with pytest.raises(ConvscopeError, match=name):
        read_without_notes(name)


def test_sizes_are_checked_before_reading():
    Path("a.pgm").write_bytes(b"P5 12000 12000 255\n")
    np.lib.format.open_memmap("a.npy", "w+", np.uint8, (9000, 9000))
    with Path("a.csv").open("wb") as file:
        file.truncate(10**9)
    for name in ("a.pgm", "a.npy", "a.csv"):
        with pytest.raises(ConvscopeError, match="too large"):
            read_without_notes(name)


@pytest.mark.parametrize(
    ("old", "new", "encoding"),
    [
        *[("-", minus, "utf-8") for minus in "−–－"],
        (",", "，", "utf-8"),
        (",", "，", "gbk"),
        ("-", "−", "utf-16"),
        ("x", "列", "gbk"),
        ("x", "欄", "big5"),
        ("x", "é", "cp1252"),
    ],
)
def test_encoding_is_detected_from_few_non_ascii_characters(old, new, encoding):
    rng = np.random.default_rng(0)
    for _ in range(40):
        grid = rng.integers(-3, 10, (rng.integers(2, 7), 3))
        text = "ax,bx,cx\n" + "\n".join(",".join(map(str, row)) for row in grid)
        Path("grid.csv").write_text(text.replace(old, new), encoding)
        assert read_input(Path("grid.csv"), lambda note: None)[0].tolist() == grid.tolist()


@pytest.mark.parametrize("stored", [(28, 28, 3), (1, 5, 7, 1), (4, 4, 3), (9, 9, 4)])
def test_channels_last_array_is_transposed_with_a_note(stored):
    array, notes = np.arange(np.prod(stored)).reshape(stored), []
    np.save("a.npy", array)
    assert (read_input(Path("a.npy"), notes.append) == np.moveaxis(array, -1, -3)).all()
    assert "channels last" in notes[0]
    assert read_without_notes("a.npy", expected_shape=stored[-3:]).shape == stored[-3:]


def write_tiff(values, white_is_zero=False):
    """Write a TIFF 6.0 file with one uncompressed strip. Pillow cannot write most of these."""
    height, width = values.shape
    tags = {256: width, 257: height, 258: 8 * values.itemsize, 259: 1, 262: int(not white_is_zero)}
    tags |= {
        273: 8,
        277: 1,
        278: height,
        279: values.nbytes,
        339: "uif".index(values.dtype.kind) + 1,
    }
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    start = b"II*\0" + struct.pack("<I", 8 + values.nbytes) + values.tobytes()
    Path("a.tif").write_bytes(start + struct.pack("<H", len(tags)) + entries + bytes(4))


@pytest.mark.parametrize(
    ("kind", "row"),
    [
        ("f4", [-100.5, 250]),
        ("i2", [-1000, 3000]),
        ("i1", [-100, 5]),
        ("i4", [-7, 70000]),
        ("u4", [1, 2**31]),
    ],
)
def test_signed_and_float_tiffs_are_not_scaled(kind, row):
    write_tiff(np.array([row], kind))
    notes = []
    assert read_input(Path("a.tif"), notes.append).tolist() == [[row]]
    assert "measurements" in notes[0]


@pytest.mark.parametrize("kind", ["u1", "u2"])
def test_white_is_zero_tiff_is_inverted(kind):
    write_tiff(np.array([[0, np.iinfo(kind).max]], kind), white_is_zero=True)
    assert read_without_notes("a.tif").tolist() == [[[1, 0]]]


@pytest.mark.parametrize("suffix", ["tif", "png", "jpg", "webp"])
@pytest.mark.parametrize(
    ("orientation", "scale"),
    [*product(range(1, 9), [1]), *product(select_cases([6], [1, 2, 3, 4, 5, 7, 8]), [200])],
)
def test_every_orientation_in_every_format(suffix, orientation, scale):
    stored = np.kron(np.uint8([[255, 0], [0, 0]]), np.ones((4 * scale, 8 * scale), np.uint8))
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(stored).save(f"a.{suffix}", exif=exif)
    image = read_without_notes(f"a.{suffix}")[0]
    assert image.shape[0] / image.shape[1] == (2 if orientation > 4 else 0.5)
    row, column = [(0, 0), (0, -1), (-1, -1), (-1, 0)][(orientation - 1) % 4]
    assert image[row, column] > 0.9 and image.mean() == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize("suffix", ["jfif", "avif", "pbm", "PNM"])
def test_uncommon_image_suffixes_are_read(suffix):
    Image.new("1" if suffix == "pbm" else "RGB", (8, 4), "white").save(f"a.{suffix}")
    assert read_without_notes(f"a.{suffix}")[0] == pytest.approx(np.ones((4, 8)), abs=0.02)


def write_16_bit_png(values):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    height, width, depth = values.shape
    start = struct.pack(">IIBBBBB", width, height, 16, {3: 2, 4: 6}[depth], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    chunks = chunk(b"IHDR", start) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)


@pytest.mark.parametrize("depth", [3, 4])
def test_16_bit_rgb_keeps_full_precision(depth):
    values = np.random.default_rng(0).integers(0, 4096, (5, 6, depth))
    values[..., 3:] = 65535
    write_16_bit_png(values)
    assert (read_without_notes("a.png") == values[..., :3].transpose(2, 0, 1) / 65535).all()


def test_rounding_to_8_bits_is_reported():
    notes = []
    Path("a.ppm").write_bytes(b"P6 1 1 65535 " + np.array([0, 300, 65535], ">u2").tobytes())
    read_image(Path("a.ppm"), notify=notes.append)
    assert notes == ["The image's values were rounded to 8 bits."]


def test_white_on_transparent_is_composited_over_black():
    Image.fromarray(np.uint8([[[255, 255], [255, 0]]])).save("a.png")
    assert read_without_notes("a.png").tolist() == [[[1, 0]]]


def test_error_quotes_utf8_text_unchanged():
    Path("a.txt").write_text("é 1\n2 3")
    with pytest.raises(ConvscopeError, match="'é'"):
        read_without_notes("a.txt")
