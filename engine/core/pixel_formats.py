"""Convert any Pillow image mode to grayscale or RGB, for image files and Pillow objects alike."""

import re
from typing import TYPE_CHECKING, Any

import numpy as np

from convscope.engine.core.arrays import Array

if TYPE_CHECKING:
    from PIL import Image

# TIFF tags, and their values.
BITS_PER_SAMPLE = 258
_PHOTOMETRIC_INTERPRETATION = 262
_SAMPLE_FORMAT = 339
_WHITE_IS_ZERO = 0
_UNSIGNED = 1
_SIGNED = 2


def convert_image_to_array(image: Image.Image) -> Array:
    """Return a 1xHxW or 3xHxW array from 0 to 1, with any transparency composited.

    Signed, 32-bit and floating-point pixels have no maximum to divide by, and keep their values.
    """
    grayscale = is_grayscale(image)
    max_value = get_max_pixel_value(image)
    pixels = np.asarray(convert_mode(image, image, grayscale, "white"))
    if image.has_transparency_data and pixels.min() == max_value:
        pixels = np.asarray(convert_mode(image, image, grayscale, "black"))
    if is_inverted(image):
        pixels = max_value - pixels
    return np.atleast_3d(pixels).transpose(2, 0, 1) / np.float64(max_value or 1)


def get_tiff_tag(image: Image.Image, tag: int) -> Any:
    """Return the tag's first value, or None if it is absent or the image is not a TIFF."""
    value = getattr(image, "tag_v2", {}).get(tag)
    return value[0] if isinstance(value, tuple) else value


def get_max_pixel_value(image: Image.Image) -> int | None:
    """Return the stored value of white, or None for signed, 32-bit and floating-point pixels."""
    is_32_bit = image.mode == "F" or (image.mode == "I" and image.format != "PPM")
    if is_32_bit or get_tiff_tag(image, _SAMPLE_FORMAT) == _SIGNED:
        return None
    if image.mode.startswith("I"):
        return (1 << int(get_tiff_tag(image, BITS_PER_SAMPLE) or 16)) - 1
    return 255


def is_inverted(image: Image.Image) -> bool:
    """Return whether white is stored as 0. Pillow corrects that only for up to 8 bits."""
    is_white_zero = get_tiff_tag(image, _PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO
    return is_white_zero and get_max_pixel_value(image) not in (None, 255)


def is_grayscale(image: Image.Image) -> bool:
    """Call this before the image is loaded: Pillow expands 16-bit gray with alpha to RGBA."""
    if re.search(r"'LA;16[BLN]'", repr(getattr(image, "tile", [])[:1])):
        return True
    if image.mode not in ("P", "PA"):
        return image.mode in ("1", "L", "LA", "La", "F") or image.mode.startswith("I")
    palette = image.getpalette() or []
    return palette[0::3] == palette[1::3] == palette[2::3]


def convert_mode(
    region: Image.Image, image: Image.Image, grayscale: bool, background: str
) -> Image.Image:
    """Return `region`, a crop of `image`, in mode L, RGB or F.

    Transparent pixels are composited over `background`, which is "white" or "black".
    """
    from PIL import Image

    max_value = get_max_pixel_value(image)
    if max_value != 255:
        values = np.asarray(region)
        is_unsigned = get_tiff_tag(image, _SAMPLE_FORMAT) in (None, _UNSIGNED)
        # Pillow has no mode for int8 or uint32, and reads them with the opposite signedness.
        if region.mode == "L":
            values = values.view(np.int8)
        elif get_tiff_tag(image, BITS_PER_SAMPLE) == 32 and is_unsigned:
            values = values.view(np.uint32)
        if max_value and "transparency" in image.info:
            background_value = max_value if background == "white" else 0
            values = np.where(values == image.info["transparency"], background_value, values)
        return Image.fromarray(values.astype(np.float32))
    if region.has_transparency_data:
        rgba = (region.convert("LA") if region.mode == "La" else region).convert("RGBA")
        region = Image.alpha_composite(Image.new("RGBA", region.size, background), rgba)
    return region.convert("L" if grayscale else "RGB")
