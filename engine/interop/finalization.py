"""Converts the builder's layers to a scene: prunes dead layers, fuses pairs and assigns names."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from convscope.engine.core.arrays import Array, Shape, freeze_array
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.graph.naming import INPUT_NAME
from convscope.engine.graph.network import Network
from convscope.engine.graph.notation import format_network, parse_network
from convscope.engine.graph.ties import are_shapes_compatible, set_ties
from convscope.engine.graph.topology import find_ancestors
from convscope.engine.layers import ChannelScale, Conv, Layer, Merge, Pad, SampleNorm
from convscope.engine.ops.window import NO_PADDING
from convscope.engine.scene import Scene


class PartlyReadError(ConvscopeError):
    """Raised at an unsupported operation. `scene` holds the layers imported before it."""

    def __init__(self, message: str, scene: Scene, full_network: Network | None = None) -> None:
        super().__init__(message)
        self.scene = scene
        self.full_network = full_network  # set if the only problem is in the weights


class ModuleOverflowError(PartlyReadError):
    """The module overflows its own dtype. `scene` has all of its layers."""


@dataclass
class BuiltLayer:
    """A layer that the builder recorded, with its output shape and its module's name."""

    layer: Layer
    input_indices: tuple[int, ...]
    shape: Shape
    params: dict[str, Array]
    scope: str
    # By array name, the object that the reader passed. Layers with the identical one are tied.
    originals: dict[str, object] = field(default_factory=dict)


def _find_live_layers(built: Sequence[BuiltLayer], output_index: int) -> list[int]:
    return sorted(
        find_ancestors(tuple(built_layer.input_indices for built_layer in built), output_index)
        - {0}
    )


def _fuse_layers(first: BuiltLayer, second: BuiltLayer) -> BuiltLayer | None:
    """Return the single layer that an exporter split into `first` and `second`, or None."""
    a, b = first.layer, second.layer
    if isinstance(a, Pad) and isinstance(b, Conv) and b.pad == NO_PADDING:
        return replace(
            second, layer=replace(b, pad=a.sides, fill=a.fill), input_indices=first.input_indices
        )
    if (
        type(b) is ChannelScale
        and b.train == "weight"
        and isinstance(a, SampleNorm)
        and not first.params
    ):
        return replace(
            first,
            layer=a.with_settings(train="weight"),
            params={"weight": second.params["weight"]},
            originals=second.originals,
        )
    if type(b) is ChannelScale and b.train == "bias":
        params = first.params | {"bias": second.params["bias"]}
        with_bias = replace(first, params=params, originals=first.originals | second.originals)
        if a.settings.get("bias") is False:
            return replace(with_bias, layer=a.with_settings(bias=True))
        if (type(a) is ChannelScale or isinstance(a, SampleNorm)) and a.train == "weight":
            return replace(with_bias, layer=a.with_settings(train="all"))
    return None


def _find_owners(
    built: Sequence[BuiltLayer], live_indices: Sequence[int]
) -> dict[int, dict[str, int]]:
    """Return, for each of `live_indices`, the index of the owner of each tied array, by name."""
    owner_by_key: dict[tuple[str, int], int] = {}
    owners: dict[int, dict[str, int]] = {index: {} for index in live_indices}
    for index in live_indices:
        for name in filter(built[index].originals.__contains__, built[index].layer.array_names):
            owner = owner_by_key.setdefault((name, id(built[index].originals[name])), index)
            shapes = (built[layer_index].params[name].shape for layer_index in (owner, index))
            if owner != index and are_shapes_compatible(*shapes):
                owners[index][name] = owner
        if "var" in owners[index]:
            # A reused batch norm shares its batch count too, and any array that was not passed.
            owner = owners[index]["var"]
            for name in built[index].layer.array_names:
                is_passed = name in built[index].originals or name in built[owner].originals
                is_shared = name == "num_batches_tracked" or not is_passed
                if is_shared and name in built[owner].layer.array_names:
                    owners[index][name] = owners[owner].get(name, owner)
    return owners


def _assign_names(
    built: Sequence[BuiltLayer], live_indices: Sequence[int], owners: set[int]
) -> dict[int, str]:
    """Return unique names by layer index: the model's own, or generated if a later layer refers to
    an unnamed one.
    """
    scopes = {
        index: re.sub(r"[^\w.]", "_", built[index].scope.lower()).strip(".")[-80:]
        for index in live_indices
    }
    blocks = {
        scope[: dot.start()] for scope in scopes.values() for dot in re.finditer(r"\.", scope)
    }
    referenced = owners | {
        source
        for previous, index in zip([0, *live_indices], live_indices, strict=False)
        for operand_index, source in enumerate(built[index].input_indices)
        if operand_index or source != previous
    }
    names = {0: INPUT_NAME}
    use_counts = Counter([INPUT_NAME, "as", "from"])
    # weights are matched by layer name, so those layers are named first
    for index in sorted(live_indices, key=lambda index: not built[index].params):
        name = scopes[index]
        op_type = built[index].layer.keyword
        if (name in blocks and not built[index].params) or (not name and index in referenced):
            name = f"{name}.{op_type}".strip(".")
        stem = name
        while name and use_counts[name]:
            use_counts[stem] += 1
            name = f"{stem}_{use_counts[stem]}"
        names[index] = name
        use_counts[name] = 1
    return names


def build_imported_scene(
    built: Sequence[BuiltLayer], output_index: int, image: Array, error_message: str | None = None
) -> Scene:
    """Return a scene of the layers that `output_index` depends on, with a (C, H, W) `image` as
    input.

    If `error_message` is given, raises PartlyReadError with that scene instead.
    """
    built = list(built)
    live_indices = _find_live_layers(built, output_index)
    consumer_counts = Counter(
        source for index in live_indices for source in built[index].input_indices
    )
    for index in live_indices:
        for source in built[index].input_indices:
            if (
                source
                and consumer_counts[source] == 1
                and (fused := _fuse_layers(built[source], built[index]))
            ):
                built[index] = fused
                break
    live_indices = _find_live_layers(built, output_index)
    if not live_indices:
        raise ConvscopeError(error_message or _("it has no layers."))
    for previous, index in zip([0, *live_indices], live_indices, strict=False):
        if built[index].layer.keyword in ("add", "mul") and previous in built[index].input_indices:
            sources = sorted(built[index].input_indices, key=lambda source: source != previous)
            built[index] = replace(built[index], input_indices=tuple(sources))
    owners = _find_owners(built, live_indices)
    names = _assign_names(
        built, live_indices, {owner for tied in owners.values() for owner in tied.values()}
    )
    layers = []
    for previous, index in zip([0, *live_indices], live_indices, strict=False):
        layer = built[index].layer
        source, *others = built[index].input_indices
        if isinstance(layer, Merge):
            layer = replace(layer, others=tuple(names[other] for other in others))
        layer = set_ties(layer, {name: names[owner] for name, owner in owners[index].items()})
        layers.append(
            replace(layer, name=names[index], source="" if source == previous else names[source])
        )
    # Round-trip through the notation, whose parser validates every setting.
    network = Network(parse_network(format_network(layers)), image.shape)
    weights = {
        layer_index: {
            name: freeze_array(array)
            for name, array in built[index].params.items()
            if name not in owners[index]
        }
        for layer_index, index in enumerate(live_indices, 1)
    }
    scene = Scene.build(network.layers, image, weights)
    if error_message:
        raise PartlyReadError(error_message, scene)
    return scene
