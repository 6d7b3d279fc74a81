"""Reads image files as (C, H, W) arrays with one or three channels.

A signed or floating-point TIFF has no maximum pixel value, so its values are not scaled to [0, 1].
"""

import re
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from convscope.engine.core import limits
from convscope.engine.core.arrays import Array, Pair, format_shape
from convscope.engine.core.errors import ConvscopeError, TooLargeError
from convscope.engine.core.i18n import _
from convscope.engine.core.pixel_formats import (
    BITS_PER_SAMPLE,
    convert_mode,
    get_max_pixel_value,
    get_tiff_tag,
    is_grayscale,
    is_inverted,
)
from convscope.engine.core.preprocessing import Preprocessing
from convscope.engine.core.reporting import Notify
from convscope.engine.files.disk import convert_parser_errors, prefix_errors_with_path

if TYPE_CHECKING:
    from PIL import Image

# An allowlist, because Pillow passes some other formats to external programs.
_FORMATS = {
    "PNG": ".png .apng",
    "JPEG": ".jpg .jpeg .jpe .jfif",
    "GIF": ".gif",
    "BMP": ".bmp",
    "TIFF": ".tif .tiff",
    "WEBP": ".webp",
    "PPM": ".pbm .pgm .ppm .pnm .pfm",
    "AVIF": ".avif",
}
IMAGE_SUFFIXES = tuple(" ".join(_FORMATS.values()).split())
MAX_IMAGE_SIZE = 512  # a larger image is downscaled to this height or width

_STRIP_PIXELS = 1 << 20  # pixels converted at a time
_ORIENTATION = 274  # an EXIF tag
_PLANAR_CONFIGURATION = 284  # a TIFF tag
_BIG_ENDIAN = ("B", "N") if sys.byteorder == "big" else ("B",)


class UnreadableImageError(ConvscopeError):
    """The file is corrupt or unsupported, as opposed to an I/O failure."""


class DecodedImage(NamedTuple):
    raw_pixels: Array  # (C, H, W), unscaled
    max_pixel_value: int | None  # the value that maps to 1; None for signed or float data

    @property
    def values(self) -> Array:
        """The pixels as (C, H, W) float64, divided by the maximum pixel value if there is one."""
        return self.raw_pixels / np.float64(self.max_pixel_value or 1)


def read_image(
    path: Path,
    size: Pair | None = None,
    channels: int | None = None,
    notify: Notify = lambda note: None,
    crop: float | None = None,
    preprocessing: Preprocessing | None = None,
) -> DecodedImage:
    """Read an image, applying its EXIF orientation and compositing any alpha over white.

    Args:
        size: The output (height, width). By default, only a large image is downscaled.
        channels: 1 or 3. By default, as in the file.
        notify: Receives a message for each conversion.
        crop: If given, keep the aspect ratio and center-crop this fraction, like timm's `crop_pct`.
        preprocessing: Has the interpolation and the crop mode for `crop`.
    """
    with open_image(path) as image:
        if getattr(image, "is_animated", False):
            notify(_("The file contains several images. Only the first was read."))
        is_gray = is_grayscale(image)
        limits.check_input_shape((channels or (1 if is_gray else 3), *(size or (1, 1))))
        if channels == 1 and not is_gray:
            notify(_("The image was converted from color to grayscale."))
        is_gray = is_gray or channels == 1
        short_side, long_side = sorted(image.size)
        downscale = max(1, short_side / max(size) if size else long_side / MAX_IMAGE_SIZE)
        # stay close to torchvision's result
        downscale = max(downscale / 4, 1) if crop else downscale
        # JPEG can decode straight to a fraction of its size, which is several times quicker.
        image.draft(
            None, (max(round(image.width / downscale), 1), max(round(image.height / downscale), 1))
        )
        max_pixel_value = get_max_pixel_value(image)
        low_bytes = _read_low_bytes(path, image)
        if max_pixel_value == 255 and not low_bytes and _exceeds_8_bits(image):
            notify(_("The image's values were rounded to 8 bits."))
        image.load()  # applies the orientation, but only for TIFF
        factor = max(int(downscale * max(image.size) / long_side / 3), 1)
        max_pixel_value = 65535 if low_bytes else max_pixel_value

        orientation = read_orientation(image, notify)
        is_plain = image.mode in ("L", "RGB") and max_pixel_value == 255 and not low_bytes

        def composite_over(background: str) -> list[Image.Image]:
            if is_plain and orientation == 1 and not image.has_transparency_data:
                band = image.convert("L") if is_gray and image.mode == "RGB" else image
                return [band.reduce(factor) if factor > 1 else band]
            if low_bytes:
                return _composite_16_bit(image, low_bytes, is_gray, background)
            return [_convert_and_reduce(image, factor, is_gray, background)]

        bands = composite_over("white")
        if image.has_transparency_data and max_pixel_value and _is_blank(bands, max_pixel_value):
            notify(_("The image is white where it is opaque, so it was given a black background."))
            bands = composite_over("black")
        is_wide = (image.width > image.height) != (orientation in (5, 6, 7, 8))
        original_size = (short_side, long_side) if is_wide else (long_side, short_side)
        size = size or (
            max(round(original_size[0] / downscale), 1),
            max(round(original_size[1] / downscale), 1),
        )
        pixels = np.concatenate(
            [
                _orient_and_resize(band, orientation, size, crop, preprocessing or Preprocessing())
                for band in bands
            ]
        )
        if max_pixel_value is None:
            notify(_("The image contains raw measurements, which were not scaled to [0, 1]."))
        elif is_inverted(image):
            notify(_("The file stores white as 0. It was read with black as 0."))
            pixels = max_pixel_value - pixels
    if size != original_size:
        message = (
            _("The image was resized and cropped from {old} to {new}.")
            if crop
            else _("The image was resized from {old} to {new}.")
        )
        notify(message.format(old=format_shape(original_size), new=format_shape(size)))
    if channels == 3 and len(pixels) == 1:
        pixels = pixels.repeat(3, axis=0)
    return DecodedImage(pixels, max_pixel_value)


def convert_pillow_image(
    image: Image.Image,
    size: Pair,
    channels: int | None,
    crop: float | None,
    preprocessing: Preprocessing,
) -> DecodedImage:
    """Like `read_image` for a Pillow image. As in torchvision, its EXIF orientation is ignored."""
    is_gray = is_grayscale(image) or channels == 1
    max_pixel_value = get_max_pixel_value(image)
    band = convert_mode(image, image, is_gray, "white")
    if image.has_transparency_data and max_pixel_value and _is_blank([band], max_pixel_value):
        band = convert_mode(image, image, is_gray, "black")
    pixels = _orient_and_resize(band, 1, size, crop, preprocessing)
    if max_pixel_value and is_inverted(image):
        pixels = max_pixel_value - pixels
    if channels == 3 and len(pixels) == 1:
        pixels = pixels.repeat(3, axis=0)
    return DecodedImage(pixels, max_pixel_value)


class _SharedWarningFilter:
    """Ignores warnings while any thread is inside it. `catch_warnings` alone is not thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._user_count = 0
        self._exit_stack = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._user_count:
                self._exit_stack.enter_context(warnings.catch_warnings(action="ignore"))
            self._user_count += 1

    def __exit__(self, *_exception: object) -> None:
        with self._lock:
            self._user_count -= 1
            if not self._user_count:
                self._exit_stack.close()


_WARNING_FILTER = _SharedWarningFilter()


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    from PIL import Image

    def build_corrupt_error() -> ConvscopeError:
        if path.suffix.lower() in (".tif", ".tiff"):
            return UnreadableImageError(
                _(
                    "it is corrupt, or an unsupported kind of TIFF, such as one with 64-bit values "
                    "or many bands. Save its array with numpy.save."
                )
            )
        return UnreadableImageError(
            _("it is corrupt, or not an image. Save it again as PNG or JPEG.")
        )

    size_message = _("it is too large: the limit is {count} megapixels.").format(
        count=limits.MAX_IMAGE_PIXELS // 10**6
    )
    with (
        prefix_errors_with_path(path),
        path.open("rb") as file,
        _WARNING_FILTER,
        convert_parser_errors(build_corrupt_error),
    ):
        try:
            image = Image.open(file, formats=tuple(_FORMATS))
        except Image.DecompressionBombError:
            raise TooLargeError(size_message) from None
        if image.width * image.height > limits.MAX_IMAGE_PIXELS:
            raise TooLargeError(size_message)
        is_planar = get_tiff_tag(image, _PLANAR_CONFIGURATION) == 2 and len(image.getbands()) > 1
        if is_planar and get_tiff_tag(image, BITS_PER_SAMPLE) != 8:
            raise build_corrupt_error()  # Pillow would read each byte as a pixel
        yield image


def _is_blank(bands: list[Image.Image], max_value: int) -> bool:
    """Return whether every pixel is white, to within float32 rounding."""
    return all(np.asarray(band).min() > max_value - 0.5 for band in bands)


def read_orientation(image: Image.Image, notify: Notify) -> int:
    """Return the EXIF orientation, from 1 (upright) to 8. It is 1 if the EXIF data is malformed."""
    try:
        orientation = image.getexif().get(_ORIENTATION, 1)
    except Exception:  # Pillow's parser raises SyntaxError, ValueError, struct.error and others
        notify(_("The image's EXIF data is malformed, so its orientation was ignored."))
        return 1
    return int(orientation) if orientation in range(1, 9) else 1


def _orient_and_resize(
    band: Image.Image,
    orientation: int,
    size: Pair,
    crop: float | None,
    preprocessing: Preprocessing,
) -> Array:
    from PIL import Image, ImageOps

    if orientation != 1:
        band.getexif()[_ORIENTATION] = orientation
        ImageOps.exif_transpose(band, in_place=True)
    resample = Image.Resampling[preprocessing.interpolation.upper()] if crop else None
    if crop and preprocessing.crop_mode == "squash":
        band = band.resize((int(size[1] / crop), int(size[0] / crop)), resample)
    return np.atleast_3d(np.asarray(resize_band(band, size, crop, resample))).transpose(2, 0, 1)


def resize_band(
    band: Image.Image, size: Pair, crop: float | None, resample: Image.Resampling | None = None
) -> Image.Image:
    """Stretch `band` to `size` bilinearly, or with `crop`, resize it bicubically and crop it.

    `resample` replaces either filter.
    """
    from PIL import Image

    if crop:
        resample = Image.Resampling.BICUBIC if resample is None else resample
        return _resize_and_center_crop(band, size, crop, resample)
    resample = Image.Resampling.BILINEAR if resample is None else resample
    return band.resize(size[::-1], resample, reducing_gap=3)


def _resize_and_center_crop(
    band: Image.Image, size: Pair, crop: float, resample: Image.Resampling
) -> Image.Image:
    """Resize to cover `size / crop`, then center-crop, as timm and torchvision do."""
    old_size = band.size
    target_size = size[::-1]
    factor = max(
        Fraction(int(target / crop), side)
        for target, side in zip(target_size, old_size, strict=True)
    )
    width, height = (int(side * factor) for side in old_size)
    left, top = round((width - target_size[0]) / 2), round((height - target_size[1]) / 2)
    corners = left, top, left + target_size[0], top + target_size[1]
    if width * height < 4 * _STRIP_PIXELS:
        return band.resize((width, height), resample).crop(corners)
    # for extreme aspect ratios, resize only the cropped region
    box = np.array(corners) * np.tile(old_size, 2) / (width, height, width, height)
    return band.resize(target_size, resample, tuple(box.tolist()))


def _read_low_bytes(path: Path, image: Image.Image) -> Image.Image | None:
    """Return the low bytes of a 16-bit RGB image, or None for another format.

    Pillow keeps only the high bytes, so the file is decoded again with the opposite byte order.
    """
    from PIL import Image

    def swap_byte_order(layout: Any) -> Any:
        if isinstance(layout, tuple):
            return swap_byte_order(layout[0]), *layout[1:]
        return layout[:-1] + ("L" if layout.endswith(_BIG_ENDIAN) else "B")

    if not re.search(r"'RGB[AX]?;16[BLN]'", repr(getattr(image, "tile", [])[:1])):
        return None
    with Image.open(path, formats=tuple(_FORMATS)) as reopened:
        reopened.tile = [tile._replace(args=swap_byte_order(tile.args)) for tile in reopened.tile]
        return reopened.copy()


def _exceeds_8_bits(image: Image.Image) -> bool:
    """Whether Pillow rounds the image to 8 bits: a 16-bit gray and alpha PNG, or a deep PPM."""
    arguments = [tile.args for tile in getattr(image, "tile", [])[:1]]
    return bool(re.search(r";16[BLN]'|\('RGB', (?!255)\d{3,}\)", repr(arguments)))


def _composite_16_bit(
    high: Image.Image, low: Image.Image, grayscale: bool, background: str
) -> list[Image.Image]:
    """Join the high and low bytes into one float image per channel, over `background`."""
    from PIL import Image

    def join_bytes(channel: str) -> Array:
        upper, lower = (np.asarray(part.getchannel(channel), np.float32) for part in (high, low))
        return np.asarray(upper * 256 + lower)

    channels = list(map(join_bytes, "RGB"))
    alpha: Array | float = 1.0
    if high.mode == "RGBA":
        alpha = join_bytes("A") / 65535
    elif color_key := high.info.get("transparency"):
        differences = [values != key for values, key in zip(channels, color_key, strict=True)]
        alpha = np.any(differences, axis=0).astype(np.float32)
    if grayscale:
        channels = [0.299 * channels[0] + 0.587 * channels[1] + 0.114 * channels[2]]
    background_value = 65535 if background == "white" else 0
    return [Image.fromarray(values * alpha + background_value * (1 - alpha)) for values in channels]


def _convert_and_reduce(
    image: Image.Image, factor: int, is_gray: bool, background: str
) -> Image.Image:
    """Convert and downscale by `factor` in strips of rows, to avoid copying a large image."""
    from PIL import Image

    strip_height = max(_STRIP_PIXELS // image.width // factor, 1) * factor
    boxes = [
        (0, y, image.width, min(y + strip_height, image.height))
        for y in range(0, image.height, strip_height)
    ]
    strips = [
        convert_mode(image.crop(box), image, is_gray, background).reduce(factor) for box in boxes
    ]
    return Image.fromarray(np.concatenate([np.asarray(strip) for strip in strips]))
