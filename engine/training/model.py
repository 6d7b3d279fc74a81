"""A scene's network prepared for batched training: float32, with one flat parameter vector."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from math import ceil, prod

import numpy as np

from convscope.engine.core.arrays import (
    Array,
    Pair,
    Params,
    Shape,
    as_3d,
    to_readonly_array,
    to_weight_array,
)
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.preprocessing import Preprocessing
from convscope.engine.core.threads import limit_blas_threads
from convscope.engine.graph import passes
from convscope.engine.graph.inference import InferenceNetwork, LoadBatch
from convscope.engine.graph.loss import compute_loss, predict_classes
from convscope.engine.graph.network import Network
from convscope.engine.graph.optimization import (
    crop_unused_input,
    make_relus_in_place,
    move_pooling_earlier,
)
from convscope.engine.graph.task_type import TaskType
from convscope.engine.layers import BatchNorm, Layer
from convscope.engine.layers.base import BatchShard
from convscope.engine.ops.buffers import Buffers, raise_mmap_threshold, with_batch_settings
from convscope.engine.scene import Scene
from convscope.engine.training.data_parallel import (
    AllReduce,
    DataParallelWorker,
    WorkerKilledError,
    allocate_shared_zeros,
    can_fork,
)
from convscope.engine.training.dataset import Samples
from convscope.engine.training.pooled_convolution import fuse_first_pooling

MICRO_BATCH_SIZE = (
    32  # larger batches use gradient accumulation, so that the arrays fit the CPU cache
)
_MIN_PARALLEL_OPERATIONS = 10_000_000  # per batch; below it, a second core gives no speedup
_OPERATIONS_PER_ELEMENT = 20  # the estimated cost of one activation
_LARGE_MAP_ELEMENTS = 12_000  # above it, micro-batches of half the size are faster

type ArrayKey = tuple[int, str]  # the index of the layer that owns an array, and its name


def check_has_parameters(scene: Scene) -> None:
    if not scene.network.parameter_count:
        raise ConvscopeError(_("The network has no trainable parameters. Add a linear layer."))


class TrainableNetwork:
    """A network that ends at the logits: a final softmax or sigmoid is part of the loss.

    `weights` and `gradient` are flat vectors of all parameters. Batch norm running statistics
    (PyTorch's buffers) are in `statistics`, which the optimizer does not update.
    """

    def __init__(self, scene: Scene, frozen_layers: Collection[int] = ()) -> None:
        self._scene = scene
        self.task = scene.task or TaskType.CLASSIFICATION
        self.preprocessing = scene.preprocessing
        check_has_parameters(scene)
        raise_mmap_threshold()
        plan = move_pooling_earlier(Network(scene.layers[: scene.logits_index], scene.input.shape))
        planned = Network(tuple(step.layer for step in plan), scene.input.shape)
        input_shape = crop_unused_input(planned).input_shape
        plan = fuse_first_pooling(plan, input_shape)
        self.layer_indices = [step.layer_index for step in plan]  # each layer's index in the scene
        self.network = Network(tuple(step.layer for step in plan), input_shape)
        self._optimized_layers = make_relus_in_place(self.network)
        self._parameter_layout = _VectorLayout()
        statistics_layout = _VectorLayout()  # constants are there too
        for layer_index, (layer, shape) in zip(self.layer_indices, self.network, strict=True):
            parameters: dict[ArrayKey, Array] = {}
            statistics: dict[ArrayKey, Array] = {}
            for name in layer.get_array_shapes(shape):
                users = scene.network.find_tied_layers(layer_index, name)
                is_parameter = any(name in scene.layer(user).parameter_names for user in users)
                arrays = parameters if is_parameter else statistics
                arrays[users[0], name] = scene.params(layer_index)[name]
            self._parameter_layout.add_layer(parameters)
            statistics_layout.add_layer(statistics)
        self.weights = self._parameter_layout.create_vector()
        self.statistics = statistics_layout.create_vector()
        views = zip(
            self._parameter_layout.create_views(self.weights),
            statistics_layout.create_views(self.statistics),
            strict=True,
        )
        self.params = [weights | statistics for weights, statistics in views]
        self._workspaces = [_GradientBuffers(self._parameter_layout)]
        self.gradient = self._workspaces[0].gradient
        self._worker: DataParallelWorker | None = None
        self._shared: _SharedBatch
        self.freeze(frozen_layers)

    def freeze(self, layer_indices: Collection[int]) -> None:
        """Set requires_grad=False for these layers' parameters and any arrays tied to them.

        A frozen batch norm also stays in eval mode, so its running statistics do not change.
        """
        # As in PyTorch, weight decay leaves a parameter alone if no gradient reaches it.
        trained_keys: set[ArrayKey] = set()
        frozen_keys: set[ArrayKey] = set()
        for layer_index, arrays in zip(
            self.layer_indices, self._parameter_layout.layers, strict=True
        ):
            if layer_index in layer_indices:
                frozen_keys.update(arrays)
            elif layer_index not in self._scene.network.detached_layers:
                trained_keys.update(arrays)
        trained_keys -= frozen_keys
        self._requires_grad = [
            not trained_keys.isdisjoint(arrays) for arrays in self._parameter_layout.layers
        ]
        is_fixed = np.ones(self._parameter_layout.size, bool)
        for key in trained_keys:
            is_fixed[self._parameter_layout.slices[key]] = False
        self.frozen_mask = is_fixed if is_fixed.any() else None
        self._train_mode_indices = [
            index
            for index, layer in enumerate(self.network.layers)
            if layer.has_train_mode and self.layer_indices[index] not in layer_indices
        ]
        layers = self.network.layers
        self._needs_whole_batch = any(
            isinstance(layers[train_mode_index], BatchNorm)
            for train_mode_index in self._train_mode_indices
        )
        self._first_trained_index = (
            self._requires_grad.index(True) + 1 if any(self._requires_grad) else len(layers)
        )
        self._splits_by_batch_size: dict[int, list[list[slice]]] = {}
        self._worker = None  # a forked worker has a stale copy of these settings
        for workspace in self._workspaces:
            workspace.gradient.fill(0)

    @cached_property
    def image_size(self) -> tuple[int, int]:
        return self.network.input_shape[1], self.network.input_shape[2]

    def _split_batch(self, batch_size: int) -> list[list[slice]]:
        """Return the micro-batch slices for each of one or two ranks."""
        if split := self._splits_by_batch_size.get(batch_size):
            return split
        rank_count = (
            2
            if batch_size > 1
            and batch_size * self._operations_per_sample > _MIN_PARALLEL_OPERATIONS
            else 1
        )
        size = ceil(batch_size / rank_count)
        size = size if self._needs_whole_batch else min(size, self._micro_batch_size)
        micro_batches = [slice(start, start + size) for start in range(0, batch_size, size)]
        split = [micro_batches[rank::rank_count] for rank in range(rank_count)]
        self._splits_by_batch_size[batch_size] = split
        return split

    @cached_property
    def _operations_per_sample(self) -> int:
        network = self._scene.network
        return network.operation_count + _OPERATIONS_PER_ELEMENT * sum(map(prod, network.shapes))

    @cached_property
    def _micro_batch_size(self) -> int:
        return MICRO_BATCH_SIZE // (
            2 if max(map(prod, self._scene.network.shapes)) > _LARGE_MAP_ELEMENTS else 1
        )

    def backpropagate(
        self, batch: Array, labels: Array, seed: Pair = (0, 0), is_repeated: bool = True
    ) -> tuple[float, int]:
        """Run forward and backward, and store the mean loss's gradient in `gradient`.

        Args:
            batch: (C, H, W, N) preprocessed images.
            labels: (N,) class indices.
            seed: The seed of the dropout masks.
            is_repeated: False if no batch may follow, so that forking a worker is not worthwhile.

        Returns:
            The sum of the losses, and the number of correct predictions.
        """
        run_shard = partial(self._accumulate_gradients, batch, labels, seed, 0)
        if len(self._split_batch(len(labels))) == 1:
            return run_shard(np.asarray)

        def run_on_two_ranks(use_fork: bool) -> tuple[float, int]:
            with limit_blas_threads():
                worker = self._prepare_worker(batch, labels, seed, use_fork)
                loss, correct_count = worker.run_in_parallel(run_shard)
            self._all_reduce_gradients()
            worker_loss, worker_correct_count = self._shared.metrics.tolist()
            return loss + worker_loss, correct_count + int(worker_correct_count)

        if not is_repeated and not self._worker:
            metrics = run_on_two_ranks(use_fork=False)
            self._worker = None
            return metrics
        with suppress(WorkerKilledError, OSError):
            return run_on_two_ranks(can_fork())
        return run_on_two_ranks(use_fork=False)  # the fork failed or was killed

    def _all_reduce_gradients(self) -> None:
        """Add the worker's gradient to ours. The weights are shared, so none is sent back."""
        self.gradient += self._workspaces[1].gradient

    def _prepare_worker(
        self, batch: Array, labels: Array, seed: Pair, use_fork: bool
    ) -> DataParallelWorker:
        batch_size = len(labels)
        if not (
            self._worker and self._worker.close.alive and batch_size <= len(self._shared.labels)
        ):
            self._shared = _SharedBatch(batch.shape)
            self._workspaces[1:] = [_GradientBuffers(self._parameter_layout)]
            max_reduce_size = 2 * max(shape[0] for shape in self.network.shapes)
            self._worker = DataParallelWorker(self._run_worker_shard, max_reduce_size, use_fork)
        self._shared.batch[..., :batch_size] = batch
        self._shared.labels[:batch_size] = labels
        self._shared.header[:] = batch_size, *seed
        return self._worker

    def _run_worker_shard(self, all_reduce: AllReduce) -> None:
        batch_size, *seed = self._shared.header.tolist()
        batch = self._shared.batch[..., :batch_size]
        labels = self._shared.labels[:batch_size]
        self._shared.metrics[:] = self._accumulate_gradients(
            batch, labels, tuple(seed), 1, all_reduce
        )

    def _get_train_mode_layers(self, shard: BatchShard) -> Sequence[Layer]:
        layers = list(self._optimized_layers)
        for index in self._train_mode_indices:
            layers[index] = layers[index].to_train_mode(
                shard._replace(seed=(*shard.seed, self.layer_indices[index]))
            )
        return layers

    @with_batch_settings
    def _accumulate_gradients(
        self, batch: Array, labels: Array, seed: tuple[int, ...], rank: int, all_reduce: AllReduce
    ) -> tuple[float, int]:
        micro_batches = self._split_batch(len(labels))[rank]
        workspace = self._workspaces[rank]
        input_indices = self.network.input_indices
        buffers = workspace.buffers
        loss = 0.0
        correct_count = 0
        workspace.gradient.fill(0)
        for micro_batch in micro_batches:
            layers = self._get_train_mode_layers(
                BatchShard((*seed, micro_batch.start), len(labels), all_reduce, not rank)
            )
            targets = labels[micro_batch]
            values = passes.forward(
                layers, input_indices, self.params, batch[..., micro_batch], buffers
            )
            logits = values[len(layers)].reshape(-1, len(targets))
            losses, logit_gradient = compute_loss(self.task, logits, targets)
            loss += float(losses.sum())
            correct_count += int(np.count_nonzero(predict_classes(self.task, logits) == targets))
            logit_gradient = logit_gradient.reshape(values[len(layers)].shape) / len(labels)
            for index, grad in passes.backward(
                layers, input_indices, self.params, values, logit_gradient, buffers
            ):
                if self._requires_grad[index - 1]:
                    x = values[input_indices[index][0]]
                    arrays = self.params[index - 1]
                    gradients = layers[index - 1].compute_parameter_gradients(
                        grad, x, arrays, buffers[index - 1]
                    )
                    for name, gradient in workspace.layer_gradients[index - 1].items():
                        gradient += gradients[name]
                if index == self._first_trained_index:  # no earlier layer needs a gradient
                    break
        return loss, correct_count

    def compute_gradient_norms(self) -> dict[int, float]:
        """Return the L2 norm of each trainable `weight` gradient, by the scene's layer index."""
        layers = zip(
            self.layer_indices,
            self._requires_grad,
            self._workspaces[0].layer_gradients,
            strict=True,
        )
        return {
            layer_index: float(np.linalg.norm(arrays["weight"].astype(float)))
            for layer_index, requires_grad, arrays in layers
            if requires_grad and "weight" in arrays
        }

    def create_evaluation_model(self) -> EvaluationModel:
        """Return the network in eval mode. It is valid until the weights change."""
        layer_count = len(self.network.layers)
        return EvaluationModel(
            self.network, self.params, layer_count, self.task, self.preprocessing
        )

    @np.errstate(over="ignore")
    def scene(self) -> Scene:
        """Return the scene with the current weights. Unchanged arrays keep float64 precision."""
        explicit_params = list(self._scene.explicit_params)
        for layer_index, arrays in zip(self.layer_indices, self.params, strict=True):
            original = self._scene.params(layer_index)
            explicit_params[layer_index - 1] = dict(explicit_params[layer_index - 1]) | {
                name: original[name]
                if np.array_equal(trained, original[name].astype(np.float32))
                else to_weight_array(trained)
                if original[name].dtype != float
                else to_readonly_array(trained if name == "var" else _round_weights(trained))
                for name, trained in arrays.items()
                if name not in self._scene.network.owners[layer_index]
            }
        return replace(self._scene, explicit_params=tuple(explicit_params))


class EvaluationModel:
    """Runs samples through a network in eval mode and in float32, up to one layer.

    Each iterator also yields arrays with N = 0 while it waits for its threads.
    """

    def __init__(
        self,
        network: Network,
        params: Sequence[Params],
        layer_index: int,
        task: TaskType,
        preprocessing: Preprocessing,
    ) -> None:
        self.task = task
        self.preprocessing = preprocessing
        self._image_size = as_3d(network.input_shape)[1:]
        self._empty_batch = np.empty((*as_3d(network.shapes[layer_index]), 0), np.float32)
        self._network = InferenceNetwork(network, params, layer_index)

    def _create_loader(self, samples: Samples) -> LoadBatch:
        prepare_batch = self.preprocessing.prepare_batch
        size = self._image_size
        return lambda indices: prepare_batch(samples.build_batches(indices[None], size)[0])

    def iterate_outputs(self, samples: Samples) -> Iterator[Array]:
        """Yield the layer's (C, H, W, N) outputs for successive batches."""
        for outputs in self._network.iterate_outputs(self._create_loader(samples), len(samples)):
            yield self._empty_batch if outputs is None else outputs

    def iterate_logits(self, samples: Samples) -> Iterator[Array]:
        """Like `iterate_outputs`, but each array is flattened to (outputs, N)."""
        for outputs in self.iterate_outputs(samples):
            yield outputs.reshape(prod(outputs.shape[:3]), outputs.shape[3])

    def iterate_activations(self, samples: Samples) -> Iterator[tuple[int, Array] | None]:
        """For each batch, yield (layer index, (C, H, W, N) output) from the input at 0 on.

        It yields None while it waits.
        """
        return self._network.iterate_activations(self._create_loader(samples), len(samples))


def create_evaluation_model(scene: Scene, layer_index: int | None = None) -> EvaluationModel:
    """Return a model that ends at `layer_index`, by default at the logits."""
    return EvaluationModel(
        scene.network,
        scene.all_params,
        scene.logits_index if layer_index is None else layer_index,
        scene.task or TaskType.CLASSIFICATION,
        scene.preprocessing,
    )


class _GradientBuffers:
    """The gradient vector and scratch buffers of one rank."""

    def __init__(self, layout: _VectorLayout) -> None:
        self.gradient = allocate_shared_zeros((layout.size,))
        self.layer_gradients = layout.create_views(self.gradient)
        shared = Buffers()
        self.buffers = [Buffers(shared=shared) for _layer in layout.layers]


class _SharedBatch:
    """The shared memory that carries a batch to the worker, and its metrics back."""

    def __init__(self, shape: Shape) -> None:
        self.batch = allocate_shared_zeros(shape)
        self.labels = allocate_shared_zeros(shape[3:], int)
        self.header = allocate_shared_zeros((3,), int)  # the batch size and the two seed values
        self.metrics = allocate_shared_zeros((2,), float)  # the loss sum and the correct count


def _round_weights(weights: Array) -> Array:
    """Round to nine decimals: finer than float32 for typical weights, and compact in a file."""
    return weights.astype(float).round(9)


class _VectorLayout:
    """Where each layer's arrays lie in one flat vector. Tied arrays have the same slice."""

    def __init__(self) -> None:
        self.layers: list[dict[ArrayKey, Array]] = []
        self.slices: dict[ArrayKey, slice] = {}
        self.size = 0

    def add_layer(self, arrays: dict[ArrayKey, Array]) -> None:
        self.layers.append(arrays)
        for key, array in arrays.items():
            if key not in self.slices:
                self.slices[key] = slice(self.size, self.size + array.size)
                self.size += array.size

    @np.errstate(over="ignore")  # an overflow shows in the loss, which is checked
    def create_vector(self) -> Array:
        """Return a float32 vector in shared memory, with the values of the arrays."""
        vector = allocate_shared_zeros((self.size,))
        for arrays in self.layers:
            for key, array in arrays.items():
                vector[self.slices[key]] = array.ravel()
        return vector

    def create_views(self, vector: Array) -> list[dict[str, Array]]:
        """Return each layer's arrays by name, as views of `vector`."""
        return [
            {
                name: vector[self.slices[owner, name]].reshape(array.shape)
                for (owner, name), array in arrays.items()
            }
            for arrays in self.layers
        ]
