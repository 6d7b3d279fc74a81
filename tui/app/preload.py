"""Loads what the first frame did not need while the app is idle, so that no key waits for it."""

import pkgutil
import sys
from collections.abc import Iterator
from importlib import import_module

from convscope.presets import course, get_catalog, load_preset_scene

# In dependency order, so that each import loads few other modules.
_PACKAGES = (
    *("engine.core", "engine.graph", "engine.analysis", "engine.training", "engine.files"),
    *("engine.data", "engine.interop.pytorch_code", "engine.diagnostics"),
    *("engine.course", "presets", "tui.rendering", "tui.dialogs", "tui.views.shared"),
    *("tui.views", "tui.course", "tui.export"),
)
_LIBRARY_MODULES = ("difflib", "zipfile", "numpy.random", "numpy.ma", "filelock", "PIL.Image")


def _iterate_module_names(package_name: str) -> Iterator[str]:
    yield package_name
    for module in pkgutil.iter_modules(import_module(package_name).__path__, f"{package_name}."):
        if module.ispkg:
            yield from _iterate_module_names(module.name)
        else:
            yield module.name


def preload_resources() -> Iterator[None]:
    """Import the modules, and parse the built-in lessons and scenes, yielding before each."""
    groups = [_iterate_module_names(f"convscope.{name}") for name in _PACKAGES]
    for names in (_LIBRARY_MODULES, *groups):
        for name in names:
            if name not in sys.modules:
                yield
                import_module(name)
    for lesson_id in course.get_lesson_paths():
        yield
        course.load_preset_lesson(lesson_id)
    for scene_name in get_catalog()["scenes"]:
        yield
        load_preset_scene(scene_name)
