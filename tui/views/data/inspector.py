"""What the Data view's pages share: the samples, their results, the sort and the filter."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.core.caching import SingleEntryCache
from convscope.engine.core.errors import AmbiguousInputError, ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.tasks import Task
from convscope.engine.graph.task_type import TaskType
from convscope.engine.scene import Scene
from convscope.engine.training.class_counts import ClassCounts
from convscope.engine.training.dataset import Dataset, Samples
from convscope.engine.training.sample_results import SampleResults
from convscope.tui.bindings.keymaps import SORT_KEYS
from convscope.tui.state.editor import SceneEditor
from convscope.tui.views.shared.data_selection import DataSelection

_DESCENDING_SORT_KEYS = ("loss",)


class SceneComputation[Result]:
    """A result and the task that fills it in, valid for one network, weights and preprocessing."""

    def __init__(self) -> None:
        self._scene: Scene | None = None
        self._subject: object = None
        self._entry: tuple[Result, Task[None]] | None = None

    def get(
        self,
        scene: Scene,
        subject: object,
        create: Callable[[], Result],
        start: Callable[[Result], Iterator[None]],
    ) -> tuple[Result, Task[None]]:
        """Return the result and its task. Restart unless only the input or target has changed."""
        is_current = self._scene is scene or (self._scene and self._scene.has_same_model_as(scene))
        if self._entry is None or not is_current or subject != self._subject:
            if self._entry:
                self._entry[1].cancel()
            result = create()
            self._entry = result, Task(start(result))
        self._scene = scene
        self._subject = subject
        return self._entry


@dataclass(frozen=True)
class SampleListing:
    """The order of the samples, and the class indices that they are filtered by."""

    sort_key: str = "loss"
    is_reversed: bool = False
    label: int | None = None
    prediction: int | None = None

    @property
    def is_filtered(self) -> bool:
        return (self.label, self.prediction) != (None, None)

    def is_descending(self, sort_key: str) -> bool:
        return (sort_key in _DESCENDING_SORT_KEYS) != self.is_reversed


class Inspector:
    def __init__(self, editor: SceneEditor, selection: DataSelection) -> None:
        self._editor = editor
        self.selection = selection
        self.listing = SampleListing()
        self.prefers_train_split = False
        self._evaluations = [SceneComputation[SampleResults]() for _split in range(2)]
        self._dataset_cache = SingleEntryCache[Dataset]()
        self._name_ranks = SingleEntryCache[Array]()
        self._class_counts = SingleEntryCache[ClassCounts]()
        self._pair_counts = SingleEntryCache[dict[tuple[int, int], int]]()

    @property
    def scene(self) -> Scene:
        return self._editor.scene

    @property
    def dataset(self) -> Dataset:
        """The data set, matched to the scene's classes. Raises ConvscopeError on a mismatch."""
        try:
            return self._dataset_cache.get(
                (self.scene, self.selection.dataset), partial(self.selection.match_dataset, False)
            )
        except ConvscopeError as error:
            reason = error.reason if isinstance(error, AmbiguousInputError) else error
            raise ConvscopeError(f"{reason} {_('Press i to choose a data set.')}") from None

    @property
    def is_train_split(self) -> bool:
        return self.prefers_train_split and len(self.dataset.train) > 0

    @property
    def samples(self) -> Samples:
        return self.dataset.train if self.is_train_split else self.dataset.evaluation_samples

    @property
    def class_names(self) -> Sequence[str]:
        """The names that label indices, or the columns of a table of targets, refer to."""
        has_classes = self.dataset.classes and not self.samples.has_target_table
        return self.dataset.classes if has_classes else self.scene.class_names

    @property
    def has_predictions(self) -> bool:
        return bool(self.scene.output_names)

    @property
    def predicts_classes(self) -> bool:
        return self.has_predictions and self.scene.task is not TaskType.REGRESSION

    @property
    def has_labels(self) -> bool:
        return bool(self.results.is_labeled.any())

    def get_evaluation(self, is_train_split: bool) -> tuple[SampleResults, Task[None]]:
        """Return one split's results for the current scene, and the task that computes them."""
        samples = self.dataset.train if is_train_split else self.dataset.evaluation_samples
        return self._evaluations[is_train_split].get(
            self.scene,
            samples,
            partial(SampleResults, self.scene, samples),
            SampleResults.evaluate if self.has_predictions else lambda results: iter(()),
        )

    @property
    def results(self) -> SampleResults:
        return self.get_evaluation(self.is_train_split)[0]

    @property
    def task(self) -> Task[None]:
        return self.get_evaluation(self.is_train_split)[1]

    @property
    def results_version(self) -> object:
        """A cache key that changes whenever `results` does."""
        results = self.results
        return results, results.processed_count

    @property
    def class_counts(self) -> ClassCounts:
        count_classes = partial(self.results.count_classes, len(self.class_names))
        return self._class_counts.get(self.results_version, count_classes)

    @property
    def pair_counts(self) -> dict[tuple[int, int], int]:
        return self._pair_counts.get(self.results_version, self.results.count_pairs)

    @property
    def sort_keys(self) -> list[str]:
        """The columns that the task and the data have."""
        has_column = {
            "name": True,
            "label": self.has_labels,
            "prediction": self.has_predictions,
            "confidence": self.predicts_classes,
            "loss": self.has_labels and self.has_predictions,
        }
        return [key for key in SORT_KEYS if has_column[key]]

    @property
    def sort_key(self) -> str:
        return self._resolve_sort_key(self.listing)

    def _resolve_sort_key(self, listing: SampleListing) -> str:
        keys = self.sort_keys
        return listing.sort_key if listing.sort_key in keys else keys[0]

    def list_samples(self, listing: SampleListing, has_only_errors: bool = False) -> Array:
        """Return the sorted indices of the samples that pass the filter. Missing values go last."""
        results = self.results
        is_listed = results.is_error.copy() if has_only_errors else np.ones_like(results.is_error)
        if listing.label is not None:
            is_listed &= _find_class(results.samples.labels, listing.label)
        if listing.prediction is not None:
            is_listed &= results.has_prediction
            is_listed &= _find_class(results.predictions, listing.prediction)
        indices = np.flatnonzero(is_listed)
        sort_key = self._resolve_sort_key(listing)
        values = self._get_sort_values(results, sort_key)[indices]
        is_descending = listing.is_descending(sort_key)
        return np.asarray(indices[np.argsort(-values if is_descending else values, kind="stable")])

    def _get_sort_values(self, results: SampleResults, sort_key: str) -> Array:
        """Return (N,) numbers, with NaN for a missing value."""
        samples = results.samples
        match sort_key:
            case "loss":
                return results.losses
            case "confidence":
                return results.confidences
            case "label":
                return np.where(results.is_labeled, self._to_scalars(samples.labels), np.nan)
            case "prediction":
                predictions = self._to_scalars(results.predictions)
                return np.where(results.has_prediction, predictions, np.nan)
        return self._name_ranks.get(
            samples, lambda: samples.get_names().argsort(kind="stable").argsort()
        )

    def _to_scalars(self, values: Array) -> Array:
        """Reduce each row of a table to its first output, or to the index of its first class."""
        if values.ndim == 1:
            return values
        return np.asarray(values.argmax(axis=1) if self.predicts_classes else values[:, 0])


def _find_class(classes: Array, class_index: int) -> Array:
    """Return an (N,) mask for (N,) class indices, or for an (N, classes) table of 0 and 1."""
    return np.asarray(classes == class_index if classes.ndim == 1 else classes[:, class_index] == 1)
