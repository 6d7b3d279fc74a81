"""Load only a network, for callers that need shapes and counts but no weights."""

from dataclasses import replace

import numpy as np

from convscope.engine.core.arrays import Shape, as_3d, format_shape, is_likely_channels_last
from convscope.engine.core.errors import check_built_in
from convscope.engine.core.i18n import _
from convscope.engine.core.reporting import Notify
from convscope.engine.graph.network import Network
from convscope.engine.graph.notation import ParsedNetwork, parse_input_shape, read_network
from convscope.engine.interop.finalization import PartlyReadError
from convscope.engine.interop.named_weights import load_named_weights
from convscope.engine.interop.non_finite import NonFiniteWeightsError
from convscope.engine.layers import LAYER_TYPES
from convscope.engine.loading.inputs import make_size_request
from convscope.engine.loading.registry import Registry
from convscope.engine.loading.request import SceneRequest
from convscope.engine.loading.sources import ReadOptions, Source, detect_source
from convscope.engine.scene import Scene

DEFAULT_INPUT_SHAPE = (3, 224, 224)


def load_network(registry: Registry, request: SceneRequest, notify: Notify) -> Network:
    """Return the network of `request.source`: a preset, a file, notation or pasted code.

    Without `request.shape`, it has the source's own input shape, or else DEFAULT_INPUT_SHAPE.
    `request.weights` is only checked against it.
    """
    name = request.source
    input_shape = request.shape
    if input_shape and is_likely_channels_last(input_shape):
        message = _("{shape} is read as {channels} channels. Did you mean {transposed}?")
        transposed = format_shape((input_shape[2], *input_shape[:2]))
        notify(
            message.format(
                shape=format_shape(input_shape), channels=input_shape[0], transposed=transposed
            )
        )
    source = detect_source(registry, name)
    if source.has_weights:
        network = registry.find_network(name) or _read_source_network(source, request, notify)
        if not source.kind.is_module:
            network = Network(network.layers, input_shape or network.input_shape)
    else:
        input_shape = input_shape or parse_input_shape(name) or DEFAULT_INPUT_SHAPE
        network = Network(
            parse_network_text(registry, name, input_shape, notify).layers, input_shape
        )
    if request.weights and not source.kind.is_module:
        scene = Scene.build(network.layers, np.zeros(as_3d(network.input_shape)))
        try:
            load_named_weights(scene, request.weights, notify)
        except NonFiniteWeightsError as error:
            notify(str(error))
    return network


def parse_network_text(
    registry: Registry, text: str, input_shape: Shape, notify: Notify
) -> ParsedNetwork:
    """Parse notation or pasted code. A misspelled preset raises an error that suggests its name."""
    import difflib

    word = text.strip().lower()
    if word not in LAYER_TYPES and difflib.get_close_matches(word, registry.scenes, 1, 0.7):
        check_built_in(text, registry.scenes)
    return read_network(text, input_shape, notify)


def _read_source_network(source: Source, request: SceneRequest, notify: Notify) -> Network:
    input_shape = None if source.kind.is_module else request.shape  # a module is traced at it
    size = as_3d(input_shape)[1:] if input_shape else None
    options = ReadOptions.from_request(request, notify, make_size_request(source.registry, size))
    try:
        scene = source.read(replace(options, pretrained=False))
    except PartlyReadError as error:
        if isinstance(error, NonFiniteWeightsError) or request.partial:
            notify(str(error))
        if error.full_network and not request.partial:
            return error.full_network
        if not request.partial:
            raise
        scene = error.scene
    if input_shape and scene.preprocessing.size_locked:
        scene = scene.with_input(np.broadcast_to(0.0, as_3d(input_shape)))  # validates the size
    return scene.network
