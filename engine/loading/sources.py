"""The kinds of source that open as a scene. A new kind is one more entry in SOURCE_KINDS."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from convscope.engine.core.arrays import Shape
from convscope.engine.core.errors import ConvscopeError, quote_text
from convscope.engine.core.i18n import _
from convscope.engine.core.reporting import Notify
from convscope.engine.files.foreign_formats import FOREIGN_SUFFIXES
from convscope.engine.files.inputs import read_input
from convscope.engine.files.paths import expand_path, require_existing_path
from convscope.engine.files.scene_file import read_scene
from convscope.engine.graph.notation import is_code
from convscope.engine.interop.kernel_file import KernelFile
from convscope.engine.interop.outputs import select_output_name
from convscope.engine.interop.size_request import SizeRequest
from convscope.engine.loading.default_scenes import (
    build_default_scene,
    build_kernel_scene,
    load_default_image,
)
from convscope.engine.loading.registry import Registry
from convscope.engine.loading.request import SceneRequest
from convscope.engine.scene import Scene

_PYTHON_SOURCE_PATTERN = re.compile(
    r"(?P<path>[^\n]+?\.py)(:(?P<expression>[^/\\].*)?)?", re.IGNORECASE
)
_TIMM_SOURCE_PATTERN = re.compile(r"timm/[\w.-]+")

type SourceName = str | Path  # a Path never names a preset
type SourceMatcher = Callable[[Registry, SourceName], bool]


@dataclass(frozen=True)
class ReadOptions:
    """The options that a reader needs. The loader applies all the others to its result."""

    notify: Notify = lambda note: None
    size_request: SizeRequest | None = None
    pretrained: bool = True  # download a preset's or a timm model's published weights
    weights: str | None = None  # a checkpoint, for a source that is a PyTorch module
    shape: Shape | None = None  # the input shape, for the same
    output: str | None = None  # the index or name of one of several outputs
    has_dataset: bool = False  # a dataset will replace the input
    dataset_path: str | None = None
    is_trusted: bool = False  # see `SceneRequest.is_trusted`

    @classmethod
    def from_request(
        cls, request: SceneRequest, notify: Notify, size_request: SizeRequest
    ) -> ReadOptions:
        return cls(
            notify,
            size_request,
            pretrained=not request.weights,
            weights=request.weights,
            shape=request.shape,
            output=request.output,
            has_dataset=request.has_dataset,
            dataset_path=request.dataset_path,
            is_trusted=request.is_trusted,
        )


@dataclass(frozen=True)
class SourceKind:
    matches: SourceMatcher
    read: Callable[[Source, ReadOptions], Scene]
    has_weights: bool = True  # False for a source that is only an input
    is_model_file: bool = False  # it has kernels by name, and no input of its own
    is_imported: bool = False  # its preprocessing and task may have to be assumed
    # It is traced from a PyTorch module. That runs code, so only a trusted request may read it.
    is_module: bool = False


@dataclass(frozen=True)
class Source:
    name: SourceName
    kind: SourceKind
    registry: Registry

    @property
    def has_weights(self) -> bool:
        """Whether this is a network with weights, and not an input, notation or pasted code."""
        return self.kind.is_module or (self.kind.has_weights and not is_code(str(self.name)))

    def require_path(self) -> Path:
        """Return the path of the source's file. Raises ConvscopeError if it does not exist."""
        return require_existing_path(self.name, self.registry.source_names)

    def read(self, options: ReadOptions) -> Scene:
        """Return the source as a scene. Raises ConvscopeError if it is missing or invalid."""
        if self.kind.is_module and not options.is_trusted:
            message = _(
                "{name} runs Python code, so it opens only if you type its name: on the command "
                "line, or in the app after o."
            )
            raise ConvscopeError(message.format(name=quote_text(self.name)))
        if options.output is not None and not self.kind.is_imported:
            select_output_name(["0"], options.output)
        return self.kind.read(self, options)


def detect_source(registry: Registry, name: SourceName) -> Source:
    """Return `name` with the first of SOURCE_KINDS that matches it. No file is read."""
    kind = next(kind for kind in SOURCE_KINDS if kind.matches(registry, name))
    return Source(name, kind, registry)


def _match_suffix(*suffixes: str) -> SourceMatcher:
    return lambda registry, name: expand_path(name).suffix.lower() in suffixes


def _read_scene_preset(source: Source, options: ReadOptions) -> Scene:
    return source.registry.load_scene(str(source.name), options.pretrained)


def _read_image_preset(source: Source, options: ReadOptions) -> Scene:
    name = str(source.name)
    scene = build_default_scene(source.registry, source.registry.load_image(name))
    return replace(scene, image_name=name)


def _read_scene_file(source: Source, options: ReadOptions) -> Scene:
    return read_scene(source.require_path(), source.registry.load_image)


def _read_onnx_file(source: Source, options: ReadOptions) -> Scene:
    from convscope.engine.interop.onnx_reader import read_onnx

    make_image = partial(load_default_image, source.registry)
    return read_onnx(
        source.require_path(), make_image, options.notify, options.size_request, options.output
    )


def _read_safetensors_file(source: Source, options: ReadOptions) -> Scene:
    kernel_file = KernelFile(source.require_path(), options.notify)
    weight = kernel_file.read_kernels(kernel_file.first_layer_name)
    return build_kernel_scene(source.registry, weight, None, options.notify)


def _read_python_file(source: Source, options: ReadOptions) -> Scene:
    from convscope.engine.loading.modules import read_python_module

    match = _PYTHON_SOURCE_PATTERN.fullmatch(str(source.name))
    assert match is not None
    path = require_existing_path(match["path"])
    return read_python_module(source.registry, path, match["expression"] or "", options)


def _read_timm_model(source: Source, options: ReadOptions) -> Scene:
    from convscope.engine.loading.modules import read_timm_model

    return read_timm_model(source.registry, str(source.name).removeprefix("timm/"), options)


def _match_timm_name(registry: Registry, name: SourceName) -> bool:
    """A file in a directory named timm takes precedence."""
    is_name = isinstance(name, str) and _TIMM_SOURCE_PATTERN.fullmatch(name) is not None
    return is_name and not os.access(name, os.F_OK)


def _read_input_file(source: Source, options: ReadOptions) -> Scene:
    return build_default_scene(source.registry, read_input(source.require_path(), options.notify))


SCENE_PRESET = SourceKind(lambda registry, name: name in registry.scenes, _read_scene_preset)

SOURCE_KINDS = (
    SCENE_PRESET,
    SourceKind(
        lambda registry, name: name in registry.images, _read_image_preset, has_weights=False
    ),
    SourceKind(
        lambda registry, name: _PYTHON_SOURCE_PATTERN.fullmatch(str(name)) is not None,
        _read_python_file,
        is_imported=True,
        is_module=True,
    ),
    SourceKind(_match_suffix(".toml"), _read_scene_file),
    SourceKind(_match_suffix(".onnx"), _read_onnx_file, is_model_file=True, is_imported=True),
    SourceKind(_match_suffix(".safetensors"), _read_safetensors_file, is_model_file=True),
    SourceKind(_match_timm_name, _read_timm_model, is_imported=True, is_module=True),
    # `read_input` rejects these, and names the conversion that works.
    SourceKind(_match_suffix(*FOREIGN_SUFFIXES), _read_input_file),
    SourceKind(lambda registry, name: True, _read_input_file, has_weights=False),
)
