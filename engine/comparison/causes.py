"""Decide which blocks differ, and why, from the models alone. No input is needed."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import dropwhile
from typing import NamedTuple

import numpy as np

from convscope.engine.comparison import weights
from convscope.engine.comparison.alignment import (
    IndexPair,
    align_models,
    have_same_preprocessing,
)
from convscope.engine.comparison.blocks import Block, Subgraph
from convscope.engine.comparison.model import IMAGE, Model, Steps
from convscope.engine.comparison.weights import Precision
from convscope.engine.core.addresses import format_address
from convscope.engine.core.arrays import as_3d, format_shape
from convscope.engine.core.errors import format_name_list
from convscope.engine.core.i18n import _
from convscope.engine.graph.naming import STATE_DICT_NAMES
from convscope.engine.layers import Add, Dense, Mul
from convscope.engine.layers.settings import SETTING_FORMATS, TORCH_SETTING_NAMES
from convscope.engine.scene import Scene

_PROBE_TOLERANCE_FACTOR = 5  # times the rounding error of one weight
_MAX_EXTENSION_COUNT = 8  # of one block
_MAX_FAILED_SEARCH_COUNT = 12  # after so many, the architectures are simply different


class CauseKind(StrEnum):
    PREPROCESSING = "preprocessing"
    STRUCTURE = "structure"
    SETTING = "setting"
    WEIGHTS = "weights"


class Cause(NamedTuple):
    kind: CauseKind
    description: str


@dataclass(frozen=True, eq=False)
class ComparedBlock:
    block: Block
    layer_index: int  # the layer of A that `causes` are attributed to
    causes: tuple[Cause, ...] = ()  # how the sides are written differently
    is_different: bool = False  # False if they compute the same function regardless

    @property
    def has_different_structure(self) -> bool:
        return self.is_different and any(cause.kind != CauseKind.WEIGHTS for cause in self.causes)


@dataclass
class ModelComparison:
    """Two models, cut into `blocks` in A's order."""

    a: Model
    b: Model
    precisions: tuple[Precision, Precision]
    blocks: list[ComparedBlock] = field(default_factory=list)

    @property
    def tolerance(self) -> float:
        """The rounding error allowed in one block's output, relative to its largest element."""
        return _PROBE_TOLERANCE_FACTOR * max(p.relative_error for p in self.precisions)

    @property
    def pairs(self) -> list[IndexPair]:
        return [compared.block.pair for compared in self.blocks]


def compare_models(scene_a: Scene, scene_b: Scene) -> Steps[ModelComparison]:
    """Align two scenes' networks, and compare their weights, settings and preprocessing."""
    models = Model(scene_a), Model(scene_b)
    precision_a = yield from weights.detect_precision(models[0])
    precision_b = yield from weights.detect_precision(models[1])
    comparison = ModelComparison(*models, (precision_a, precision_b))
    failed_search_count = 0
    for pair in (yield from align_models(*models)):
        yield None
        block = Block.from_pair(models, pair, comparison.pairs)
        compared = yield from _compare_block(comparison, block)
        comparison.blocks.append(compared)
        if compared.is_different and failed_search_count < _MAX_FAILED_SEARCH_COUNT:
            is_merged = yield from _merge_equivalent_blocks(comparison)
            failed_search_count += compared.has_different_structure and not is_merged
    return comparison


def _compare_block(comparison: ModelComparison, block: Block) -> Steps[ComparedBlock]:
    operations_a = block.a.operations
    operations_b = block.b.operations
    layer_index = operations_a[0] if operations_a else _find_first_affected_layer(block)
    is_reshaped = block.has_comparable_inputs and not block.has_comparable_outputs
    if 0 in operations_a or 0 in operations_b:
        if operations_a == operations_b == [0] and have_same_preprocessing(*_get_models(block)):
            return ComparedBlock(block, 0)
        layer_index = 0
        causes = [_describe_preprocessing(block)]
    elif block.has_same_operation:
        return (yield from _compare_layers(comparison, block))
    elif operations_a or operations_b or not _has_same_inputs(block) or is_reshaped:
        causes = [_describe_structure(block)]
    else:
        return ComparedBlock(block, layer_index)
    is_equivalent = yield from block.is_equivalent(comparison.tolerance)
    return ComparedBlock(block, layer_index, tuple(causes), not is_equivalent)


def _get_models(block: Block) -> tuple[Model, Model]:
    return block.a.model, block.b.model


def _find_first_affected_layer(block: Block) -> int:
    """For a block in which A has no operation, return the layer of A that reads its output."""
    consumers = block.a.model.network.readers(block.a.output)
    return consumers[0] if consumers and not block.a.nodes else block.a.output


def _get_operands(side: Subgraph) -> list[int]:
    """Return the inputs of the subgraph's first operation, in order and with repetitions."""
    operands = []
    for index in side.model.get_sources(side.operations[0]) if side.operations else side.inputs:
        while index not in side.inputs:
            index = side.model.get_sources(index)[0]
        operands.append(index)
    return operands


def _has_same_inputs(block: Block) -> bool:
    operands_a = _get_operands(block.a)
    operands_b = [block.counterparts[index] for index in _get_operands(block.b)]
    if block.a.operations and isinstance(block.a.model.get_layer(block.a.operations[0]), Add | Mul):
        return sorted(operands_a) == sorted(operands_b)
    return operands_a == operands_b


def _compare_layers(comparison: ModelComparison, block: Block) -> Steps[ComparedBlock]:
    """Compare a block for which `has_same_operation` holds."""
    a, b = _get_models(block)
    index_a = block.a.operations[0]
    index_b = block.b.operations[0]
    causes = _compare_settings(block)
    if not _has_same_inputs(block):
        names = [
            format_name_list([side.model.names[index] for index in _get_operands(side)], 6)
            for side in (block.a, block.b)
        ]
        message = _("{layer} reads {a} in A, and {b} in B.")
        description = message.format(layer=a.names[index_a], a=names[0], b=names[1])
        causes.append(Cause(CauseKind.STRUCTURE, description))
    shapes = a.network.get_input_shape(index_a), b.network.get_input_shape(index_b)
    is_reshaped = as_3d(shapes[0]) != as_3d(shapes[1]) and block.has_comparable_inputs
    if is_reshaped and not isinstance(a.get_layer(index_a), Dense):
        causes.append(
            _describe_shapes(_("The input of {layer}").format(layer=a.names[index_a]), *shapes)
        )
    is_different = bool(causes) and not (yield from block.is_equivalent(comparison.tolerance))
    if a.get_settings(index_a).get("flip") != b.get_settings(index_b).get("flip"):
        return ComparedBlock(block, index_a, tuple(causes), is_different)
    layer_index, weight_causes = yield from _compare_weights(comparison, block, bool(causes))
    all_causes = (*causes, *weight_causes)
    is_different = is_different or bool(weight_causes)
    return ComparedBlock(block, index_a if causes else layer_index, all_causes, is_different)


def _compare_settings(block: Block) -> list[Cause]:
    a, b = _get_models(block)
    index_a = block.a.operations[0]
    settings_b = b.get_settings(block.b.operations[0])
    causes = []
    for name, value in a.get_settings(index_a).items():
        if value != settings_b.get(name, value):
            texts = [SETTING_FORMATS[name].serialize(x) for x in (value, settings_b[name])]
            description = _("{layer} has {setting}={a} in A, and {b} in B.").format(
                layer=a.names[index_a], setting=_get_torch_name(name), a=texts[0], b=texts[1]
            )
            causes.append(Cause(CauseKind.SETTING, description))
    return causes


def _get_torch_name(setting: str) -> str:
    return TORCH_SETTING_NAMES.get(setting, setting)


def _compare_weights(
    comparison: ModelComparison, block: Block, has_other_cause: bool
) -> Steps[tuple[int, list[Cause]]]:
    """Return the layer of A that most likely differs, and a cause for each differing array."""
    a, b = _get_models(block)
    layer_index, *folded_indices = block.a.operations
    arrays_a = weights.fold_arrays(a, block.a.operations)
    arrays_b = weights.fold_arrays(b, block.b.operations)
    is_folded = len(block.a.operations) + len(block.b.operations) > 2
    precision = weights.select_precision(*comparison.precisions, is_folded)
    causes = {}
    for name, array in arrays_a.items():
        label = f"{a.names[layer_index]}.{STATE_DICT_NAMES.get(name, name)}"
        shapes = array.values.shape, arrays_b[name].values.shape
        if shapes[0] != shapes[1]:
            return layer_index, [] if has_other_cause else [_describe_shapes(label, *shapes)]
        if difference := (yield from weights.compare_arrays(array, arrays_b[name], precision)):
            causes[name] = _describe_array(label, difference)
    if not (causes and is_folded):
        return layer_index, list(causes.values())
    side, side_name = (block.a, "A") if folded_indices else (block.b, "B")
    note = _("These values are after folding {layers} of {model} into {layer}.").format(
        layers=", ".join(side.model.names[index] for index in side.operations[1:]),
        model=side_name,
        layer=side.model.names[side.operations[0]],
    )
    # A batch norm can only rescale whole filters, and it moves the bias when it does.
    if folded_indices and "bias" in causes:
        if "weight" not in causes:
            is_in_batch_norm = "bias" not in a.get_params(layer_index)
        else:
            pair = arrays_a["weight"], arrays_b["weight"]
            is_in_batch_norm = weights.is_rescaled_by_channel(*pair, precision)
        layer_index = folded_indices[0] if is_in_batch_norm else layer_index
    return layer_index, [*causes.values(), Cause(CauseKind.WEIGHTS, note)]


def _describe_array(label: str, difference: weights.ArrayDifference) -> Cause:
    error = abs(difference.value_a - difference.value_b)
    magnitude = max(abs(difference.value_a), abs(difference.value_b))
    digit_count = int(np.clip(np.log10(magnitude / error) + 3, 4, 9))
    description = _(
        "{array} differs in {count:,} of {total:,} elements, by up to {error:.3g}: "
        "{address} is {a} in A, and {b} in B."
    ).format(
        array=label,
        count=difference.differing_count,
        total=difference.element_count,
        error=error,
        address=format_address("", difference.element_index),
        a=f"{difference.value_a:.{digit_count}g}",
        b=f"{difference.value_b:.{digit_count}g}",
    )
    return Cause(CauseKind.WEIGHTS, description)


def _describe_shapes(label: str, shape_a: tuple[int, ...], shape_b: tuple[int, ...]) -> Cause:
    description = _("{tensor} is {a} in A, and {b} in B.").format(
        tensor=label, a=format_shape(shape_a), b=format_shape(shape_b)
    )
    return Cause(CauseKind.SETTING, description)


def _describe_structure(block: Block) -> Cause:
    def list_layers(side: Subgraph) -> str:
        layers = side.model.network.layers
        indices = [index for index in side.operations or side.nodes if index]
        return format_name_list(
            [f"{side.model.names[index]} ({layers[index - 1].operation})" for index in indices],
            max_count=3,
            max_length=80,
        )

    layers_a = list_layers(block.a)
    layers_b = list_layers(block.b)
    if block.a.operations and not block.b.operations:
        message = _("B has no counterpart of {a}.")
    elif block.b.operations and not block.a.operations:
        message = _("B has an extra {b}, after {previous}.")
    else:
        message = _("A has {a} where B has {b}.")
    description = message.format(
        a=layers_a or block.a.model.names[block.a.output],
        b=layers_b or block.b.model.names[block.b.output],
        previous=block.a.model.names[block.a.output],
    )
    return Cause(CauseKind.STRUCTURE, description)


def _describe_preprocessing(block: Block) -> Cause:
    def describe_side(side: Subgraph) -> str:
        """Describe the preprocessing, with any normalization inside the model folded into it."""
        model = side.model
        preprocessing = model.preprocessing
        channel_count = model.get_shape(0)[0]
        chain = [index for index in model.find_affine_chain(0) if index in side.nodes]
        if not chain:
            return preprocessing.describe(channel_count)
        gain, bias = weights.fold_affine_layers(model, np.zeros(channel_count), chain)
        if gain.all():
            std = np.array(preprocessing.std or 1) / preprocessing.reorder_channels(gain)
            mean = np.array(preprocessing.mean or 0) - preprocessing.reorder_channels(bias()) * std
            preprocessing = replace(preprocessing, mean=tuple(mean + 0.0), std=tuple(std))
        names = ", ".join(model.names[index] for index in chain)
        settings = preprocessing.describe(channel_count)
        return _("{settings} (including {layers})").format(settings=settings, layers=names)

    message = _("The preprocessing differs. A: {a}. B: {b}.")
    description = message.format(a=describe_side(block.a), b=describe_side(block.b))
    return Cause(CauseKind.PREPROCESSING, description)


def _merge_equivalent_blocks(comparison: ModelComparison) -> Steps[bool]:
    """Extend the last block back over earlier ones, and keep it if its sides are then equivalent.

    Differences can cancel: ReLU and max pooling in either order, a normalization that is folded
    into the next layer, or a repeated computation that an exporter does once.
    """
    *earlier_blocks, last = comparison.blocks
    earlier_pairs = comparison.pairs[:-1]
    block = last.block
    included: tuple[set[int], set[int]] = set(), set()
    for _attempt in range(_MAX_EXTENSION_COUNT):
        if not _extend_block(block, earlier_pairs, included):
            break
        block = Block.from_pair(_get_models(block), block.pair, earlier_pairs, included)
        inner_blocks = [
            compared for compared in earlier_blocks if _is_inside(compared.block, block)
        ]
        if set(block.a.inputs) != set(block.counterparts.values()):
            continue
        if not any(compared.has_different_structure for compared in (*inner_blocks, last)):
            continue
        # From the first inner difference on, the tensors do not correspond.
        removed = list(dropwhile(lambda compared: not compared.is_different, inner_blocks))
        kept = [compared for compared in earlier_blocks if compared not in removed]
        if _has_all_inputs(kept) and (yield from block.is_equivalent(comparison.tolerance)):
            comparison.blocks[:] = kept
            block = Block.from_pair(_get_models(block), block.pair, comparison.pairs, included)
            comparison.blocks.append(replace(last, block=block, is_different=False))
            return True
    return False


def _has_all_inputs(blocks: list[ComparedBlock]) -> bool:
    """Return whether each block reads only the image and the outputs of `blocks`."""
    outputs_a = {IMAGE, *(compared.block.a.output for compared in blocks)}
    outputs_b = {IMAGE, *(compared.block.b.output for compared in blocks)}
    return all(
        outputs_a >= {*compared.block.a.inputs, *compared.block.counterparts.values()}
        and outputs_b >= set(compared.block.b.inputs)
        for compared in blocks
    )


def _extend_block(
    block: Block, pairs: list[IndexPair], included: tuple[set[int], set[int]]
) -> bool:
    """Add to `included` the latest inputs of `block`. Return False if there are none."""
    for index_a, index_b in reversed(pairs):
        if index_a in block.a.inputs or index_b in block.b.inputs:
            included[0].update({index_a} & {*block.a.inputs})
            included[1].update({index_b} & {*block.b.inputs})
            return True
    return False


def _is_inside(inner: Block, outer: Block) -> bool:
    """Return whether the outputs of `inner` are those of `outer`, or only `outer` uses them."""
    return all(
        index == side.output or {index, *side.model.network.readers(index)} <= set(side.nodes)
        for index, side in zip(inner.pair, (outer.a, outer.b), strict=True)
    )
