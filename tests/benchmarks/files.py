"""Time each reader and writer on a typical input and on one about ten times larger.

Run it alone, from the project's root: python -m tests.benchmarks.files
"""

import os
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import save_file

from convscope import presets
from convscope.engine import Scene
from convscope.engine.array_edits import resize_by_area
from convscope.engine.data import read_dataset
from convscope.presets.registry import get_photo_path
from convscope.tui.export import SUFFIXES, ExportRequest, export_scene

RNG = np.random.default_rng(0)


def measure_seconds(function):
    return min(timeit.repeat(function, number=1, repeat=3))


def build_scene(is_large):
    size = 304 if is_large else 96
    return Scene.build(
        "conv 4 | relu | maxpool 2 | dense 10",
        resize_by_area(presets.picture("camera"), (1, size, size)),
    )


def prepare_export(suffix, is_large):
    sample_scene = build_scene(is_large)
    sample_scene = sample_scene.with_params(4, weight=sample_scene.params(4)["weight"])
    return partial(export_scene, ExportRequest(sample_scene, "scene"), Path(f"scene{suffix}"))


def prepare_read(name, is_large):
    """Write a sample file and return a function that reads it."""
    count = 10_000 if is_large else 1000
    path = Path(f"{is_large}-{name}")
    images = RNG.integers(0, 256, (count, 28, 28), np.uint8)
    labels = np.arange(count, dtype=np.uint8) % 10
    if name == "photo.jpg":
        with Image.open(get_photo_path("coffee")) as photo:
            photo.resize((8000, 6000) if is_large else (2530, 1897)).save(path, quality=92)
        decode_seconds = measure_seconds(lambda: Image.open(path).load())
        print(f"  (Pillow alone decodes it in {decode_seconds * 1000:.0f} ms)")
    elif name == "grid.csv":
        np.savetxt(path, build_scene(is_large).input[0], delimiter=",")
    elif name == "grid.npy":
        np.save(path, build_scene(is_large).input[0])
    elif name in ("scene.toml", "scene.onnx"):
        prepare_export(path.suffix, is_large)()
        path = Path(name)
    elif name == "kernels.safetensors":
        save_file({"w": RNG.random((count // 16, 3, 7, 7), np.float32)}, path)
    else:
        write_dataset(path, images, labels)
        return partial(read_dataset, path, print)
    return partial(presets.open_scene, path)


def write_dataset(path, images, labels):
    if path.suffix == ".npz":
        np.savez_compressed(path, images=images, labels=labels)
    elif path.suffix == ".csv":
        np.savetxt(path, np.c_[labels, images.reshape(len(images), -1)], "%d", ",")
    elif path.suffix == ".bin":
        np.c_[labels, RNG.integers(0, 256, (len(labels), 3072), np.uint8)].tofile(path)
    elif path.name.endswith("idx"):
        path.mkdir()
        for name, array in (("images-idx3", images), ("labels-idx1", labels)):
            sizes = b"".join(n.to_bytes(4) for n in array.shape)
            (path / name).write_bytes(bytes([0, 0, 8, array.ndim]) + sizes + array.tobytes())
    else:
        for number, (image, label) in enumerate(zip(images, labels, strict=True)):
            (path / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(path / str(label) / f"{number}.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        names = "photo.jpg grid.csv grid.npy scene.toml scene.onnx kernels.safetensors"
        names += " data.npz data.csv data.bin data-idx data-directories"
        cases = {f"read {name}": partial(prepare_read, name) for name in names.split()}
        cases |= {f"write {suffix}": partial(prepare_export, suffix) for suffix in SUFFIXES}
        for name, prepare in cases.items():
            typical, large = (measure_seconds(prepare(large)) * 1000 for large in (False, True))
            print(f"{name:<26}{typical:8.1f} ms {large:8.1f} ms", flush=True)
