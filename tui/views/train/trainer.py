"""Runs training for the Train view, and copies the trained weights into the scene."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from math import ceil
from typing import NamedTuple

from convscope.engine.core.caching import SingleEntryCache
from convscope.engine.core.cancellation import CancelledError
from convscope.engine.core.errors import AmbiguousInputError, ConvscopeError
from convscope.engine.core.i18n import N_, _
from convscope.engine.core.tasks import StepProgress, Task
from convscope.engine.diagnostics.scene_check import check_after_training
from convscope.engine.loading.datasets import build_default_recipe, select_sample
from convscope.engine.scene import Scene
from convscope.engine.training.baselines import compare_with_baseline
from convscope.engine.training.dataset import Dataset, Samples
from convscope.engine.training.evaluation import Evaluation, check_finite, evaluate_incrementally
from convscope.engine.training.model import create_evaluation_model
from convscope.engine.training.recipe import Recipe
from convscope.engine.training.run import CurvePoint, Run
from convscope.presets.datasets import get_dataset_registry
from convscope.tui.state.editor import SceneEditor
from convscope.tui.state.notices import Notices
from convscope.tui.views.shared.data_selection import DataSelection
from convscope.tui.views.shared.frame import Frame

_MAX_NEAR_CHANCE_ACCURACY = 0.7


class StallRemedy(NamedTuple):
    """How to recover from dead weights, which no learning rate can train."""

    keys: str
    hint: str
    title: str
    description: str


RESTART = StallRemedy(
    "m r",
    N_("restart"),
    N_("Restart from the initial weights (m r)"),
    N_("m r restarts from the initial weights."),
)
REINITIALIZE = StallRemedy(
    "m n",
    N_("reinitialize"),
    N_("Reinitialize the weights (m n)"),
    N_("m n reinitializes the weights."),
)


def _is_near_chance(evaluation: Evaluation, data: Dataset) -> bool:
    """Return whether the balanced accuracy is less than twice chance, and low in itself."""
    score = compare_with_baseline(evaluation, len(data.classes)).score
    return score < min(2 / len(data.classes), _MAX_NEAR_CHANCE_ACCURACY)


class Trainer:
    def __init__(self, editor: SceneEditor, notices: Notices, selection: DataSelection) -> None:
        self._editor = editor
        self._notices = notices
        self._selection = selection
        self._recipe_dataset: Dataset | None = None  # the selected dataset at the last sync
        self.recipe = Recipe()
        self.frozen_layers: set[int] = set()
        self.pinned_points: list[CurvePoint] = []
        self.restored_points: list[CurvePoint] = []  # from a slide deck or a shared session
        self.run: Run | None = None
        self.task: Task[None] | None = None
        self.stall_remedy: StallRemedy | None = None  # set while the weights are dead
        self.sample_index = 0
        self._initial_gradients = SingleEntryCache[Task[dict[int, float]]]()
        self._initial_scene: Scene | None = None  # the scene before training
        self._synced_scene = editor.scene  # the scene at the last sync or publish
        self._has_undo_step = False
        # The last run's (recipe, frozen layers). A new run can start once either differs.
        self._finished_config: object = None
        self._accuracies = SingleEntryCache[dict[Samples, float]](Scene.has_same_model_as)

    @property
    def scene(self) -> Scene:
        return self._editor.scene

    @property
    def data(self) -> Dataset:
        """The dataset, matched to the scene's classes. Raises ConvscopeError on a mismatch."""
        if not self.has_data:
            raise ConvscopeError(_("Press i to choose a data set, then Space to train."))
        try:
            return self._selection.match_dataset(training=True)
        except ConvscopeError as error:
            reason = error.reason if isinstance(error, AmbiguousInputError) else error
            message = f"{reason} {_('Or press i to choose a data set and a network.')}"
            raise ConvscopeError(message) from None

    @property
    def has_data(self) -> bool:
        return self.selected_dataset is not None

    @property
    def selected_dataset(self) -> Dataset | None:
        """The selected dataset, whether or not it matches the scene."""
        return None if self._selection.untrainable_source else self._selection.dataset

    def get_gradient_norms(self) -> dict[int, float]:
        """Return each layer's gradient norm: of the run, or else of a run's first batch."""
        if self.run:
            return self.run.compute_gradient_norms()
        norms = self._get_gradient_task().wait()
        check_finite([*norms.values()])
        return norms

    def poll_gradient_norms(self, frame: Frame) -> dict[int, float] | None:
        """Return the gradient norms, or None if they miss the deadline of `frame`."""
        is_ready = self.run is not None or frame.run(self._get_gradient_task())
        return self.get_gradient_norms() if is_ready else None

    def _get_gradient_task(self) -> Task[dict[int, float]]:
        key = self.scene, self.data, self.recipe, frozenset(self.frozen_layers)

        def compute_norms(run: Run) -> Generator[StepProgress, None, dict[int, float]]:
            yield StepProgress(0, is_long=True)
            return run.compute_gradient_norms()

        if (task := self._initial_gradients.value) and isinstance(task.error, CancelledError):
            self._initial_gradients.clear()
        return self._initial_gradients.get(key, lambda: Task(compute_norms(Run(*key))))

    def compute_accuracy(self, samples: Samples) -> float:
        """Return the accuracy of the scene's current weights on `samples`."""
        accuracies = self._accuracies.get(self.scene, dict)
        if samples not in accuracies:
            accuracies[samples] = (
                Task(evaluate_incrementally(create_evaluation_model(self.scene), samples))
                .wait()
                .accuracy
            )
        return accuracies[samples]

    def discard_run(self) -> None:
        self.run = self.task = self._initial_scene = self.stall_remedy = None
        self.restored_points = []

    def sync(self) -> None:
        """Follow changes to the scene. Discard the run if something else changed the model."""
        scene = self.scene
        if (data := self.selected_dataset) is not self._recipe_dataset:
            self._recipe_dataset = data
            self.recipe = build_default_recipe(get_dataset_registry(), data) if data else Recipe()
            self.sample_index = 0
            self.discard_run()
        if scene is not self._synced_scene:
            if not scene.has_same_weights_as(self._synced_scene):
                self.discard_run()
            elif self.run and not self._is_run_current(self.run):
                self.run = self.task = None  # the initial weights are kept, for a restart
            if list(map(type, scene.layers)) != list(map(type, self._synced_scene.layers)):
                self.frozen_layers.clear()
            self._synced_scene = scene
            self._has_undo_step = False

    def _is_run_current(self, run: Run) -> bool:
        """Return whether `run` has the scene's preprocessing, task and class order."""
        has_same_classes = self.scene.labels in (self._synced_scene.labels, run.data.classes)
        return has_same_classes and self.scene.has_same_model_as(self._synced_scene)

    @property
    def points(self) -> list[CurvePoint]:
        return self.run.curve_points if self.run else self.restored_points

    @property
    def is_finished(self) -> bool:
        return self.run is not None and self.run.step >= self.run.total_steps

    def get_or_create_run(self) -> Run:
        """Return the run in progress, or else a new one from the scene's weights."""
        if self.run is None or (
            self.is_finished and self._finished_config != (self.recipe, self.frozen_layers)
        ):
            self.run = Run(self.scene, self.data, self.recipe, self.frozen_layers)
            self._has_undo_step = False
            self._initial_scene = self._initial_scene or self.scene
        if self.is_finished:
            raise ConvscopeError(
                _(
                    "The run is finished. e edits the hyperparameters, m r restarts training, "
                    "and m n reinitializes the weights."
                )
            )
        return self.run

    def rewind(self, to_start: bool) -> None:
        """Rewind the run, or restore its initial weights, as a separate undo step."""
        self.pause()
        self._has_undo_step = False
        if to_start and self._initial_scene:
            self._editor.apply_edit(
                replace(self.scene, explicit_params=self._initial_scene.explicit_params)
            )
            self.run = self.stall_remedy = None
            self._synced_scene = self.scene
        elif self.run:
            self.run.rewind()
            if not (self.run.evaluation and _is_near_chance(self.run.evaluation, self.run.data)):
                self.stall_remedy = None
            self.publish_weights()
            self._has_undo_step = False
        else:
            raise ConvscopeError(
                _("There is no run yet. Space starts one, and m n reinitializes the weights.")
            )

    def train(self, stop_step: int | None = None) -> None:
        self.task = Task(self._train_with_diagnostics(self.get_or_create_run(), stop_step))

    def _train_with_diagnostics(self, run: Run, stop_step: int | None) -> Iterator[object]:
        """Train. After epochs 1, 2, 4... and the last, diagnose an accuracy near chance."""
        last_evaluation = run.evaluation
        for _batch in run.steps(stop_step):
            yield None
            is_due = run.epoch.is_integer() and int(run.epoch).bit_count() == 1
            if run.evaluation is None or run.evaluation is last_evaluation:
                continue
            if not _is_near_chance(run.evaluation, run.data):
                self.stall_remedy = None
            elif is_due or run.step == run.total_steps:
                yield from self._diagnose(run)
            last_evaluation = run.evaluation

    def _diagnose(self, run: Run) -> Iterator[object]:
        """Show the most likely problem, and set `stall_remedy` if the network is dead."""
        samples = run.data.validation
        report = yield from check_after_training(get_dataset_registry(), run.model.scene(), samples)
        findings = report.findings
        is_at_chance = any(item.kind == "chance" for item in findings)
        causes = [
            item for item in findings if item.kind != "chance" and (item.is_severe or is_at_chance)
        ]
        if any(item.kind in ("dead", "saturated") for item in causes):
            self.stall_remedy = self.stall_remedy or (yield from self._choose_remedy(run.data))
            self._notices.show_error(f"{causes[0].text} {_(self.stall_remedy.description)}")
            return
        self.stall_remedy = None
        if causes:
            self._notices.show_error(causes[0].text)

    def _choose_remedy(self, data: Dataset) -> Generator[None, None, StallRemedy]:
        """A restart does not help if the initial weights were trained and already dead."""
        scene = self._initial_scene
        if scene is None or scene.has_random_weights:
            return RESTART
        evaluation = yield from evaluate_incrementally(
            create_evaluation_model(scene), data.validation
        )
        return REINITIALIZE if _is_near_chance(evaluation, data) else RESTART

    def tick(self) -> bool:
        task = self.task
        if task is None or not task.advance():
            return task is None
        self.publish_weights()
        if task.is_done:
            self.task = None
            self._finished_config = (self.recipe, set(self.frozen_layers))
            if task.error_message:
                self._notices.show_error(task.error_message)
        return True

    def pause(self) -> None:
        if self.task:
            self.task = None
            self.publish_weights()

    def publish_weights(self) -> None:
        """Copy the run's weights into the scene. All calls in one run share one undo step."""
        assert self.run is not None
        trained = replace(self.scene, explicit_params=self.run.model.scene().explicit_params)
        if source := self._selection.source:  # Data chose it, so the scene does not record it yet
            name = None if source.options.classes else source.name
            trained = replace(trained, data=name, trained_on=None)
        self._has_undo_step |= self._editor.apply_edit(trained, amend=self._has_undo_step)
        self._editor.change_highlights.clear()
        self._synced_scene = self.scene

    def set_recipe(self, recipe: Recipe) -> None:
        """Set the hyperparameters. A new optimizer, batch size or seed discards the run."""
        old_recipe = self.recipe
        self.recipe = recipe
        if self.run and (old_recipe.optimiser, old_recipe.batch, old_recipe.seed) == (
            recipe.optimiser,
            recipe.batch,
            recipe.seed,
        ):
            self.recipe = self.run.recipe = replace(
                recipe, epochs=max(recipe.epochs, ceil(self.run.epoch))
            )
            if self.task and self.run.step < self.run.total_steps:
                self.train()
        else:
            self.pause()
            self.run = None

    def show_sample(self, index: int) -> None:
        """Make validation sample `index` the input. During a run this adds no undo step."""
        self.sample_index = index % len(self.data.validation)
        scene = select_sample(get_dataset_registry(), self.scene, self.data, self.sample_index)
        if self._editor.apply_edit(scene, amend=self._has_undo_step) and self._has_undo_step:
            self._synced_scene = scene
        self._editor.change_highlights.clear()
