"""Map names to the built-in datasets."""

import threading
from dataclasses import replace
from functools import cache, partial

import numpy as np

from convscope.engine.core.reporting import Notify, ReportProgress
from convscope.engine.data.raw_dataset import DataOptions, RawSplit, SplitType
from convscope.engine.layers import Layer
from convscope.engine.loading.datasets import (
    DatasetPreset,
    DatasetRegistry,
    build_default_layers,
    load_dataset,
    select_sample,
)
from convscope.engine.scene import Scene
from convscope.engine.training.dataset import Dataset, Samples
from convscope.presets.figures import generate_figures
from convscope.presets.registry import PRESETS_DIRECTORY, get_catalog

_PRELOAD_DELAY = 0.05  # seconds, in which the current frame is drawn
_FIGURE_CHUNK_COUNT = 20  # generating in chunks limits peak memory
_cache_lock = threading.RLock()


def open_dataset(
    source: str,
    notify: Notify = lambda note: None,
    progress: ReportProgress = lambda fraction: None,
    options: DataOptions | None = None,
) -> Dataset:
    """Return the dataset `source`: a built-in name, a file or a directory.

    `notify` receives notes on how it was read, and `progress` the fraction read so far.
    """
    return load_dataset(get_dataset_registry(), source, notify, progress, options or DataOptions())


def untrained(data: Dataset, layers: tuple[Layer, ...] | None = None, seed: int = 0) -> Scene:
    """Return a scene with random weights from `seed`, on the first validation image of `data`.

    `layers` defaults to a classifier for the dataset's image size and class count.
    """
    registry = get_dataset_registry()
    layers = layers or build_default_layers(registry, data)
    scene = Scene.build(layers, data.validation.get_image(0), seed=seed)
    return select_sample(registry, scene, data)


@cache
def get_dataset_registry() -> DatasetRegistry:
    """Return the built-in datasets by name. None is read until it is requested."""
    return {
        name: DatasetPreset(
            load=partial(load_preset_dataset, name),
            max_pixel_value=float(entry["white"]),
            network=entry["network"],
            recipe=entry["recipe"],
            load_masks=_generate_figure_masks if name == "figures" else None,
        )
        for name, entry in get_dataset_entries().items()
    }


def preload_dataset(name: object) -> None:
    """Start loading `name` on another thread, if it is a built-in dataset."""
    if preset := get_dataset_registry().get(str(name)):
        timer = threading.Timer(_PRELOAD_DELAY, preset.load)
        timer.daemon = True
        timer.start()


def get_dataset_entries() -> dict[str, dict[str, str]]:
    """Return the catalog entry of each built-in dataset, by name."""
    return get_catalog()["data"]


def load_preset_dataset(name: str) -> Dataset:
    """Return the built-in dataset `name`, which is read only once."""
    with _cache_lock:  # a run compares datasets by identity, so all threads must get one object
        return _read_preset(name)


@cache
def _read_preset(name: str) -> Dataset:
    entry = get_dataset_entries()[name]
    if "samples" in entry:
        return replace(
            load_preset_dataset(entry["of"]).limit_training_samples(int(entry["samples"])),
            name=name,
        )
    if name == "figures":
        chunks = [generate_figures(seed)[:2] for seed in range(_FIGURE_CHUNK_COUNT)]
        images, labels = map(np.concatenate, zip(*chunks, strict=True))
    else:
        with np.load(PRESETS_DIRECTORY / "data" / f"{entry.get('of', name)}.npz") as archive:
            images = archive["images"]
            labels = archive["labels"].astype(int)
    if padding := int(entry.get("padding", 0)):
        images = np.pad(images, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    samples = Samples(images, labels, float(entry["white"]))
    return Dataset.from_samples(name, entry["classes"].split(", "), samples)


def _generate_figure_masks() -> RawSplit:
    images, _labels, masks = generate_figures(seed=0)
    return RawSplit("figures", SplitType.VALIDATION, images, masks)
