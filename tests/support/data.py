"""A hundred MNIST digits, and writers for each dataset format."""

import struct
from pathlib import Path

import numpy as np
from PIL import Image

from convscope.presets import datasets

DIGIT_NAMES = "zero one two three four five six seven eight nine".split()


def load_digits():
    """Return shuffled images (100, 28, 28) and labels (100,), with ten per class."""
    samples = datasets.load_preset_dataset("mnist").validation
    indices = np.random.default_rng(0).permutation(np.arange(0, 1000, 10))
    return samples.images[indices, 0], samples.labels[indices]


def write_image_directories(
    root, names, part=slice(None), size=28, mode="L", images=None, labels=None
):
    names_by_label = dict(zip(labels or range(len(names)), names, strict=True))
    for index, (pixels, label) in enumerate(
        zip(*(array[part] for array in images or load_digits()), strict=True)
    ):
        if label in names_by_label:
            Path(root, names_by_label[label]).mkdir(parents=True, exist_ok=True)
            image = Image.fromarray(pixels).resize((size, size)).convert(mode)
            image.save(Path(root, names_by_label[label], f"{index}.png"))
    return root


def write_idx(stem, images, labels):
    Path(stem).parent.mkdir(parents=True, exist_ok=True)
    header = struct.pack(">4I", 2051, *images.shape)
    Path(f"{stem}-images-idx3-ubyte").write_bytes(header + images.tobytes())
    header = struct.pack(">2I", 2049, len(labels))
    Path(f"{stem}-labels-idx1-ubyte").write_bytes(header + np.uint8(labels).tobytes())


def write_table(rows):
    Path("set.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return "set.csv"
