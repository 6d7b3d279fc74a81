"""Read a segmentation mask from an image file, and resize it as its image is resized."""

from pathlib import Path

import numpy as np

from convscope.engine.core.arrays import Array, Pair
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.files import images
from convscope.engine.files.disk import prefix_errors_with_path

_TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)  # EXIF


def read_image_size(path: Path) -> Pair:
    """Return the (height, width) of an image file, after its EXIF orientation."""
    with images.open_image(path) as image:
        if image.format == "TIFF":
            image.load()  # applies the orientation
        if images.read_orientation(image, lambda note: None) in _TRANSPOSING_ORIENTATIONS:
            return image.width, image.height
        return image.height, image.width


def read_mask(path: Path) -> Array:
    """Return a mask file's (H, W) gray levels, palette indices or Pascal VOC classes."""
    from PIL import ImageOps

    with images.open_image(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        # An optimizer stores a black and white mask as a palette, in either order.
        palette_colors = set(map(bytes, np.reshape(image.getpalette() or [], (-1, 3)).tolist()))
        is_binary = palette_colors <= {b"\0\0\0", b"\1\1\1", b"\xff\xff\xff"}
        if image.mode == "1" or (image.mode == "P" and is_binary):
            return np.asarray(image.convert("L"))
        if len(image.getbands()) == 1:
            return np.asarray(image)
        rgba = np.asarray(image.convert("RGBA"))
    if (rgba[..., :3] == rgba[0, 0, :3]).all() and np.ptp(rgba[..., 3]):  # a matte
        return np.asarray(rgba[..., 3])
    rgb = rgba[..., :3] * (rgba[..., 3:] > 0)
    if (rgb == rgb[..., :1]).all() and not _is_voc_gray(rgb[..., 0]):
        return np.asarray(rgb[..., 0])
    with prefix_errors_with_path(path):
        return _decode_voc_colors(rgb)


def _is_voc_gray(gray: Array) -> bool:
    """Return whether `gray` has only Pascal VOC's background, and its one gray class."""
    return bool(gray.any() and np.isin(gray, (0, 128)).all())


def _decode_voc_colors(rgb: Array) -> Array:
    """Invert Pascal VOC's colormap, in which bit 3i + c of the class is bit 7 - i of channel c."""
    is_known = (rgb & 0b11111 == 0).all(axis=-1) & (rgb[..., 2] & 0b100000 == 0)
    if not is_known.all():
        message = _(
            "it is a color mask, and {color} is not a Pascal VOC color. Save the masks with one "
            "channel that holds each pixel's class index."
        )
        raise ConvscopeError(message.format(color=tuple(rgb[~is_known][0].tolist())))
    classes = np.zeros(rgb.shape[:2], np.uint8)
    for bit in range(8):
        level, channel = divmod(bit, 3)
        classes |= (rgb[..., channel] >> (7 - level) & 1) << bit
    return classes


def resize_mask(mask: Array, size: Pair, crop: float | None) -> Array:
    """Resize and crop an (H, W) integer mask as `read_image` does, but by nearest neighbor."""
    from PIL import Image

    band = Image.fromarray(mask.astype(np.int32))
    return np.asarray(images.resize_band(band, size, crop, Image.Resampling.NEAREST))
