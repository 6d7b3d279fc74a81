"""The built-in data, and the public functions that load it by name."""

from pathlib import Path

from convscope.engine.core.arrays import Array
from convscope.engine.core.reporting import Notify
from convscope.engine.loading.sources import ReadOptions, detect_source
from convscope.engine.scene import Scene
from convscope.presets.registry import build_preset_network, get_catalog, get_registry

__all__ = [
    "build_preset_network",
    "get_catalog",
    "kernel",
    "load_preset_scene",
    "open_scene",
    "picture",
]


def open_scene(source: str | Path, notify: Notify = lambda note: None) -> Scene:
    """Return the scene of a preset's name, or of a scene file, image, grid or model file.

    A preset takes precedence over a file of the same name, unless `source` is a Path. `notify`
    receives a note for everything that was converted or skipped.
    """
    return detect_source(get_registry(), source).read(ReadOptions(notify))


def load_preset_scene(name: str) -> Scene:
    """Return the built-in scene `name`. A pretrained network's weights are downloaded once."""
    return get_registry().load_scene(name)


def picture(name: str) -> Array:
    """Return the built-in image `name`, of shape (C, H, W), from 0 to 1."""
    return get_registry().load_image(name)


def kernel(name: str) -> Array:
    """Return the built-in kernel `name`, of shape (H, W)."""
    return get_registry().load_kernel(name)
