"""Read the sources that are PyTorch modules: a Python file, and a timm model.

`sources.py` imports this module only after it has checked that the user typed the source's name.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from convscope.engine.core import limits
from convscope.engine.core.arrays import Array, ElementIndex, Shape, as_3d
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.preprocessing import CROP_MODES
from convscope.engine.data.image_files import find_common_image_size
from convscope.engine.files.disk import prefix_errors_with_path
from convscope.engine.graph.task_type import TaskType
from convscope.engine.interop import import_optional
from convscope.engine.interop.checkpoint import read_state_dict
from convscope.engine.interop.finalization import PartlyReadError
from convscope.engine.interop.input_shape import InferredShape, ShapeProbe, build_assumed_shape
from convscope.engine.interop.module_lookup import (
    ModuleExpression,
    build_module,
    is_convscope_export,
)
from convscope.engine.interop.module_weights import load_module_weights
from convscope.engine.interop.non_finite import NonFiniteWeightsError
from convscope.engine.interop.python_file import PythonFile, use_cpu_silently
from convscope.engine.interop.timm_model import create_timm_model, get_timm_labels
from convscope.engine.interop.torch_reader import from_torch
from convscope.engine.loading.default_scenes import choose_default_image, load_default_image
from convscope.engine.loading.inputs import load_input_into_scene
from convscope.engine.loading.registry import Registry
from convscope.engine.scene import Scene

if TYPE_CHECKING:
    from convscope.engine.loading.sources import ReadOptions

_IMAGENET_CLASS_COUNT = 1000
_MAX_UNRESIZED_SIZE = 224  # larger image files are usually resized or cropped for training


def read_python_module(
    registry: Registry, path: Path, expression_text: str, options: ReadOptions
) -> Scene:
    """Run the file at `path`, and trace the module that `expression_text` names."""
    expression = ModuleExpression.parse(expression_text)
    with prefix_errors_with_path(path):
        exported_shape = _read_exported_shape(path)
    file = PythonFile(path)
    state_dict = read_state_dict(options.weights) if options.weights else None
    notes: list[str] = []  # output is discarded while the user's code runs
    try:
        with file.use_environment():
            variables = file.run()
            module = build_module(file, variables, expression)
            modes = [(child, child.training) for child in module.modules()]
            module.eval()
            is_export = is_convscope_export(variables)
            if state_dict:
                load_module_weights(module, state_dict, notes.append)
            elif options.pretrained and not (is_export and expression.name in ("", "load_model")):
                note = _("No --weights, so the weights are those that {path} initializes.")
                notes.append(note.format(path=path))
            probe = ShapeProbe(module)
            shape, shape_note = _choose_shape(probe, options, exported_shape if is_export else None)
            notes += filter(None, [shape_note])
            error = probe.run(shape).error
            location = file.find_location(error) if error else str(path)
            tensor_shape = probe.get_tensor_shape(shape)
            for child, is_training in modes:  # `from_torch` records them for `check`
                child.training = is_training
            scene = _trace_module(registry, module, tensor_shape, options, location, lambda x: x)
            if shape_note and scene.task in (None, TaskType.SEGMENTATION):
                # Images keep their own size, because the module does not declare one.
                scene = replace(scene, fixed_size=False)
                if options.has_dataset:
                    notes.remove(shape_note)
            return scene
    finally:
        for note in notes:
            options.notify(note)


def _choose_shape(
    probe: ShapeProbe, options: ReadOptions, exported_shape: ElementIndex | None
) -> InferredShape:
    """Return --shape, or else the shape that the input, the file or the module calls for."""
    if options.shape:
        limits.check_input_shape(options.shape)
        return InferredShape(as_3d(options.shape))
    default_shape = probe.get_default_shape()
    request = options.size_request
    size = request.get_size(default_shape) if request else None
    if request and size and request.is_explicit:
        limits.check_input_shape((default_shape[0], *size))
        return InferredShape((default_shape[0], *size))
    if exported_shape and (size is None or probe.run((exported_shape[0], *size)).error):
        return InferredShape(exported_shape)
    if size is None and options.dataset_path:
        file_size = find_common_image_size(Path(options.dataset_path).expanduser())
        if file_size and max(file_size) <= _MAX_UNRESIZED_SIZE:
            shape = (default_shape[0], *file_size)
            if not probe.run(shape).error:
                return build_assumed_shape(shape)
    return probe.infer_shape(size)


def _read_exported_shape(path: Path) -> ElementIndex | None:
    """Return the input shape in the comment that `convscope export` writes beside `forward`."""
    match = re.search(rb"def forward\(self, x\): +# \(N, (\d+), (\d+), (\d+)\)", path.read_bytes())
    return as_3d(tuple(map(int, match.groups()))) if match else None


def _get_scene_shape(tensor_shape: Shape) -> ElementIndex:
    """Return (C, H, W) for a tensor of shape (C,), (C, L) or (C, H, W)."""
    return as_3d((tensor_shape[0], *(1, 1, *tensor_shape[1:])[-2:]))


def read_timm_model(registry: Registry, name: str, options: ReadOptions) -> Scene:
    """Trace the timm model `name`, with its evaluation transform and its class names."""
    import_optional("timm")
    state_dict = read_state_dict(options.weights) if options.weights else None
    module = create_timm_model(name, options.pretrained, state_dict, options.notify)
    config = import_optional("timm.data").resolve_model_data_config(module)
    shape = as_3d((ShapeProbe(module).get_default_shape()[0], *config["input_size"][1:]))
    if shape[0] > 4:  # the stem moves pixels into channels before its first convolution
        shape = as_3d(config["input_size"])
    request = options.size_request
    if request and request.is_explicit and (size := request.get_size(shape)):
        shape = (shape[0], *size)
    shape = as_3d(options.shape or shape)
    limits.check_input_shape(shape)
    statistics = {
        key: config[key] if len(config[key]) == shape[0] else np.mean(config[key])
        for key in ("mean", "std")
    }
    if config["crop_mode"] not in CROP_MODES:
        note = _("timm's crop_mode={mode} is not supported, so images are center-cropped.")
        options.notify(note.format(mode=config["crop_mode"]))
        config["crop_mode"] = "center"

    def apply_config(scene: Scene) -> Scene:
        scene = replace(scene, crop=min(config["crop_pct"], 1.0)).with_preprocessing(
            input_range=1,
            interpolation=config["interpolation"],
            crop_mode=config["crop_mode"],
            **statistics,
        )
        image_name = choose_default_image(shape[0])
        return load_input_into_scene(registry, scene, image_name, lambda note: None)

    with use_cpu_silently():
        scene = _trace_module(registry, module, shape, options, f"timm/{name}", apply_config)
    labels = get_timm_labels(module)
    if len(labels) == _IMAGENET_CLASS_COUNT:  # the same names as the presets have
        labels = registry.label_sets["imagenet"]()
    if not labels or len(labels) != len(scene.class_names):
        return scene
    return scene.with_task("classification").with_labels(labels)


def _trace_module(
    registry: Registry,
    module: Any,
    tensor_shape: Shape,
    options: ReadOptions,
    location: str,
    configure: Callable[[Scene], Scene],
) -> Scene:
    """Trace `module` on the default image, and pass the scene, even a partial one, to `configure`.

    An error's message starts with `location`.
    """
    image: Array = load_default_image(registry, _get_scene_shape(tensor_shape))
    try:
        scene = from_torch(module, image.reshape(tensor_shape), output=options.output)
    except NonFiniteWeightsError as error:
        error.scene = configure(error.scene.with_image(image))
        raise
    except PartlyReadError as error:
        reason = str(error).removesuffix(error.scene.network.format_table())
        error.args = (f"{location}: {' '.join(reason.split())}",)
        error.scene = configure(error.scene.with_image(image))
        raise
    except ConvscopeError:
        with prefix_errors_with_path(location):
            raise
    return configure(scene.with_image(image) if scene.preprocessing.input_range else scene)
