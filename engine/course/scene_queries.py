"""The queries that a lesson can run on a scene. Indices start at 1, and layer 0 is the input."""

from dataclasses import dataclass
from math import prod

import numpy as np

from convscope.engine.analysis.neurons import require_weighted_layer
from convscope.engine.analysis.prediction import predict
from convscope.engine.analysis.receptive_field import (
    compute_receptive_field,
    compute_receptive_field_geometries,
    find_center_element,
)
from convscope.engine.analysis.rounding import estimate_rounding_error, subtract_with_tolerance
from convscope.engine.core.arrays import Array, ElementIndex, Shape, as_3d, as_chw, format_shape
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.course.gradient_queries import GradientQueries
from convscope.engine.course.query_language import Percentage, query
from convscope.engine.graph.objective import Loss
from convscope.engine.layers import Conv, Layer, LayerCategory, Merge
from convscope.engine.layers.terms import is_rounding_error
from convscope.engine.ops.window import Window
from convscope.engine.scene import Scene


def _index_from_one(array: Array, *indices: int) -> Array:
    if not all(1 <= n <= size for n, size in zip(indices, array.shape, strict=False)):
        raise ConvscopeError(
            _("Indices {indices} are out of range for shape {shape}. They start at 1.").format(
                indices=",".join(map(str, indices)), shape=format_shape(array.shape)
            )
        )
    return np.asarray(array[tuple(n - 1 for n in indices)])


@dataclass(frozen=True)
class SceneQueries(GradientQueries):
    initial_scene: Scene  # before the learner's edits

    def _get_shape(self, layer: int) -> Shape:
        if layer:
            self.scene.layer(layer)
        return self.scene.network.shapes[layer]

    def _get_layer_and_input_shape(self, layer: int) -> tuple[Layer, Shape]:
        return self.scene.layer(layer), self.scene.network.get_input_shape(layer)

    def _get_values(self, layer: int) -> Array:
        """Return a layer's (C, H, W) output, with values within rounding error of 0 set to 0."""
        self._get_shape(layer)
        values = as_chw(self.scene.values[layer])
        return np.where(
            abs(values) > estimate_rounding_error(self.scene, layer).zero_threshold, values, 0.0
        )

    def _get_window(self, layer: int) -> Window:
        layer_object, shape = self._get_layer_and_input_shape(layer)
        if (window := layer_object.get_window(shape)) is None:
            raise ConvscopeError(_("{layer} has no such setting.").format(layer=layer_object))
        return window

    def _get_kernel(self, layer: int, number: int) -> Array:
        layer_object = require_weighted_layer(self.scene, layer)
        _index_from_one(self._get_values(layer), number)
        weight = self.scene.params(layer)["weight"]
        return layer_object.get_kernel(
            weight, (number - 1, 0, 0), self.scene.network.get_input_shape(layer)
        )

    # Shapes

    @query("layers")
    def query_layers(self) -> int:
        return len(self.scene.layers)

    @query("kind")
    def query_kind(self, layer: int) -> str:
        return self.scene.layer(layer).keyword

    @query("convolutions")
    def query_convolutions(self) -> int:
        return sum(isinstance(layer, Conv) for layer in self.scene.layers)

    @query("activations")
    def query_activations(self) -> int:
        return sum(layer.category is LayerCategory.ACTIVATION for layer in self.scene.layers[:-1])

    @query("last")
    def query_last(self) -> str:
        return self.scene.layers[-1].keyword

    @query("skips")
    def query_skips(self) -> int:
        return sum(isinstance(layer, Merge) for layer in self.scene.layers)

    @query("notation")
    def query_notation(self, layer: int) -> str:
        return str(self.scene.layer(layer))

    @query("shape")
    def query_shape(self, layer: int) -> str:
        return format_shape(self._get_shape(layer))

    @query("size")
    def query_size(self, layer: int) -> str:
        return format_shape(as_3d(self._get_shape(layer))[1:])

    @query("channels")
    def query_channels(self, layer: int) -> int:
        return self._get_shape(layer)[0]

    @query("height")
    def query_height(self, layer: int) -> int:
        return as_3d(self._get_shape(layer))[1]

    @query("width")
    def query_width(self, layer: int) -> int:
        return as_3d(self._get_shape(layer))[2]

    @query("cells")
    def query_cells(self, layer: int) -> int:
        return prod(self._get_shape(layer))

    # Windows, along the columns

    @query("kernel")
    def query_kernel(self, layer: int) -> int:
        return self._get_window(layer).columns.kernel_size

    @query("span")
    def query_span(self, layer: int) -> int:
        return self._get_window(layer).columns.span

    @query("stride")
    def query_stride(self, layer: int) -> int:
        return self._get_window(layer).columns.stride

    @query("pad")
    def query_pad(self, layer: int) -> int:
        return self._get_window(layer).columns.pad_before

    @query("fill")
    def query_fill(self, layer: int) -> str:
        return self._get_window(layer).columns.padding_mode

    @query("dilation")
    def query_dilation(self, layer: int) -> int:
        return self._get_window(layer).columns.dilation

    @query("unused")
    def query_unused(self, layer: int) -> int:
        """Count the elements of one input channel that no window reads."""
        axes = self._get_window(layer).axes
        return prod(axis.input_size for axis in axes) - prod(
            int(axis.connection_counts.find_nonzero_columns().sum()) for axis in axes
        )

    # Costs

    @query("parameters")
    def query_parameters(self, layer: int | None = None) -> int:
        if layer is None:
            return self.scene.network.parameter_count
        layer_object, shape = self._get_layer_and_input_shape(layer)
        return layer_object.count_parameters(shape)

    @query("weights")
    def query_weights(self, layer: int) -> int:
        layer_object, shape = self._get_layer_and_input_shape(layer)
        return prod(layer_object.get_parameter_shapes(shape).get("weight", (0,)))

    @query("terms")
    def query_terms(self, layer: int) -> int:
        """Count the products in one output element's sum."""
        return prod(
            require_weighted_layer(self.scene, layer).get_kernel_shape(
                self.scene.network.get_input_shape(layer)
            )
        )

    @query("multiplications")
    def query_multiplications(self, layer: int | None = None) -> int:
        layers = self.scene.network if layer is None else [self._get_layer_and_input_shape(layer)]
        return sum(layer_object.count_macs(shape) for layer_object, shape in layers)

    # Values

    @query("value")
    def query_value(self, layer: int, channel: int, row: int = 1, column: int = 1) -> float:
        return float(_index_from_one(self._get_values(layer), channel, row, column))

    @query("highest")
    def query_highest(self, layer: int, channel: int = 1) -> float:
        return float(_index_from_one(self._get_values(layer), channel).max())

    @query("lowest")
    def query_lowest(self, layer: int, channel: int = 1) -> float:
        return float(_index_from_one(self._get_values(layer), channel).min())

    @query("spread")
    def query_spread(self, layer: int, channel: int = 1) -> float:
        """The standard deviation."""
        return float(_index_from_one(self._get_values(layer), channel).std())

    @query("mean")
    def query_mean(self, layer: int, channel: int = 1) -> float:
        return float(_index_from_one(self._get_values(layer), channel).mean())

    @query("positive")
    def query_positive(self, layer: int, channel: int = 1) -> int:
        return int((_index_from_one(self._get_values(layer), channel) > 0).sum())

    @query("changed")
    def query_changed(self, layer: int | None = None) -> int:
        """Count the elements changed since the step began. If the shape changed, all count."""
        current, initial = (
            SceneQueries(scene, scene)._get_values(len(scene.layers) if layer is None else layer)
            for scene in (self.scene, self.initial_scene)
        )
        if current.shape != initial.shape:
            return current.size
        error_bound = estimate_rounding_error(
            self.scene, len(self.scene.layers) if layer is None else layer
        )
        return int(np.count_nonzero(subtract_with_tolerance(current, initial, error_bound)))

    @query("largest-change")
    def query_largest_change(self) -> float:
        """Return the largest absolute change of an input element since the step began."""
        if self.scene.input.shape != self.initial_scene.input.shape:
            raise ConvscopeError(_("The input's shape has changed."))
        return float(abs(self.scene.input - self.initial_scene.input).max())

    @query("weight")
    def query_weight(self, layer: int, filter: int, channel: int, row: int, column: int) -> float:
        return float(_index_from_one(self._get_kernel(layer, filter), channel, row, column))

    @query("kernel-sum")
    def query_kernel_sum(self, layer: int, filter: int = 1) -> float:
        kernel = self._get_kernel(layer, filter)
        return 0.0 if is_rounding_error(kernel.sum(), kernel) else float(kernel.sum())

    @query("bias")
    def query_bias(self, layer: int, filter: int = 1) -> float:
        return self.scene.terms(layer, (filter - 1, 0, 0)).bias or 0.0

    # Receptive fields

    def _get_center_element(self, layer: int) -> tuple[int, ElementIndex]:
        self.scene.layer(layer)
        self.scene.network.check_size()
        return layer, find_center_element(self.scene.network, layer)

    @query("field")
    def query_field(self, layer: int) -> int:
        self._get_shape(layer)
        return compute_receptive_field_geometries(self.scene.network)[layer].size[1]

    @query("jump")
    def query_jump(self, layer: int) -> float:
        self._get_shape(layer)
        return float(compute_receptive_field_geometries(self.scene.network)[layer].jump[1])

    @query("holes")
    def query_holes(self, layer: int) -> int:
        return int(
            compute_receptive_field(
                self.scene.network, *self._get_center_element(layer)
            ).hole_mask.sum()
        )

    @query("paths")
    def query_paths(self, layer: int) -> float:
        """Return the largest path count from any pixel to the central element."""
        return float(
            min(
                compute_receptive_field(
                    self.scene.network, *self._get_center_element(layer)
                ).path_counts.max(),
                1e308,
            )
        )

    # The prediction

    def _get_target(self) -> int:
        if self.scene.valid_target is None:
            raise ConvscopeError(_("The scene has no target class. Set target in its scene table."))
        return self.scene.valid_target

    @query("answer")
    def query_answer(self) -> str:
        if not (self.scene.class_names and self.scene.output_names):
            self._get_target()
        return predict(self.scene).best_name

    @query("confidence")
    def query_confidence(self) -> Percentage:
        """Return the probability of the predicted class."""
        self.query_answer()
        return self._get_probability(predict(self.scene).best_index)

    def _get_probability(self, class_index: int) -> Percentage:
        probabilities = predict(self.scene).probabilities
        assert probabilities is not None
        return Percentage(probabilities[class_index])

    @query("classes")
    def query_classes(self) -> int:
        return len(self.scene.class_names)

    @query("data")
    def query_data(self) -> str:
        return self.scene.data or "none"

    @query("target")
    def query_target(self) -> str:
        return self.scene.class_names[self._get_target()]

    @query("loss")
    def query_loss(self) -> float:
        if not isinstance(self.scene.backward_pass.objective, Loss):
            self._get_target()
        return self.scene.loss

    @query("chance")
    def query_chance(self) -> Percentage:
        """Return the probability of the target class."""
        return self._get_probability(self._get_target())
