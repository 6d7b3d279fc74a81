"""Builds a scene's layers from another framework's model, one operation at a time.

An unsupported operation raises ConvscopeError, whose message continues a sentence that starts with
the operation's name. Layers that are passed the identical array object share that parameter.
"""

from collections.abc import Sequence
from math import inf, isnan, prod
from typing import Literal

import numpy as np

from convscope.engine.core import limits
from convscope.engine.core.arrays import Array, ElementIndex, Shape, as_3d, format_shape
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.interop.decompositions import find_equivalent_layer
from convscope.engine.interop.finalization import BuiltLayer
from convscope.engine.interop.tensor_view import (
    TensorView,
    can_broadcast,
    concatenate_views,
    make_flat_indices,
)
from convscope.engine.interop.view_layout import (
    create_select,
    factorize_indices,
    find_layout_layers,
    find_whole_channels,
)
from convscope.engine.layers import (
    LAYER_TYPES,
    Add,
    ChannelScale,
    Clip,
    Concat,
    Conv,
    Dense,
    Dropout2d,
    Flatten,
    GlobalAvgPool,
    GlobalMaxPool,
    Layer,
    MaxPool,
    Mul,
    Pad,
    Pow,
    Reshape,
    Select,
    Upsample,
)
from convscope.engine.layers.functions import ElementwiseFunction
from convscope.engine.ops.window import NO_PADDING

Operand = TensorView | Array
_FLOAT32_MAX = float(np.finfo(np.float32).max)  # exporters write it for a missing bound


class ModelBuilder:
    """Accumulates layers. Each operation takes `TensorView`s and returns a view of its result."""

    def __init__(self, input_shape: Shape, ties_uniform_arrays: bool = True) -> None:
        """Start with an input of `input_shape`, (C, H, W).

        ONNX exporters deduplicate equal arrays, such as the all-ones weights of new batch norms.
        Those are not shared parameters, so the ONNX reader passes `ties_uniform_arrays=False`.
        """
        self._ties_uniform_arrays = ties_uniform_arrays
        # index 0 is the input
        self.built_layers = [BuiltLayer(Flatten(), (), input_shape, {}, "")]
        self.scope = ""  # the source model's name for the current module
        self.is_size_locked = False  # whether a layer's settings were computed from the input size
        self._infinite_pads: set[int] = set()  # the Pad layers that stand for padding with -inf
        # Both are keyed by id(array), and hold the array so that its id is not reused.
        self._parameters: dict[int, Array] = {}
        self._column_orders: dict[int, tuple[Array, Array, Array]] = {}

    def mark_parameter(self, array: Array) -> None:
        """Record that `array` is trainable. Once any is marked, unmarked operands are constants."""
        self._parameters[id(array)] = array

    def get_source_shape(self, view: TensorView) -> Shape:
        """Return the (C, H, W) or (C,) shape of the output that `view` indexes."""
        return self.built_layers[view.layer_index].shape

    def _append_layer(self, layer: Layer, *sources: int, **arrays: Array | None) -> int:
        if len(self.built_layers) > 2 * limits.MAX_LAYERS:  # some layers are fused later
            message = _("exceeds the limit of {count} layers.")
            raise ConvscopeError(message.format(count=limits.MAX_LAYERS))
        self._refuse_infinite_padding(sources)
        shapes = [self.built_layers[source].shape for source in sources]
        output_shape = layer.infer_output_shape(shapes)
        params = {name: array for name, array in arrays.items() if array is not None}
        originals: dict[str, object] = {
            name: array if self._ties_uniform_arrays or np.ptp(array) else object()
            for name, array in params.items()
        }
        if "k" in layer.settings and "weight" in params and params["weight"].ndim < 4:
            weight = params["weight"]  # of a linear layer or a 1-D convolution
            params["weight"] = weight.reshape(*weight.shape[:2], 1, -1)
        self.built_layers.append(
            BuiltLayer(layer, sources, output_shape, params, self.scope, originals)
        )
        return len(self.built_layers) - 1

    def _append_unnamed_layer(self, layer: Layer, source: int, **arrays: Array) -> int:
        """Append a layer that the source model does not have, and so does not name."""
        layer_index = self._append_layer(layer, source, **arrays)
        self.built_layers[layer_index].scope = ""
        return layer_index

    def _refuse_infinite_padding(self, layer_indices: Sequence[int]) -> None:
        if self._infinite_pads.intersection(layer_indices):
            message = _("reads padding of -inf, which only max pooling without padding supports.")
            raise ConvscopeError(message)

    # Materializing views

    def _apply_pending_affine(self, view: TensorView) -> TensorView:
        """Append a layer for the view's pending scale and shift, if any. Mutates the view."""
        if view.pending_affine:
            shape = self.get_source_shape(view)
            layer_index = view.layer_index
            arrays = _get_per_channel_affine(view, shape)
            if arrays is None:  # constants differ within a channel, so flatten first
                arrays = _get_per_channel_affine(view, (prod(shape),))
                layer_index = self._append_unnamed_layer(Flatten(), layer_index)
            if arrays is None:  # copies of one element have different constants, so copy first
                copies = TensorView(view.layer_index, view.shape, view.explicit_indices)
                axis = self.get_channel_axis(copies)
                copies = self._view_layer_output(
                    self.materialize(copies.move_axis(axis, 1)), view.rank
                )
                view.layer_index = copies.layer_index
                view.explicit_indices = copies.move_axis(1, axis).explicit_indices
                return self._apply_pending_affine(view)
            constants = ChannelScale(train="none")
            view.layer_index = self._append_unnamed_layer(
                constants, layer_index, weight=arrays[0], bias=arrays[1]
            )
            view.pending_affine = None
        return view

    def materialize(self, view: TensorView) -> int:
        """Return the index of a layer whose output equals `view`, with axis 1 as channels."""
        shape = self.get_source_shape(self._apply_pending_affine(view))
        _batch, channels, *spatial_sizes = view.shape
        if len(spatial_sizes) > 2:
            message = _("reads a tensor of shape {shape}, but a layer takes at most 4 axes.")
            raise ConvscopeError(message.format(shape=view.shape))
        expected = (channels, *[1] * (2 - len(spatial_sizes)), *spatial_sizes)
        if view.is_contiguous(shape):
            if expected == as_3d(shape) and (spatial_sizes or len(shape) == 1):
                return view.layer_index
            layer = Reshape((expected[0], expected[1], expected[2])) if spatial_sizes else Flatten()
            self.is_size_locked |= bool(spatial_sizes) and prod(shape[1:]) > 1
            layer_index = self._append_unnamed_layer(layer, view.layer_index)
        else:
            layer_index = self._rearrange_output(view, as_3d(expected))
        view.layer_index = layer_index
        view.explicit_indices = None
        return layer_index

    def _rearrange_output(self, view: TensorView, expected: ElementIndex) -> int:
        """Return the index of a layer that outputs the elements of `view` in shape `expected`."""
        shape = as_3d(self.get_source_shape(view))
        layer_index = view.layer_index
        if view.rank == 2 and shape[1:] != (1, 1):
            return self._gather_vector(layer_index, view.flat_indices.ravel())
        layers = find_layout_layers(view.flat_indices.reshape(expected), shape)
        if layers is None and shape[1:] == (1, 1):
            layers = [create_select(view.flat_indices.ravel()), Reshape(expected)]
        if layers is None:
            message = _(
                "reads a tensor of shape {shape} that was permuted along the height or width of "
                "{source}. Only reshapes, slices, pixel shuffles and channel indexing are "
                "supported."
            )
            raise ConvscopeError(message.format(shape=view.shape, source=format_shape(shape)))
        for layer in layers:
            self.is_size_locked |= not isinstance(layer, Select)
            layer_index = self._append_unnamed_layer(layer, layer_index)
        return layer_index

    def _append_select(self, source: int, indices: Array) -> int:
        return self._append_unnamed_layer(create_select(indices), source)

    def _gather_vector(self, source: int, element_indices: Array) -> int:
        """Return the index of a layer whose output is these elements of `source`, as a vector."""
        shape = self.built_layers[source].shape
        channel_indices = find_whole_channels(element_indices, shape)
        if channel_indices is None:
            # The indices hold only for this height and width, which the reshape enforces.
            source = self._append_unnamed_layer(Reshape(as_3d(shape)), source)
            return self._append_select(
                self._append_unnamed_layer(Flatten(), source), element_indices
            )
        if not np.array_equal(channel_indices, np.arange(shape[0])):
            source = self._append_select(source, channel_indices)
        return self._append_unnamed_layer(Flatten(), source) if len(shape) == 3 else source

    def _view_layer_output(self, layer_index: int, rank: int) -> TensorView:
        channels, *spatial_sizes = as_3d(self.built_layers[layer_index].shape)
        return TensorView.from_layer(layer_index, (channels, *spatial_sizes[4 - rank :]))

    def get_channel_axis(self, view: TensorView) -> int:
        """Return the last axis if `view` is channels-last, otherwise 1."""
        shape = as_3d(self.get_source_shape(view))

        def is_channels_first(candidate: TensorView) -> bool:
            indices = candidate.flat_indices.reshape(candidate.shape[1], -1, candidate.shape[-1])
            return factorize_indices(indices, shape) is not None

        if view.rank not in (3, 4) or (view.shape[1:] == shape and view.explicit_indices is None):
            return 1
        if (view.rank == 3 and shape[1:] == (1, 1)) or is_channels_first(view):
            return 1
        moved = view.move_axis(-1, 1)
        is_token_sequence = moved.shape[1:] == (shape[0], prod(shape[1:])) and moved.is_contiguous(
            shape
        )
        return view.rank - 1 if is_token_sequence or is_channels_first(moved) else 1

    def materialize_output(self, view: TensorView) -> int:
        """Return the index of the layer that outputs `view`, converted to channels-first."""
        is_vector = as_3d(self.get_source_shape(view)) == (view.size, 1, 1)
        is_reconstruction = view.size == prod(self.built_layers[0].shape)
        if view.shape == (1, 1, view.size) and is_vector and not is_reconstruction:
            view = view.reshape((1, -1))  # the logits of a single time step are not a signal
        layer_index = self.materialize(view.move_axis(self.get_channel_axis(view), 1))
        self._refuse_infinite_padding([layer_index])
        return layer_index

    # Operations

    def apply_layer(self, layer: Layer, view: TensorView, **arrays: Array | None) -> TensorView:
        """Apply a channels-first layer with parameters `arrays`. (C, L) is treated as (C, 1, L)."""
        weight = arrays.get("weight")
        if weight is not None and layer.settings.get("channelwise", True):
            in_channels = (
                weight.shape[1] * layer.settings["groups"] if type(layer) is Conv else len(weight)
            )
            if in_channels != view.shape[1]:
                message = _(
                    "has in_channels={declared}, but its input is {shape}. Use in_channels={count}."
                )
                shape = format_shape(view.shape[1:])
                raise ConvscopeError(
                    message.format(declared=in_channels, shape=shape, count=view.shape[1])
                )
        source = self.materialize(view)
        if source in self._infinite_pads and isinstance(layer, MaxPool) and layer.pad == NO_PADDING:
            pad = self.built_layers[source]
            fused = layer.with_settings(pad=pad.layer.settings["sides"])
            unpadded_shape = self.built_layers[pad.input_indices[0]].shape
            self.is_size_locked |= layer.ceil  # the two may then differ in their last window
            if fused.get_output_shape(unpadded_shape) == layer.get_output_shape(pad.shape):
                layer = fused
                source = pad.input_indices[0]
        return self._view_layer_output(self._append_layer(layer, source, **arrays), view.rank)

    def pad_for_max_pool(self, layer: Pad, view: TensorView) -> TensorView:
        """Pad with -inf. No layer outputs that, so it must become a max pooling's own padding."""
        padded = self.apply_layer(layer, view)
        self._infinite_pads.add(padded.layer_index)
        return padded

    def apply_along_axis(
        self, layer: Layer, view: TensorView, axis: int, **arrays: Array | None
    ) -> TensorView:
        """Apply `layer` with `axis` as its channels. Above rank 4, it must act on each position."""
        moved = view.move_axis(axis, 1)
        if view.rank <= 4:
            return self.apply_layer(layer, moved, **arrays).move_axis(1, axis)
        result = self.apply_layer(
            layer, moved.reshape((*moved.shape[:2], -1, moved.shape[-1])), **arrays
        )
        return result.reshape((1, -1, *moved.shape[2:])).move_axis(1, axis)

    def apply_on_channel_axis(
        self, layer: Layer, view: TensorView, axis: int | None = None
    ) -> TensorView:
        """Apply `layer` along the channel axis. `axis`, if given, must be that axis."""
        channel_axis = self.get_channel_axis(view)
        if axis is not None and normalize_axis(axis, view) != channel_axis:
            raise _make_axis_error(axis, view, channel_axis)
        return self.apply_along_axis(layer, view, channel_axis)

    def apply_elementwise(self, layer: Layer | str, view: TensorView) -> TensorView:
        """Apply an elementwise layer, given as a layer or by its notation name."""
        layer = LAYER_TYPES[layer]() if isinstance(layer, str) else layer
        if isinstance(layer, Dropout2d):  # its mask depends on which axis has the channels
            return self.apply_layer(layer, view)
        if isinstance(layer, ElementwiseFunction) and view.explicit_indices is not None:
            element_count = prod(self.get_source_shape(view))
            if not np.bincount(view.explicit_indices.ravel(), minlength=element_count).all():
                # It may be undefined for the elements that the view leaves out.
                return self.apply_on_channel_axis(layer, view)
        if view.rank == 2 and self._apply_pending_affine(view).is_contiguous(
            self.get_source_shape(view)
        ):
            self.materialize(view)
        return TensorView(
            self._append_layer(layer, self._apply_pending_affine(view).layer_index),
            view.shape,
            view.explicit_indices,
        )

    def expand(self, view: TensorView, shape: Shape) -> TensorView:
        """Broadcast to `shape`: from 1x1 to a height and width, or from one channel to many."""
        shape = tuple(shape)
        expanded = tuple(map(max, view.shape[1:], shape[1:]))
        if len(shape) != view.rank or not all(
            can_broadcast(sizes[1:], expanded) for sizes in (view.shape, shape)
        ):
            message = _("has shape={sizes}, which does not fit a tensor of shape {shape}.")
            raise ConvscopeError(message.format(sizes=shape, shape=view.shape))
        shape = expanded
        if view.shape[2:] == (1, 1) != shape[1:] and self.get_channel_axis(view) == 1:
            view = self.apply_layer(Upsample(to_pair(shape[1:])), view)
        make_flat_indices(prod(shape))  # for its limit
        return view.rearrange(lambda indices: np.broadcast_to(indices, (1, *shape)))

    def clip(self, view: TensorView, low: float | None, high: float | None) -> TensorView:
        """Limit each element to the range from `low` to `high`. None means no bound."""
        lower = _parse_bound("min", low, -inf)
        upper = _parse_bound("max", high, inf)
        if lower == 0 and upper in (None, 6):
            return self.apply_elementwise("relu" if upper is None else "relu6", view)
        if lower is None and upper is None:
            return view
        return self.apply_elementwise(Clip(lower, upper), view)

    def apply_linear(self, view: TensorView, weight: Array, bias: Array | None) -> TensorView:
        """Apply an (out, in) `weight` along the last axis. On channels-last input it is a 1x1
        convolution.
        """
        if weight.ndim != 2:
            message = _("has a weight of shape {shape}, but it must have 2 axes.")
            raise ConvscopeError(message.format(shape=weight.shape))
        if weight.shape[1] != view.shape[-1]:
            message = _(
                "has in_features={declared}, but gets {count} features, from {shape}. {advice}"
            )
            hint = _("Use in_features={count}.")
            if view.shape[-1] != view.size:
                hint = _("Flatten first, and use in_features={count}.")
            message_arguments = {
                "shape": format_shape(self.get_source_shape(view)),
                "count": view.shape[-1],
            }
            hint = hint.format(count=view.size)
            raise ConvscopeError(
                message.format(declared=weight.shape[1], advice=hint, **message_arguments)
            )
        if view.shape[-1] != view.size:
            layer: Layer = Conv(len(weight), (1, 1), bias=bias is not None)
            result = self.apply_layer(layer, view.move_axis(-1, 1), weight=weight, bias=bias)
            return result.move_axis(1, -1)
        self._apply_pending_affine(view)
        if (
            view.is_contiguous(self.get_source_shape(view))
            and id(weight) not in self._column_orders
        ):
            self._column_orders[id(weight)] = weight, make_flat_indices(view.size), weight
        elif id(weight) not in self._column_orders:
            # Permuting the columns saves a layer that would permute the input.
            column_order = np.argsort(view.flat_indices.ravel(), kind="stable")
            self._column_orders[id(weight)] = weight, column_order, weight[:, column_order]
        _original, column_order, weight = self._column_orders[id(weight)]
        source = self._gather_vector(view.layer_index, view.flat_indices.ravel()[column_order])
        layer_index = self._append_layer(
            Dense(len(weight), bias is not None), source, weight=weight, bias=bias
        )
        return TensorView.from_layer(layer_index, (*view.shape[1:-1], len(weight)))

    def reduce_spatial(
        self,
        reduction: Literal["mean", "max"],
        view: TensorView,
        axes: Sequence[int],
        keep_dims: bool,
    ) -> TensorView:
        """Global pooling. `axes` must be all the axes but the batch's and the channels'."""
        reduced_axes = {normalize_axis(axis, view) for axis in axes}
        kept_axes = sorted(set(range(view.rank)) - reduced_axes)
        if kept_axes not in ([0, 1], [0, view.rank - 1]):
            message = _(
                "has axes={axes} on a tensor of shape {shape}. Only a reduction over all the "
                "spatial axes, and no others, is supported."
            )
            raise ConvscopeError(message.format(axes=list(axes), shape=view.shape))
        layer = GlobalAvgPool() if reduction == "mean" else GlobalMaxPool()
        pooled = self.apply_layer(layer, view.move_axis(kept_axes[1], 1))
        return pooled.move_axis(1, kept_axes[1]) if keep_dims else pooled.reshape((1, -1))

    def apply_binary_op(self, operator: str, a: Operand, b: Operand) -> TensorView:
        """Return `a operator b`, where `operator` is +, -, * or /. One operand may be constant."""
        if isinstance(b, TensorView):
            if operator == "/":
                return self.apply_binary_op("*", a, self.apply_elementwise(Pow(-1), b))
            b = b.scale_and_shift(-1) if operator == "-" else b
            if isinstance(a, TensorView):
                return self._combine_views(Mul(()) if operator == "*" else Add(()), [a, b])
            return self.apply_binary_op("*" if operator == "*" else "+", b, a)
        assert isinstance(a, TensorView)
        number = np.asarray(b, float)
        if operator == "/" and not number.all():
            raise ConvscopeError(_("has a divisor that contains 0."))
        array_name = "bias" if operator in "+-" else "weight"
        number = -number if operator == "-" else 1 / number if operator == "/" else number
        is_parameter = self._is_parameter(b, a)
        if is_parameter:
            self._apply_pending_affine(a)
        result = a.scale_and_shift(1, number) if array_name == "bias" else a.scale_and_shift(number)
        if not is_parameter and a.pending_affine and _is_affine_identity(result):
            result.pending_affine = None
        if is_parameter:
            scale = self.built_layers[self._apply_pending_affine(result).layer_index]
            if scale.shape[0] == number.size:
                scale.layer = ChannelScale(train=array_name)
                scale.originals = {array_name: b} if operator in "+*" else {}
        return result

    def _is_parameter(self, operand: Array, view: TensorView) -> bool:
        """Return whether an array that scales or shifts `view` is trainable.

        If the format does not mark parameters, a per-channel array after a trainable layer is one.
        """
        if self._parameters:
            return id(operand) in self._parameters
        is_per_channel = np.ndim(operand) > 0 and np.size(operand) == self.get_source_shape(view)[0]
        earlier_layers = (built.layer for built in self.built_layers[: view.layer_index + 1])
        return is_per_channel and any(layer.parameter_names for layer in earlier_layers)

    def concat(self, views: Sequence[TensorView], axis: int) -> TensorView:
        _check_merge_inputs(views)
        concat_axis = normalize_axis(axis, views[0])
        if concat_axis and len({view.layer_index for view in views}) == 1:
            concatenated = concatenate_views(views, concat_axis)
            if concatenated.size <= prod(self.get_source_shape(views[0])):
                return concatenated
        if views[0].rank > 4 and 0 < concat_axis < views[0].rank - 2:  # a stack of feature maps
            moved = [view.move_axis(concat_axis, 1) for view in views]
            feature_maps = [view.reshape((1, -1, *view.shape[-2:])) for view in moved]
            concatenated = self._append_merge(Concat(()), feature_maps, 1)
            return concatenated.reshape((1, -1, *moved[0].shape[2:])).move_axis(1, concat_axis)
        channel_axis = max(map(self.get_channel_axis, views))
        if channel_axis == 1 < concat_axis and views[0].rank <= 4:
            return self._concat_spatially(views, concat_axis)
        if concat_axis not in (1, channel_axis):
            raise _make_axis_error(axis, views[0], channel_axis)
        return self._append_merge(Concat(()), views, concat_axis)

    def _concat_spatially(self, views: Sequence[TensorView], axis: int) -> TensorView:
        """Concatenate rows or columns: pad each view with zeros to the result's size, and add."""
        if len({(*view.shape[:axis], *view.shape[axis + 1 :]) for view in views}) > 1:
            message = _("has inputs of shapes {shapes}, which may differ only along axis {axis}.")
            shapes = ", ".join(str(view.shape) for view in views)
            raise ConvscopeError(message.format(shapes=shapes, axis=axis))
        self.is_size_locked = True
        total_size = sum(view.shape[axis] for view in views)
        before = 0
        padded_views = []
        for view in views:
            after = total_size - before - view.shape[axis]
            sides = (0, before, 0, after) if axis == view.rank - 1 else (before, 0, after, 0)
            padded_views.append(self.apply_layer(Pad(sides), view))
            before += view.shape[axis]
        return self._append_merge(Add(()), padded_views, 1)

    def _combine_views(self, merge: Add | Mul, views: Sequence[TensorView]) -> TensorView:
        """Return the elementwise sum or product of `views`, with broadcasting."""
        _check_merge_inputs(views)
        shape = tuple(map(max, *(view.shape for view in views)))
        if not all(can_broadcast(view.shape, shape) for view in views):
            message = _("its inputs must have the same shape, but they are {shapes}.")
            shapes = ", ".join(format_shape(view.shape[1:]) for view in views)
            raise ConvscopeError(message.format(shapes=shapes))
        if len(shape) > 4:  # all but the last two axes become the channels
            expanded = (self.expand(view, (*shape[:-2], 1, 1)) for view in views)
            feature_maps = [view.reshape((1, -1, *view.shape[-2:])) for view in expanded]
            return self._append_merge(merge, feature_maps, 1).reshape(shape)
        axis = self.get_channel_axis(max(views, key=lambda view: view.size))
        return self._append_merge(merge, views, axis)

    def _append_merge(self, merge: Layer, views: Sequence[TensorView], axis: int) -> TensorView:
        sources = [
            self.materialize(self._apply_pending_affine(view).move_axis(axis, 1)) for view in views
        ]
        if isinstance(merge, Add | Mul):
            shape = np.broadcast_shapes(*(as_3d(self.built_layers[n].shape) for n in sources))
            sources = [self._broadcast_output(source, shape) for source in sources]
        layer_index = self._append_layer(merge, *sources)
        factor = 1.0
        if isinstance(merge, Mul) and (
            match := find_equivalent_layer(self.built_layers, layer_index)
        ):
            self.built_layers.pop()
            layer_index = self._append_layer(match.layer, match.source_index)
            factor = match.factor
        result = self._view_layer_output(layer_index, views[0].rank).move_axis(1, axis)
        return result if factor == 1 else result.scale_and_shift(factor)

    def _broadcast_output(self, source: int, shape: Shape) -> int:
        """Return a layer that repeats `source` to `shape`, except that a merge broadcasts 1x1."""
        channels, height, width = as_3d(self.built_layers[source].shape)
        if channels < shape[0]:
            source = self._append_select(source, np.zeros(shape[0], int))
        if (height, width) not in (shape[1:], (1, 1)):
            self.is_size_locked = True
            factor = shape[1] // height, shape[2] // width
            source = self._append_unnamed_layer(Upsample(factor), source)
        return source


def _check_merge_inputs(views: Sequence[Operand]) -> None:
    """Raise ConvscopeError unless the inputs of a merge are all views of equal rank."""
    for view in views:
        if not isinstance(view, TensorView):
            message = _("has a constant input of shape {shape}. Each must depend on the image.")
            raise ConvscopeError(message.format(shape=np.shape(view)))
    if len({len(view.shape) for view in views}) != 1:
        message = _("has inputs of shapes {shapes}, which must have the same number of axes.")
        raise ConvscopeError(message.format(shapes=", ".join(str(view.shape) for view in views)))


def normalize_axis(axis: int, view: TensorView) -> int:
    """Return `axis` of `view` as a non-negative index, or raise ConvscopeError."""
    if not -view.rank <= axis < view.rank:
        message = _("has axis={axis}, which is out of range for a tensor of shape {shape}.")
        raise ConvscopeError(message.format(axis=axis, shape=view.shape))
    return axis % view.rank


def _make_axis_error(axis: int, view: TensorView, channel_axis: int) -> ConvscopeError:
    message = _(
        "has axis={axis} on a tensor of shape {shape}. "
        "Only the channel axis, {channel_axis}, is supported."
    )
    return ConvscopeError(message.format(axis=axis, shape=view.shape, channel_axis=channel_axis))


def _parse_bound(name: str, value: float | Array | None, unbounded: float) -> float | None:
    """Return a clip's bound as a float, or None if it excludes nothing that float32 can hold."""
    if value is None:
        return None
    if isinstance(value, TensorView) or np.size(value) != 1:
        message = _("has a {name} of shape {shape}, but it must be one constant number.")
        raise ConvscopeError(message.format(name=name, shape=np.shape(value)))
    bound = float(np.asarray(value).item())
    if isnan(bound) or bound == -unbounded:
        message = _("has {name}={value}, but it must be a finite number.")
        raise ConvscopeError(message.format(name=name, value=bound))
    return None if bound * np.sign(unbounded) >= _FLOAT32_MAX else bound


def _is_affine_identity(view: TensorView) -> bool:
    scale, shift = view.pending_affine or (1, 0)
    return bool(np.all(scale == 1) and not np.any(shift))


def _get_per_channel_affine(view: TensorView, shape: Shape) -> list[Array] | None:
    """Return the pending [scale, shift], each (C,), or None if they vary within a channel."""
    channels = view.flat_indices // prod(shape[1:])
    arrays = [np.ones(shape[0]), np.zeros(shape[0])]
    for array, expected in zip(arrays, view.pending_affine or (), strict=True):
        array[channels] = expected
        if not np.array_equal(array[channels], expected, equal_nan=True):
            return None
    return arrays


def to_pair(
    values: Sequence[int] | int, default: int = 1, *, broadcast: bool = False
) -> tuple[int, int]:
    """Return (height, width) from an integer or a sequence of one or two.

    A sequence of one value is the width, as in a 1-D layer, and the height is `default`. With
    `broadcast` it is both, as in PyTorch's 2-D layers.
    """
    if isinstance(values, int | np.integer):
        return int(values), int(values)
    if len(values) not in (1, 2):
        message = _("has the sizes {sizes}, but only 1 or 2 spatial axes are supported.")
        raise ConvscopeError(message.format(sizes=tuple(map(int, values))))
    height = values[0] if broadcast or len(values) == 2 else default
    return int(height), int(values[-1])
