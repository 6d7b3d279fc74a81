"""Imports an ONNX model as a scene."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from math import inf
from pathlib import Path
from typing import NamedTuple

import numpy as np

from convscope.engine.core import limits
from convscope.engine.core.arrays import Array, ElementIndex, are_arrays_equal, format_shape
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.preprocessing import Preprocessing
from convscope.engine.core.reporting import Notify
from convscope.engine.core.schema import (
    Schema,
    SchemaField,
    convert,
    unchecked,
)
from convscope.engine.core.training_source import TrainingSource
from convscope.engine.files.disk import prefix_errors_with_path
from convscope.engine.files.scene_file import validate_crop
from convscope.engine.interop.finalization import PartlyReadError, build_imported_scene
from convscope.engine.interop.input_range import expects_bytes
from convscope.engine.interop.non_finite import check_built_layers
from convscope.engine.interop.onnx_graph import OnnxGraph
from convscope.engine.interop.onnx_input import InputSpec, read_input_spec
from convscope.engine.interop.onnx_nodes import GraphConverter
from convscope.engine.interop.onnx_writer import build_onnx_model
from convscope.engine.interop.size_request import SizeRequest
from convscope.engine.scene import Scene

type ImageFactory = Callable[[ElementIndex], Array]


class _ImportResult(NamedTuple):
    """The outcome of converting a graph at one input size."""

    result: Scene | ConvscopeError
    activation_dtypes: set[str]

    @property
    def layer_count(self) -> float:
        """How many layers were converted before an error, or infinity if there was none."""
        if isinstance(self.result, PartlyReadError):
            return len(self.result.scene.layers)
        return inf if isinstance(self.result, Scene) else 0


def read_onnx(
    path: Path,
    make_image: ImageFactory,
    notify: Notify,
    size_request: SizeRequest | None = None,
    output: str | None = None,
) -> Scene:
    """Import a model. `make_image` returns a CxHxW image of a given shape, from 0 to 1.

    If the layers depend on the input size, they are computed for `size_request` where possible,
    and the scene has `preprocessing.size_locked`. `output` is an index, or a tensor's name.
    """
    make_image = cache(make_image)
    with prefix_errors_with_path(path):
        graph = OnnxGraph(path)
        graph.select_output(output)
        input_spec = read_input_spec(graph)
        limits.check_input_shape(input_spec.shape)
        graph.check_weight_size()
        is_whole_graph = graph.outputs == [value.name for value in graph.model.graph.output]
        scene = (
            _restore_exported_scene(graph, make_image(input_spec.shape)) if is_whole_graph else None
        )
        if scene is None:
            scene = _import_graph(graph, input_spec, make_image, notify, size_request)
        if input_spec.is_channels_last:
            note = _("The model is channels-last. It is shown channels-first, with input {shape}.")
            notify(note.format(shape=format_shape(scene.input.shape)))
        scene = replace(scene, fixed_size=input_spec.is_static)
        return _apply_metadata(scene, graph) if is_whole_graph else scene


_METADATA_SCHEMA = Schema(
    {
        "labels": SchemaField(unchecked, default=None),
        "trained_on": SchemaField(convert(TrainingSource.from_table), default=None),
        "crop": SchemaField(convert(validate_crop), default=None),
        "task": SchemaField(convert(str), default=None),
    }
)


def _apply_metadata(scene: Scene, graph: OnnxGraph) -> Scene:
    """Apply the model's `metadata_props`. Of another producer's, only `labels` is read."""
    keys = _METADATA_SCHEMA.fields if graph.is_convscope_export else ["labels"]
    values = _METADATA_SCHEMA.parse({key: graph.get_metadata(key) or None for key in keys})
    labels = values["labels"] if isinstance(values["labels"], list) else []
    scene = replace(
        scene,
        labels=tuple(map(str, labels)),
        trained_on=values["trained_on"],
        crop=values["crop"] or scene.crop,
    )
    return scene.with_task(values["task"]) if values["task"] else scene


def _import_graph(
    graph: OnnxGraph,
    input_spec: InputSpec,
    make_image: ImageFactory,
    notify: Notify,
    request: SizeRequest | None,
) -> Scene:
    """Convert at the default size, and again at the requested size if the layers may differ."""
    outcome = _convert_at_size(graph, input_spec, make_image)
    is_reusable = isinstance(outcome.result, Scene) and not outcome.result.preprocessing.size_locked
    can_resize = request and (request.is_explicit or not input_spec.is_static)
    if request and can_resize and not is_reusable and (size := request.get_size(input_spec.shape)):
        resized_spec = input_spec.with_size(size, override_declared=request.is_explicit)
        if resized_spec != input_spec:
            resized = _convert_at_size(graph, resized_spec, make_image)
            if request.is_explicit or resized.layer_count >= outcome.layer_count:
                outcome = resized
    if isinstance(outcome.result, ConvscopeError):
        raise outcome.result
    for dtype in sorted(outcome.activation_dtypes & {"float16", "bfloat16"}):
        note = _("The model computes in {dtype}. Here it runs in float64, without that rounding.")
        notify(note.format(dtype=dtype))
    return outcome.result


def _convert_at_size(
    graph: OnnxGraph, input_spec: InputSpec, make_image: ImageFactory
) -> _ImportResult:
    try:
        limits.check_input_shape(input_spec.shape)
        converter = GraphConverter(graph, input_spec)
    except ConvscopeError as error:
        return _ImportResult(error, set())
    with np.errstate(all="ignore"):  # weights that are not finite are reported below
        last_layer_index, error_message = converter.convert()
    image = make_image(input_spec.shape)

    def apply_input_spec(scene: Scene) -> Scene:
        scene = scene.with_preprocessing(size_locked=converter.state.is_size_locked)
        if input_spec.dtype == "uint8" or expects_bytes(scene):
            scene = scene.with_preprocessing(input_range=255).with_image(image)
        return replace(scene, fixed_size=input_spec.is_static)

    result: Scene | ConvscopeError
    try:
        built_layers = converter.state.builder.built_layers
        if last_layer_index:
            check_built_layers(built_layers, last_layer_index, image)
        result = apply_input_spec(
            build_imported_scene(built_layers, last_layer_index, image, error_message)
        )
    except PartlyReadError as error:
        error.scene = apply_input_spec(error.scene)
        result = error
    except ConvscopeError as error:
        result = error
    return _ImportResult(result, converter.activation_dtypes)


def _restore_exported_scene(graph: OnnxGraph, image: Array) -> Scene | None:
    """Return the scene in the graph's `doc_string`, if exporting it reproduces this graph."""
    graph_proto = graph.model.graph
    if not graph.is_convscope_export:
        return None
    with suppress(ValueError, KeyError, TypeError):
        scene = Scene.build(str(graph_proto.doc_string), image)
        preprocessing = Preprocessing.from_table(graph.get_metadata("preprocessing") or {})
        preprocessing.check_channel_count(len(scene.input))
        scene = replace(scene, preprocessing=preprocessing).with_image(image)
        for layer_index, (layer, shape) in enumerate(scene.network, 1):
            params = {
                name: graph.read_tensor(f"{name}_{layer_index}").reshape(array_shape)
                for name, array_shape in layer.get_array_shapes(shape).items()
            }
            if layer.settings.get("flip") and "weight" in params:
                params["weight"] = params["weight"][:, :, ::-1, ::-1]
            scene = scene.with_params(layer_index, **params)
        model, large_arrays = build_onnx_model(scene)
        if model.graph == graph_proto and all(
            are_arrays_equal(array, graph.read_initializer(name))
            for name, array in large_arrays.items()
        ):
            return scene
    return None
