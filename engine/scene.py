"""The scene: an immutable input, network and set of weights. An edit returns a new scene."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from convscope.engine.core import limits
from convscope.engine.core.arrays import (
    Array,
    ElementIndex,
    Params,
    are_arrays_equal,
    are_params_equal,
    as_3d,
    as_chw,
    format_shape,
    to_readonly_array,
)
from convscope.engine.core.errors import ConvscopeError, require_integer
from convscope.engine.core.figures import render_figure
from convscope.engine.core.i18n import _
from convscope.engine.core.module_state import ModuleState
from convscope.engine.core.preprocessing import Preprocessing, parse_statistic
from convscope.engine.core.tasks import Task
from convscope.engine.core.training_source import TrainingSource
from convscope.engine.graph import task_type as tasks
from convscope.engine.graph import weights
from convscope.engine.graph.activation_cache import get_activations
from convscope.engine.graph.gradient_check import GradientCheck, check_gradient
from convscope.engine.graph.indexing import LayerKey, LayerList, LayerSequence, LayerTuple
from convscope.engine.graph.layer_steps import backpropagate
from convscope.engine.graph.lazy_backward import GradientKey, GradientTerms, LazyBackwardPass
from convscope.engine.graph.lazy_forward import LazyForwardPass
from convscope.engine.graph.mutable_graph import MutableGraph
from convscope.engine.graph.network import Network
from convscope.engine.graph.network_params import complete_params, match_layers, transfer_params
from convscope.engine.graph.notation import ParsedNetwork, format_network, read_network
from convscope.engine.graph.objective import (
    OutputSum,
    Target,
    create_objective,
    validate_target,
    validate_upstream,
)
from convscope.engine.graph.task_type import TaskType
from convscope.engine.graph.topology import LayerError
from convscope.engine.layers import Layer, WeightedLayer
from convscope.engine.layers.terms import Terms


@dataclass(frozen=True, eq=False, repr=False)
class Scene:
    """Layers are addressed by index, from 1, or by name. Index 0 is the input."""

    input: Array  # (C, H, W), before `preprocessing`
    network: Network
    explicit_params: tuple[
        Params, ...
    ]  # per layer: the arrays that are not initialized from `seed`
    seed: int = 0
    image_name: str | None = None  # the built-in image used as input, until it is edited
    labels: tuple[str, ...] = ()  # the names of the classes
    target: Target | None = None  # the class label of this input, or a value for each output
    data: str | None = None  # the built-in data set that it is trained on
    trained_on: TrainingSource | None = None
    fixed_size: bool = False  # its model declares that it takes only inputs of this size
    crop: float | None = None  # the center-crop fraction for photos; None stretches them
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    explicit_task: TaskType | None = None  # without it, `task` is inferred from the network
    upstream: Array | None = None  # dL/doutput, where there is no target. None is all ones
    module_state: ModuleState | None = None  # set by `from_torch`; scene files do not store it

    @classmethod
    def build(
        cls,
        network: str | Sequence[Layer] | ParsedNetwork,
        input: ArrayLike,
        weights: Mapping[Any, Mapping[str, ArrayLike]] | None = None,
        seed: int = 0,
    ) -> Scene:
        """Create a scene from notation or layers, and an (H, W) or (C, H, W) `input`.

        `weights` is {position: {"weight": ..., "bias": ...}}. The rest is initialized from `seed`.
        """
        require_integer("seed", seed, 0, 2**32 - 1)
        image = convert_to_input(input)
        parsed = _parse_layers(network, image)
        layers = parsed.layers
        scene = cls(image, Network(layers, image.shape), ({},) * len(layers), seed)
        scene = scene._with_constants(parsed)
        if not isinstance(weights, Mapping | None) or not all(
            isinstance(params, Mapping) for params in (weights or {}).values()
        ):
            raise ConvscopeError(
                _('weights must be keyed by layer, then by array name: {1: {"weight": ...}}.')
            )
        for key, params in (weights or {}).items():
            previous = scene
            scene = scene.with_params(key, **params)
            _check_no_conflict(previous, scene)
        return scene

    def __repr__(self) -> str:
        count = _("{count:,} parameters").format(count=self.network.parameter_count)
        return "\n".join([self.network.format_table(), count, *self.describe_settings()])

    def describe_settings(self) -> list[str]:
        """Return a line each for the preprocessing and the task, if the scene is a model."""
        lines = []
        if self.fixed_size or not self.preprocessing.is_assumed:
            settings = self.preprocessing.describe(len(self.input))
            if self.preprocessing.is_assumed:
                settings = _("unknown; the input goes to the first layer unchanged")
            lines.append(_("Preprocessing: {settings}").format(settings=settings))
            if self.task:
                text = _("Task: {task}") if self.stated_task else _("Task: {task} (inferred)")
                lines.append(text.format(task=self.task))
        return lines

    def _repr_png_(self) -> bytes | None:
        """Return the figure that a notebook shows for the scene."""
        return render_figure(self, "png")

    @property
    def layers(self) -> tuple[Layer, ...]:
        return self.network.layers

    @property
    def notation(self) -> str:
        return format_network(self.layers)

    def layer(self, position: LayerKey) -> Layer:
        position = self.network.get_index(position)
        if not 1 <= position <= len(self.layers):
            raise ConvscopeError(
                _("There is no layer {index}: layers are numbered from 1 to {count}.").format(
                    index=position, count=len(self.layers)
                )
            )
        return self.layers[position - 1]

    @property
    def arrays(self) -> dict[str, Array]:
        """The input and every explicit array, under keys such as `input` and `1.weight`."""
        return {"input": self.input} | {
            f"{position}.{name}": array
            for position, explicit_params in enumerate(self.explicit_params, 1)
            for name, array in explicit_params.items()
        }

    @property
    def all_params(self) -> tuple[Params, ...]:
        """Each layer's arrays by name: the explicit ones, and the rest initialized from `seed`."""
        cached = get_activations(self)
        if cached.all_params is None:
            cached.all_params = complete_params(self.network, self.explicit_params, self.seed)
        return cached.all_params

    def params(self, position: LayerKey) -> Params:
        """Return a layer's arrays by name, tied ones included."""
        self.layer(position)
        return self.all_params[self.network.get_index(position) - 1]

    @property
    def network_input(self) -> Array:
        """The input after preprocessing, (C, H, W). It is the value at layer index 0."""
        cached = get_activations(self)
        if cached.network_input is None:
            with np.errstate(over="ignore"):
                cached.network_input = to_readonly_array(self.preprocessing.apply(self.input))
        return cached.network_input

    @property
    def outputs(self) -> LazyForwardPass:
        """Indexed by layer like `values`, but each output is computed on its first access."""
        cached = get_activations(self)
        if cached.outputs is None:
            cached.outputs = LazyForwardPass(self.network, self.all_params, self.network_input)
        return cached.outputs

    @property
    def values(self) -> LayerTuple[Array] | LayerSequence[Array]:
        """The input, then each layer's output. A layer's name is a valid index too.

        A large network's outputs are not all in memory at once: indexing may recompute one.
        """
        cached = get_activations(self)
        if cached.values is None:
            Task(self.outputs.compute_incrementally(len(self.layers))).wait()
            values = LayerSequence(self.outputs.__getitem__, self.layers)
            cached.values = values if self.network.is_large else LayerTuple(values, self.layers)
        return cached.values

    def has_output(self, layer_key: LayerKey) -> bool:
        """Return whether the output of layer `layer_key` is already computed."""
        layer_key = self.network.get_index(layer_key)
        outputs = get_activations(self).outputs
        return not layer_key or (outputs is not None and layer_key in outputs)

    def reuse_outputs_from(self, previous: Scene) -> Scene:
        """Let this scene reuse the outputs of `previous` that are still valid, and return it."""
        if get_activations(previous).outputs is not None and not self.network.is_too_large:
            cached = get_activations(self)
            is_same = self.input is previous.input and self.preprocessing == previous.preprocessing
            if is_same and cached.network_input is None:
                cached.network_input = previous.network_input
            self.outputs.reuse_results_from(previous.outputs)
        return self

    @property
    def output(self) -> Array:
        """The last layer's output, (C, H, W) or (C,)."""
        return self.outputs[len(self.layers)]

    def terms(self, position: LayerKey, cell: Sequence[int]) -> Terms:
        """Return the arithmetic for the output element `cell`, (channel, row, column)."""
        position = self.network.get_index(position)
        layer = self.layer(position)
        index = self._validate_element_index(position, cell)
        inputs = [self.outputs[source] for source in self.network.sources(position)]
        result = float(as_chw(self.outputs[position])[index])
        return layer.compute_terms(index, inputs, result, self.params(position))

    def get_layer_input(self, layer_key: LayerKey) -> Array:
        """Return a layer's input. For a merge, return its first input."""
        return self.outputs[self.network.get_first_source(layer_key)]

    def feeds(
        self, position: LayerKey, cell: Sequence[int], reader: LayerKey | None = None
    ) -> list[ElementIndex]:
        """Return the elements of layer `reader` that use the element `cell` of layer `position`.

        `reader` defaults to the first consumer of that layer.
        """
        position = self.network.get_index(position)
        self.layer(position + 1)
        reader = self.network.get_index(reader or self.network.readers(position)[0])
        self.layer(reader)
        index = self._validate_element_index(position, cell)
        sources = enumerate(self.network.sources(reader))
        connectivities = (
            self.network.get_connectivity(reader, input_index)
            for input_index, n in sources
            if n == position
        )
        return sorted(
            {
                output_index
                for connectivity in connectivities
                for output_index in connectivity.get_connected_outputs(index).list_indices()
            }
        )

    def _validate_element_index(self, layer_index: int, element: Sequence[int]) -> ElementIndex:
        shape = self.network.shapes[layer_index]
        shape_3d = as_3d(shape)
        index = (*element, 0, 0) if len(element) == len(shape) == 1 else tuple(element)
        if len(index) != 3 or not all(0 <= i < n for i, n in zip(index, shape_3d, strict=True)):
            raise ConvscopeError(
                _("Index {index} is out of range for a tensor of shape {shape}.").format(
                    shape=format_shape(shape), index=f"[{', '.join(map(str, element))}]"
                )
            )
        return index[0], index[1], index[2]

    @property
    def stated_task(self) -> TaskType | None:
        """`explicit_task`, unless the network has since been edited so that it cannot have it."""
        task = self.explicit_task
        return None if task is None or tasks.find_task_conflict(self.network, task) else task

    @cached_property
    def task(self) -> TaskType | None:
        """What the outputs mean. None if they are a feature map that is not a mask."""
        task = self.stated_task
        if task is TaskType.REGRESSION and not tasks.count_outputs(self.network):
            return None
        return task or tasks.infer_task(self.network, len(self.labels), self.has_random_weights)

    @cached_property
    def logits_index(self) -> int:
        """The layer index of the logits, before any final softmax or sigmoid."""
        return tasks.find_logits(self.network, self.task)

    @cached_property
    def class_names(self) -> Sequence[str]:
        """One name for each class. A binary task has two, and regression has none."""
        count = tasks.count_classes(self.network, self.task)
        if not count:
            return ()
        return self.labels if len(self.labels) == count else [str(n) for n in range(count)]

    @cached_property
    def output_names(self) -> Sequence[str]:
        """One name for each output, or none if the network ends in a feature map."""
        if self.task is TaskType.SEGMENTATION:
            return ()
        if self.task is not TaskType.REGRESSION:
            return self.class_names[1:] if self.task is TaskType.BINARY else self.class_names
        count = tasks.count_outputs(self.network)
        return self.labels if len(self.labels) == count else [f"y[{n}]" for n in range(count)]

    @property
    def requires_input_size(self) -> bool:
        """Whether the weights were made for this input size only."""
        return (
            any((self.fixed_size, self.data, self.trained_on, self.crop))
            or self.preprocessing.size_locked
            or self.network.has_fixed_size
        )

    @property
    def has_random_weights(self) -> bool:
        return any(
            isinstance(layer, WeightedLayer) and layer.get_initial_value("weight") is None
            for layer, explicit_params in zip(self.layers, self.explicit_params, strict=True)
            if "weight" not in explicit_params and "weight" not in layer.tied_arrays
        )

    @property
    def valid_target(self) -> int | None:
        """`target`, or None if the network no longer has that class."""
        target = self.target if self.output_names else None
        return (
            target
            if not isinstance(target, tuple) and target in range(len(self.class_names))
            else None
        )

    def backward(self, position: LayerKey, grad: Array) -> Iterator[tuple[int, Array]]:
        """Backpropagate `grad`, the gradient for the output at `position`.

        Yields (layer index, (C, H, W) output gradient) for that layer and each of its ancestors.
        """
        position = self.network.get_index(position)
        return backpropagate(self.outputs, position, grad)

    def gradients(self, grad: ArrayLike = 1.0) -> LayerList[Params]:
        """Return the gradients of sum(grad * output), by layer index or name.

        Position 0 has "input", and each layer has its parameters. The gradient of a tied array
        is the sum over all its uses, and is given at each of them.
        """
        objective = OutputSum(self.network, validate_upstream(self.network, grad, "grad"))
        backward = LazyBackwardPass(objective, self.all_params, self.outputs)
        parameter_gradients = (
            {name: backward[GradientKey(index, name)].copy() for name in layer.parameter_names}
            for index, layer in enumerate(self.layers, 1)
        )
        input_gradient = self.preprocessing.backward(backward[GradientKey(0)].copy())
        return LayerList([{"input": input_gradient}, *parameter_gradients], self.layers)

    @property
    def backward_pass(self) -> LazyBackwardPass:
        """The gradients of `loss`, each computed on its first access."""
        cached = get_activations(self)
        if cached.backward_pass is None:
            objective = create_objective(self.network, self.task, self.target, self.upstream)
            cached.backward_pass = LazyBackwardPass(objective, self.all_params, self.outputs)
        return cached.backward_pass

    @property
    def loss(self) -> float:
        """L: the task's loss for `target`, or without a target sum(upstream * output).

        After a softmax, with neither a target nor `upstream`, L uses the predicted class.
        """
        return self.backward_pass.loss

    def get_gradient(self, position: LayerKey, parameter: str = "") -> Array:
        """Return the gradient of L for `values[position]`, or for that layer's `parameter`."""
        return self.backward_pass[self.backward_pass.resolve_key(position, parameter)]

    def get_gradient_terms(
        self, position: LayerKey, index: Sequence[int], parameter: str = ""
    ) -> GradientTerms:
        """Return the chain rule's terms for `get_gradient(position, parameter)[index]`."""
        backward = self.backward_pass
        return backward.compute_terms(backward.resolve_key(position, parameter), index)

    def check_gradient(
        self, position: LayerKey, index: Sequence[int], parameter: str = ""
    ) -> GradientCheck:
        """Compare `get_gradient(position, parameter)[index]` with a finite difference of L."""
        backward = self.backward_pass
        key = backward.resolve_key(position, parameter)
        return Task(check_gradient(backward, key, index)).wait()

    def with_sgd_step(self, learning_rate: float) -> Scene:
        """Return the scene with w - learning_rate * dL/dw for each trainable parameter w."""
        backward = self.backward_pass
        steps = backward.compute_sgd_step(learning_rate, backward.parameter_keys)
        return self.with_parameter_arrays(Task(steps).wait())

    def with_parameter_arrays(self, arrays: Mapping[GradientKey, Array]) -> Scene:
        """Return the scene with a new array for each (layer index, parameter name)."""
        scene = self
        for (layer_index, name), array in arrays.items():
            scene = scene.with_params(layer_index, **{name: array})
        return scene

    def with_target(self, target: int | str | Sequence[float] | None) -> Scene:
        """Return the scene with a class index or name, or a value for each output, or no target."""
        if target is not None:
            target = validate_target(self.network, self.task, self.class_names, target)
        return replace(self, target=target)

    def with_upstream(self, upstream: ArrayLike) -> Scene:
        """Return the scene with no target, and with dL/doutput = `upstream`."""
        array = validate_upstream(self.network, upstream, "upstream")
        return replace(self, target=None, upstream=None if (array == 1).all() else array)

    def with_params(self, position: LayerKey, /, **params: ArrayLike) -> Scene:
        """Return a scene with these arrays set. A tied array changes in all its layers."""
        network = self.network
        position = network.get_index(position)
        layer = self.layer(position)
        try:
            validated = weights.validate_params(layer, network.get_input_shape(position), params)
        except ConvscopeError as error:
            raise LayerError(position, layer, str(error), network.layer_names[position]) from None
        explicit_params = list(self.explicit_params)
        for name, array in validated.items():
            owner = network.get_owner(position, name)
            if owner != position:
                array = array.reshape(
                    self.layer(owner).get_array_shapes(network.get_input_shape(owner))[name]
                )
            explicit_params[owner - 1] = {**explicit_params[owner - 1], name: array}
        return replace(self, explicit_params=tuple(explicit_params))

    def with_input(self, values: ArrayLike, image_name: str | None = None) -> Scene:
        """Return the scene on another input of any size. Weights are kept where they fit."""
        array = convert_to_input(values)
        if hasattr(values, "getbands") and array.max() <= 1:  # a Pillow image, now from 0 to 1
            array = to_readonly_array(self.preprocessing.scale_to_input_range(array))
        if array.shape == self.input.shape:
            return replace(self, input=array, image_name=image_name)
        return replace(self.with_layers(self.layers, input=array), image_name=image_name)

    def with_image(self, unit_image: Array, image_name: str | None = None) -> Scene:
        """Return the scene on an image whose pixels run from 0 to 1, whatever its input range."""
        image = self.preprocessing.scale_to_input_range(unit_image)
        return self.with_input(image, image_name if image is unit_image else None)

    def with_network_input(self, values: ArrayLike) -> Scene:
        """Return the scene on a tensor that is already normalized, as the model receives it."""
        tensor = convert_to_input(values)
        self.preprocessing.check_channel_count(len(tensor))
        image = self.preprocessing.invert(tensor)
        if image is not tensor and tensor.shape == self.input.shape:
            is_unchanged = self.preprocessing.reorder_channels(tensor == self.network_input)
            image = np.where(is_unchanged, self.input, image)  # avoids rounding error
        return self.with_input(image)

    def with_preprocessing(self, **settings: Any) -> Scene:
        """Return the scene with some fields of its `Preprocessing` replaced."""
        for name in settings.keys() & {"mean", "std"}:
            settings[name] = parse_statistic(name, settings[name])
        preprocessing = replace(self.preprocessing, **settings)
        preprocessing.check_channel_count(len(self.input))
        return replace(self, preprocessing=preprocessing)

    def with_task(self, name: str) -> Scene:
        """Return the scene with the task `classification`, `binary`, `multilabel`, `regression`
        or `segmentation`."""
        task = tasks.parse_task(name)
        if conflict := tasks.find_task_conflict(self.network, task):
            raise ConvscopeError(conflict)
        return replace(self, explicit_task=task)

    def with_labels(self, names: Iterable[object]) -> Scene:
        """Return the scene with a name for each class, or in regression for each output.

        Two names for a single output make it a binary classifier, with the negative class first.
        """
        scene = replace(self, labels=tuple(map(str, names)))
        expected_count = len(scene.class_names or scene.output_names)
        if scene.task is None and not tasks.find_task_conflict(self.network, TaskType.SEGMENTATION):
            expected_count = tasks.count_classes(self.network, TaskType.SEGMENTATION)
        if isinstance(names, str) or len(scene.labels) != expected_count:
            message = _("labels has {count} names, but the network needs a list of {expected}.")
            count = 1 if isinstance(names, str) else len(scene.labels)
            raise ConvscopeError(message.format(count=count, expected=expected_count))
        return scene

    def with_layer(self, position: LayerKey, layer: Layer) -> Scene:
        return self.spliced(position, 1, layer)

    def spliced(self, position: LayerKey, removed: int, *layers: Layer) -> Scene:
        """Return the scene with `removed` layers, starting at `position`, replaced by `layers`.

        The new layers inherit the old ones' connections, unless they name their own inputs.
        """
        position = self.network.get_index(position)
        if not any(any(layer.input_names) for layer in layers):
            graph = MutableGraph(self.layers)
            graph.splice(position, removed, layers)
            return self.with_layers(graph.layers, graph.original_indices)
        old = self.layers
        start = position - 1
        end = start + removed
        original_indices = list(range(1, len(old) + 1))
        original_indices[start:end] = [
            position + n if n < removed else 0 for n in range(len(layers))
        ]
        return self.with_layers(old[:start] + layers + old[end:], original_indices)

    def with_layers(
        self,
        layers: str | Sequence[Layer] | ParsedNetwork,
        original_indices: Sequence[int] | None = None,
        input: ArrayLike | None = None,
    ) -> Scene:
        """Return the scene with another network. Weights are kept where they fit.

        `original_indices` gives each layer's index in this scene, or 0 if it is new.
        """
        array, image_name = (
            (self.input, self.image_name) if input is None else (convert_to_input(input), None)
        )
        parsed = _parse_layers(layers, array)
        layers = parsed.layers
        self.preprocessing.check_channel_count(len(array))
        if layers == self.layers:
            self._check_size_lock(array.shape)
        network = Network(layers, array.shape)
        original_indices = (
            match_layers(self.layers, layers) if original_indices is None else original_indices
        )
        explicit_params = transfer_params(
            self.network, network, original_indices, self.explicit_params, self.params, self.seed
        )
        scene = replace(
            self,
            input=array,
            network=network,
            explicit_params=explicit_params,
            image_name=image_name,
            upstream=self.upstream if network.shapes[-1] == self.network.shapes[-1] else None,
        )
        return scene._with_constants(parsed)

    def _with_constants(self, parsed: ParsedNetwork) -> Scene:
        scene = self
        for layer_index, params in parsed.constants.items():
            scene = scene.with_params(layer_index, **params)
        return scene

    def _check_size_lock(self, input_shape: tuple[int, ...]) -> None:
        if self.preprocessing.size_locked and input_shape[1:] != self.input.shape[1:]:
            message = _(
                "The input is {shape}, but this model's layer settings were computed for "
                "{expected}. Import the model again at the new size."
            )
            shapes = {
                "shape": format_shape(input_shape),
                "expected": format_shape(self.input.shape),
            }
            raise ConvscopeError(message.format(**shapes))

    def has_dropped_weights_from(self, previous: Scene) -> bool:
        """Return whether any explicit array of `previous` was replaced or removed."""
        array_ids = set(map(id, self.arrays.values()))
        return any(
            id(array) not in array_ids
            for explicit_params in previous.explicit_params
            for array in explicit_params.values()
        )

    @property
    def _metadata(self) -> tuple[object, ...]:
        return (
            self.labels,
            self.target,
            self.data,
            self.trained_on,
            self.fixed_size,
            self.crop,
            self.preprocessing,
            self.explicit_task,
        )

    def is_equal_to(self, other: Scene) -> bool:
        return (
            self._metadata == other._metadata
            and are_arrays_equal(self.input, other.input)
            and are_arrays_equal(np.asarray(self.upstream), np.asarray(other.upstream))
            and self.has_same_weights_as(other)
        )

    def has_same_model_as(self, other: Scene) -> bool:
        """Return whether both scenes give the same prediction and loss for any sample."""
        has_same_settings = (self.preprocessing, self.task) == (other.preprocessing, other.task)
        return has_same_settings and self.has_same_weights_as(other)

    def has_same_weights_as(self, other: Scene) -> bool:
        return (self.network, self.seed) == (other.network, other.seed) and all(
            map(are_params_equal, self.explicit_params, other.explicit_params)
        )


def _check_no_conflict(previous: Scene, scene: Scene) -> None:
    """Raise LayerError if `scene` has another value for an array that `previous` had set."""
    for layer_index, (old, new) in enumerate(
        zip(previous.explicit_params, scene.explicit_params, strict=True), 1
    ):
        for name in old:
            if not are_arrays_equal(old[name], new[name]):
                message = _("its {name} is given twice, with different values. Keep one.")
                raise LayerError(
                    layer_index,
                    scene.layer(layer_index),
                    message.format(name=name),
                    scene.network.layer_names[layer_index],
                )


def _parse_layers(network: str | Sequence[Layer] | ParsedNetwork, input: Array) -> ParsedNetwork:
    if isinstance(network, str):
        return read_network(network, input.shape)
    return network if isinstance(network, ParsedNetwork) else ParsedNetwork(tuple(network))


def convert_to_input(values: ArrayLike) -> Array:
    """Convert (H, W), (C, H, W) or (1, C, H, W) `values` to a read-only (C, H, W) array."""
    if isinstance(values, np.ndarray):
        limits.check_input_shape((1, 1, 1, *values.shape)[-3:])
    array = weights.parse_finite_array(values, "input")
    if array.ndim == 4 and len(array) == 1:  # a batch of one, as PyTorch prints it
        array = array[0]
    if array.ndim not in (2, 3):
        raise ConvscopeError(
            _("input must be HxW or CxHxW, but it is {shape}.").format(
                shape=format_shape(array.shape or (1,))
            )
        )
    array = array.reshape((1, *array.shape)[-3:])
    limits.check_input_shape(array.shape)
    return array
