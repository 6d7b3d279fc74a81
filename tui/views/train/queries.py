"""The lesson queries of the Train view."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

from convscope.engine.analysis.neurons import require_weighted_layer
from convscope.engine.core.i18n import _
from convscope.engine.course.query_language import Percentage, QueryPendingError, query
from convscope.engine.training.dataset import Samples
from convscope.engine.training.run import CurvePoint
from convscope.tui.views.train.backprop import BackpropPage
from convscope.tui.views.train.compare import ComparePage
from convscope.tui.views.train.trainer import Trainer


@dataclass(frozen=True)
class TrainingQueries:
    trainer: Trainer
    backprop: BackpropPage
    compare: ComparePage

    @query("epochs-left")
    def query_epochs_left(self) -> float:
        run = self.trainer.run
        return self.trainer.recipe.epochs - (run.epoch if run and not self.trainer.task else 0)

    @query("accuracy")
    def query_accuracy(self) -> Percentage:
        """Return the validation accuracy. During a run, it is that of the last evaluation."""
        trainer = self.trainer
        if trainer.run and trainer.run.evaluation and (trainer.task or trainer.is_finished):
            return Percentage(trainer.run.evaluation.accuracy)
        return self._compute_accuracy(trainer.data.validation)

    @query("train-accuracy")
    def query_train_accuracy(self) -> Percentage:
        return self._compute_accuracy(self.trainer.data.train)

    def _compute_accuracy(self, samples: Samples) -> Percentage:
        if self.trainer.task or self.trainer.scene.has_random_weights:
            raise QueryPendingError(_("Nothing has been trained yet."))
        return Percentage(self.trainer.compute_accuracy(samples))

    @query("rate")
    def query_rate(self) -> float:
        return self.trainer.recipe.rate

    @query("frozen")
    def query_frozen(self, layer: int) -> int:
        return int(layer in self.trainer.frozen_layers)

    @query("gradient-size")
    def query_gradient_size(self, layer: int) -> float:
        require_weighted_layer(self.trainer.scene, layer)
        return self.trainer.get_gradient_norms().get(layer, 0)

    @query("gradient")
    def query_gradient(self) -> float:
        return self.backprop.compute_weight_step().gradient

    @query("slope")
    def query_slope(self) -> float:
        return self.backprop.compute_weight_step().finite_difference

    @query("positions")
    def query_positions(self) -> int:
        return self.backprop.compute_weight_step().products.size

    def _get_mean_metric(
        self, row: int, get_metric: Callable[[CurvePoint], float], epoch: int | None = None
    ) -> Percentage:
        """Return a metric's mean over the seeds, at `epoch` or else at the end of training."""
        points = (
            next(
                (candidate for candidate in run.curve_points if epoch and candidate.epoch >= epoch),
                run.curve_points[-1],
            )
            for run in self.compare.get_finished_network(row).stable_runs
        )
        return Percentage(fmean(map(get_metric, points)))

    @query("score")
    def query_score(self, row: int) -> Percentage:
        return self._get_mean_metric(row, lambda point: point.validation_accuracy)

    def _get_final_accuracies(self, row: int) -> list[float]:
        return [
            run.curve_points[-1].validation_accuracy
            for run in self.compare.get_finished_network(row).stable_runs
        ]

    @query("worst-score")
    def query_worst_score(self, row: int) -> Percentage:
        return Percentage(min(self._get_final_accuracies(row)))

    @query("best-score")
    def query_best_score(self, row: int) -> Percentage:
        return Percentage(max(self._get_final_accuracies(row)))

    @query("train-score")
    def query_train_score(self, row: int) -> Percentage:
        return self._get_mean_metric(row, lambda point: point.accuracy)

    @query("moved-score")
    def query_moved_score(self, row: int) -> Percentage:
        return Percentage(fmean(self.compare.get_finished_network(row).shifted_accuracies))

    @query("gap")
    def query_gap(self, row: int, epoch: int | None = None) -> Percentage:
        return self._get_mean_metric(row, lambda point: point.generalization_gap, epoch)

    @query("drop")
    def query_drop(self, row: int) -> Percentage:
        """Return the accuracy that is lost when the images are shifted by one pixel."""
        return Percentage(self.query_score(row) - self.query_moved_score(row))

    @query("lead")
    def query_lead(self, row: int, other: int) -> Percentage:
        return Percentage(self.query_score(row) - self.query_score(other))

    @query("rival-parameters")
    def query_rival_parameters(self, row: int) -> int:
        return self.compare.get_finished_network(row).network.parameter_count
