"""The samples that `check` runs on, and what it needs to know about their source."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.preprocessing import Preprocessing
from convscope.engine.diagnostics.trials import Steps
from convscope.engine.scene import Scene
from convscope.engine.training.class_mapping import normalize_class_name
from convscope.engine.training.dataset import ClassOrder, Dataset, Samples

_MIN_SAMPLES = 48
_MAX_SAMPLES = 1000
_MAX_OPERATIONS = 100_000_000_000
_MAX_PIXEL_COUNT = 40_000_000
_PIXELS_PER_STEP = 50_000


class ClassMatching(Enum):
    """How the data's classes were matched with the outputs, and so which option reorders them."""

    BY_NAME = auto()  # --labels renames the outputs
    BY_ORDER = auto()  # the outputs have no names, and --classes orders the data's
    BY_NUMBER = auto()  # the data's classes are numbers, and --classes names them

    @classmethod
    def detect(cls, scene: Scene, dataset: Dataset) -> ClassMatching:
        """`scene` and `dataset` are as they were loaded, before `match_dataset`."""
        if any("," in name for name in (*dataset.classes, *scene.labels)):
            return cls.BY_NAME  # --classes cannot quote a comma
        data_names = set(map(normalize_class_name, dataset.classes))
        if dataset.order is ClassOrder.EXPLICIT:
            # Replacing the user's --classes reorders only if it lists the data's own names.
            is_reordered = not data_names.isdisjoint(
                map(normalize_class_name, dataset.directory_order)
            )
            return cls.BY_ORDER if is_reordered and not scene.labels else cls.BY_NAME
        if not scene.labels:
            return cls.BY_ORDER
        is_numbered = data_names.isdisjoint(map(normalize_class_name, scene.labels))
        return cls.BY_NUMBER if is_numbered else cls.BY_NAME

    def format_options(
        self, names: Sequence[str], output_indices: Sequence[int]
    ) -> tuple[str, str]:
        """Return the option that matches the class `names[i]` with output `output_indices[i]`."""
        order = (
            output_indices
            if self is ClassMatching.BY_NUMBER
            else np.argsort(output_indices).tolist()
        )
        ordered_names = [names[int(index)] for index in order]
        if self is not ClassMatching.BY_NAME:
            return "--classes", ",".join(ordered_names)
        text = io.StringIO()
        csv.writer(text, lineterminator="").writerow(ordered_names)
        return "--labels", text.getvalue()


@dataclass(frozen=True)
class CheckData:
    samples: Samples  # the labels are output indices; images may be lazy, and labels missing
    is_training_data: bool = False  # the scene was just trained on it, so no cause is searched for
    class_matching: ClassMatching = ClassMatching.BY_NAME
    is_iterable: bool = False  # it came from Python, where options do not apply
    # Set if the images are tensors as the module receives them: the preprocessing that they
    # should have had, according to the scene.
    stated_preprocessing: Preprocessing | None = None


def get_sample_count(scene: Scene) -> int:
    """Return the number of samples that each hypothesis is tested on."""
    affordable_count = min(
        _MAX_OPERATIONS // scene.network.operation_count, _MAX_PIXEL_COUNT // scene.input.size
    )
    return min(max(affordable_count, _MIN_SAMPLES), _MAX_SAMPLES)


def select_labeled(samples: Samples) -> Samples:
    """Return the labeled samples, or all if none is labeled."""
    is_labeled = samples.is_labeled
    return samples if is_labeled.all() or not is_labeled.any() else samples.select(is_labeled)


def load_random_samples(scene: Scene, samples: Samples) -> Steps[Samples]:
    """Return a subset in memory. It is shuffled, so any prefix of it is a random sample too."""
    indices = np.random.default_rng(0).permutation(len(samples))[: get_sample_count(scene)]
    step = _PIXELS_PER_STEP // scene.input.size + 1
    parts = []
    for start in range(0, len(indices), step):
        parts.append(samples.select(indices[start : start + step]).load())
        yield None
    if not (readable_parts := list(filter(len, parts))):
        message = _("None of the images can be read. {error}")
        raise ConvscopeError(message.format(error=next(iter(samples.read_errors.values()), "")))
    return Samples.concatenate(readable_parts)


def build_fallback_samples(scene: Scene) -> Samples:
    """Return the scene's input, and noise with the same range."""
    max_pixel_value = scene.preprocessing.max_pixel_value
    noise = np.random.RandomState(0).uniform(0, 1, scene.input.shape)
    noise = scene.input.min() + noise * (np.ptp(scene.input) or max_pixel_value)
    return Samples(np.stack([scene.input, noise]), np.zeros(2, int), max_pixel_value)


def convert_to_tensors(scene: Scene, samples: Samples) -> tuple[Scene, CheckData]:
    """Move the preprocessing from `scene` into `samples`, which were a data loader's tensors.

    A preprocessing fix is then a transform to append to the loader's.
    """
    batch = np.moveaxis(samples.get_pixels(), 0, -1) / samples.max_pixel_value
    tensors = np.moveaxis(scene.preprocessing.prepare_batch(batch), -1, 0)
    data = CheckData(
        replace(samples, images=tensors, max_pixel_value=1),
        is_iterable=True,
        stated_preprocessing=scene.preprocessing,
    )
    tensor_scene = replace(
        scene, input=scene.network_input, preprocessing=Preprocessing(), data=None, trained_on=None
    )
    return tensor_scene, data
