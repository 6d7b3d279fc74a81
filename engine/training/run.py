"""The training loop, with in-memory checkpoints for rewinding."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_number
from convscope.engine.layers import BatchNorm
from convscope.engine.scene import Scene
from convscope.engine.training.class_mapping import align_classes
from convscope.engine.training.dataset import Dataset
from convscope.engine.training.evaluation import Evaluation, evaluate_incrementally
from convscope.engine.training.model import MICRO_BATCH_SIZE, TrainableNetwork
from convscope.engine.training.optimizers import Optimizer
from convscope.engine.training.recipe import Recipe

_PREFETCH_BYTES = 500_000  # batches are built this many bytes at a time
_MAX_CHECKPOINT_BYTES = 30_000_000
_DIVERGENCE_LOSS = 1e4  # for scale, chance on ten classes gives ln(10) = 2.3


class CurvePoint(NamedTuple):
    """One point of the learning curve. Training metrics are means since the previous point."""

    epoch: float
    loss: float
    accuracy: float
    validation_loss: float
    validation_accuracy: float

    @property
    def generalization_gap(self) -> float:
        """Training accuracy minus validation accuracy. A large gap means overfitting."""
        return self.accuracy - self.validation_accuracy


@dataclass(frozen=True, eq=False)
class _Checkpoint:
    step: int
    weights: Array
    statistics: Array
    optimizer_state: Array
    evaluation: Evaluation | None


class DivergedError(ConvscopeError):
    """Raised after the run has restored its last checkpoint."""


class Run:
    """One training run. Shuffling depends only on the seed and the epoch, so a rewound run repeats
    exactly.
    """

    def __init__(
        self, scene: Scene, data: Dataset, recipe: Recipe, frozen_layers: Collection[int] = ()
    ) -> None:
        data = align_classes(data, scene, training=True)
        scene.network.check_size()
        if not len(data.train):
            raise ConvscopeError(
                _("{data} has only a test set, and no training set.").format(data=data.name)
            )
        if data.train.has_target_table:
            message = _("task is {task}. With these targets it can be evaluated, but not trained.")
            raise ConvscopeError(message.format(task=scene.task))
        self.data = data
        self.recipe = recipe
        self.model = TrainableNetwork(
            replace(scene, labels=data.classes, trained_on=data.source_record)
        )
        # For each batch norm, the elements per channel in one sample: H * W.
        self._batch_norm_sizes = {
            index: math.prod(shape[1:])
            for index, (layer, shape) in enumerate(scene.network, 1)
            if isinstance(layer, BatchNorm)
        }
        self._samples_per_epoch = len(data.train)
        has_last_batch_of_one = (
            self._samples_per_epoch > 1 and self._samples_per_epoch % recipe.batch == 1
        )
        if has_last_batch_of_one and 1 in self._batch_norm_sizes.values():
            self._samples_per_epoch -= 1  # drop a last batch of size 1, which has no batch variance
        self.batches_per_epoch = math.ceil(self._samples_per_epoch / recipe.batch)
        self.freeze(frozen_layers)
        self.step = 0
        self.curve_points: list[CurvePoint] = []
        self.evaluation: Evaluation | None = None
        self._optimizer = Optimizer(recipe.optimiser, self.model.weights)
        self._checkpoints = [self._create_checkpoint()]
        self._max_epoch_loss = _DIVERGENCE_LOSS
        self._batch_iterator: Iterator[tuple[Array, Array]] = iter(())
        self._reset_metrics()

    def _reset_metrics(self) -> None:
        self._sample_count = 0
        self._loss_sum = 0.0
        self._correct_count = 0

    def freeze(self, layer_indices: Collection[int]) -> None:
        network = self.model.network
        batch_size = min(self.recipe.batch, self._samples_per_epoch)
        batch_norm_sizes = {
            index: element_count
            for index, element_count in self._batch_norm_sizes.items()
            if index not in layer_indices
        }
        network.check_size(batch_size if batch_norm_sizes else min(batch_size, MICRO_BATCH_SIZE))
        for layer_index, element_count in batch_norm_sizes.items():
            if element_count * batch_size == 1:
                message = _(
                    "{layer} would get one value per channel, which has no variance. "
                    "Use a batch size of 2 or more."
                )
                raise ConvscopeError(message.format(layer=network.layer_names[layer_index]))
        self.model.freeze(layer_indices)

    @property
    def total_steps(self) -> int:
        return self.recipe.epochs * self.batches_per_epoch

    @property
    def epoch(self) -> float:
        return self.step / self.batches_per_epoch

    @property
    def learning_rate(self) -> float:
        return self.recipe.get_learning_rate(min(self.step / self.total_steps, 1))

    def steps(self, until: int | None = None, should_validate: bool = True) -> Iterator[None]:
        """Train up to step `until` (default: the last), yielding after every batch.

        Validation runs at the end, and with `should_validate` also after each epoch.
        """
        until = self.total_steps if until is None else min(until, self.total_steps)
        while self.step < until:
            self._train_batch()
            ends_epoch = self.step % self.batches_per_epoch == 0
            if ends_epoch and self._loss_sum > self._sample_count * self._max_epoch_loss:
                self._abort_diverged()
            if self.step == until or (ends_epoch and should_validate):
                yield from self.validate()
            elif ends_epoch:
                self._save_checkpoint(None)
            yield

    def _iterate_remaining_batches(self) -> Iterator[tuple[Array, Array]]:
        epoch, completed_batches = divmod(self.step, self.batches_per_epoch)
        train = self.data.train
        batch_size = self.recipe.batch
        max_shift = self.recipe.shift
        generator = np.random.default_rng([self.recipe.seed, epoch])
        order = generator.permutation(len(train))
        offsets = generator.integers(-max_shift, max_shift, (len(train), 2), endpoint=True)
        flip_mask = generator.random(len(train)) < 0.5
        count = self._samples_per_epoch
        prefetch_count = (
            max(_PREFETCH_BYTES // (4 * train.images[0].size * batch_size), 1) * batch_size
        )
        start = completed_batches * batch_size
        full_batch_end = count - count % batch_size
        while start < count:
            end = min(start + prefetch_count, full_batch_end) if start < full_batch_end else count
            indices = order[start:end].reshape(-1, min(batch_size, end - start))
            batches = train.build_batches(
                indices,
                self.model.image_size,
                offsets[start:end] if max_shift else None,
                flip_mask[start:end] if self.recipe.flip == "yes" else None,
            )
            prepared = map(self.model.preprocessing.prepare_batch, batches)
            yield from zip(prepared, train.labels[indices], strict=True)
            start = end

    @np.errstate(all="ignore")  # an overflow shows in the loss, which is checked
    def _train_batch(self) -> None:
        if (next_batch := next(self._batch_iterator, None)) is None:
            self._batch_iterator = self._iterate_remaining_batches()
            next_batch = next(self._batch_iterator)
        model = self.model
        batch, labels = next_batch
        loss, correct_count = model.backpropagate(batch, labels, (self.recipe.seed, self.step))
        if not loss < _DIVERGENCE_LOSS * len(labels):
            self._abort_diverged()
        # diverged means 10 times both the chance loss and the initial loss
        if not self.step:
            self._max_epoch_loss = 10 * max(math.log(len(self.data.classes)), loss / len(labels))
        gradient = model.gradient
        if weight_decay := self.recipe.decay:
            gradient = gradient + weight_decay * model.weights
        update = self._optimizer.compute_update(gradient, self.learning_rate, self.step + 1)
        if model.frozen_mask is not None:
            update[model.frozen_mask] = 0
        model.weights -= update
        self.step += 1
        self._sample_count += len(labels)
        self._loss_sum += loss
        self._correct_count += correct_count

    def compute_gradient_norms(self) -> dict[int, float]:
        """Return the weight gradient norms of the last batch, by layer index.

        At the start or after a rewind, they are computed for the next batch.
        """
        model = self.model
        if not model.gradient.any():
            statistics = model.statistics.copy()
            with np.errstate(all="ignore"):
                batch, labels = next(self._iterate_remaining_batches())
                model.backpropagate(batch, labels, (self.recipe.seed, self.step), is_repeated=False)
            model.statistics[...] = statistics
        return model.compute_gradient_norms()

    def validate(self) -> Iterator[None]:
        """Evaluate on the validation split and save a checkpoint, yielding after each batch."""
        if self._checkpoints[-1].step == self.step and self._checkpoints[-1].evaluation:
            return
        evaluation = yield from evaluate_incrementally(
            self.model.create_evaluation_model(), self.data.validation
        )
        if not evaluation.loss < _DIVERGENCE_LOSS:
            self._abort_diverged()
        if self._sample_count:
            training = self._loss_sum / self._sample_count, self._correct_count / self._sample_count
            self.curve_points.append(
                CurvePoint(self.epoch, *training, evaluation.loss, evaluation.accuracy)
            )
        self._save_checkpoint(evaluation)

    def _save_checkpoint(self, evaluation: Evaluation | None) -> None:
        if not (np.isfinite(self.model.weights).all() and np.isfinite(self.model.statistics).all()):
            self._abort_diverged()
        self.evaluation = evaluation
        self._reset_metrics()
        self._checkpoints = [
            *(checkpoint for checkpoint in self._checkpoints if checkpoint.step < self.step),
            self._create_checkpoint(),
        ]
        max_count = max(min(_MAX_CHECKPOINT_BYTES // (3 * self.model.weights.nbytes), 200), 3)
        if len(self._checkpoints) > max_count:
            del self._checkpoints[1:-1:2]  # every other one, but neither the first nor the last

    def _create_checkpoint(self) -> _Checkpoint:
        return _Checkpoint(
            self.step,
            self.model.weights.copy(),
            self.model.statistics.copy(),
            self._optimizer.state.copy(),
            self.evaluation,
        )

    def _abort_diverged(self) -> None:
        step = self.step
        learning_rate = self.recipe.rate
        self._restore_checkpoint(self._checkpoints[-1])
        if not step:
            raise DivergedError(
                _("The initial loss exceeds {limit:,.0f}. Use smaller weights.").format(
                    limit=_DIVERGENCE_LOSS
                )
            )
        raise DivergedError(
            _(
                "Training diverged at step {step}: the loss exploded at learning rate {rate}. "
                "The weights of step {restored_step} were restored. Lower the learning rate."
            ).format(step=step, rate=format_number(learning_rate), restored_step=self.step)
        )

    def rewind(self) -> None:
        """Restore the latest checkpoint before the current step."""
        self._checkpoints = [
            checkpoint for checkpoint in self._checkpoints if checkpoint.step < self.step
        ] or self._checkpoints[:1]
        self._restore_checkpoint(self._checkpoints[-1])

    def _restore_checkpoint(self, checkpoint: _Checkpoint) -> None:
        self.step = checkpoint.step
        self.evaluation = checkpoint.evaluation
        self.model.weights[...] = checkpoint.weights
        self._optimizer.state[...] = checkpoint.optimizer_state
        self.model.statistics[...] = checkpoint.statistics
        self.model.gradient.fill(0)
        self.curve_points = [point for point in self.curve_points if point.epoch <= self.epoch]
        self._batch_iterator = iter(())
        self._reset_metrics()
