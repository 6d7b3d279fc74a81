"""The entry points: `check` for Python, and generators for the app."""

from contextlib import suppress
from typing import Any

import numpy as np

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.reporting import Notify
from convscope.engine.core.tasks import Task
from convscope.engine.diagnostics.check_data import (
    CheckData,
    ClassMatching,
    convert_to_tensors,
    get_sample_count,
)
from convscope.engine.diagnostics.checks import CheckRun
from convscope.engine.diagnostics.input_range import InputStatistics, find_input_problems
from convscope.engine.diagnostics.report import CheckReport, Finding
from convscope.engine.diagnostics.trials import Steps, ignore_overflow
from convscope.engine.inference import print_note, require_scene
from convscope.engine.interop.named_weights import NORMALIZATION_LAYER_NAME
from convscope.engine.loading.datasets import DatasetRegistry, match_dataset
from convscope.engine.loading.samples import is_stored_dataset, load_samples, read_stored_dataset
from convscope.engine.scene import Scene
from convscope.engine.training.class_mapping import align_classes
from convscope.engine.training.dataset import Samples


def check(
    scene: Scene,
    data: Any = None,
    *,
    preprocessed: bool | None = None,
    notify: Notify = print_note,
    registry: DatasetRegistry | None = None,
) -> CheckReport:
    """Find why `scene` is inaccurate, by testing hypotheses on a sample of `data`.

    Args:
        data: a path, or any iterable of (image, label), such as a `Dataset` or a `DataLoader`.
            Without it, only the checks that need no labels run, on the scene's input and on noise.
        preprocessed: whether arrays are what the module receives, as for `evaluate`.
        notify: receives a note for everything that was assumed.
        registry: the built-in data sets, on one of which the scene may have been trained.

    Returns:
        The findings, the likeliest cause first. `fixed_scene` has all of their fixes.
    """
    require_scene(scene)
    check_data = None
    checked_scene = scene
    if is_stored_dataset(data):
        dataset = read_stored_dataset(scene, data, notify)
        class_matching = ClassMatching.detect(scene, dataset)
        scene, dataset = match_dataset(scene, dataset, notify, training=False)
        checked_scene = scene
        check_data = CheckData(dataset.validation, class_matching=class_matching)
    elif data is not None:
        scene, samples = load_samples(scene, data, get_sample_count(scene), notify, preprocessed)
        checked_scene = scene
        check_data = CheckData(samples, is_iterable=True)
        if samples.max_pixel_value == 1 if preprocessed is None else preprocessed:
            checked_scene, check_data = convert_to_tensors(scene, samples)
    run = check_model if check_data else check_model_and_input
    report = Task(run(registry or {}, checked_scene, check_data)).wait()
    if fixes := [finding.fix for finding in report.findings if finding.fix]:
        report.fixed_scene = fixes[-1].apply(scene)
    return report


def check_model_and_input(
    registry: DatasetRegistry, scene: Scene, data: CheckData | None
) -> Steps[CheckReport]:
    """Run `check_model`, and then `check_input` unless the data already shows an input problem."""
    report = yield from check_model(registry, scene, data)
    if not any(finding.kind in ("preprocessing", "input-range") for finding in report.findings):
        cause_count = sum(finding.fix is not None for finding in report.findings)
        report.findings[cause_count:cause_count] = check_input(registry, scene)
    return report


def check_model(
    registry: DatasetRegistry, scene: Scene, data: CheckData | None
) -> Steps[CheckReport]:
    """Run the checks on `data`, or else on the scene's built-in dataset, or else on its input."""
    data = data or _load_validation_data(registry, scene)
    run = CheckRun(scene, data, _get_training_statistics(registry, scene))
    yield from ignore_overflow(run.run_steps())
    return run.report


def check_input(registry: DatasetRegistry, scene: Scene) -> list[Finding]:
    """Return the findings from comparing the scene's input with its training images."""
    statistics = _get_training_statistics(registry, scene)
    samples = Samples(scene.input[None], np.zeros(1, int), scene.preprocessing.max_pixel_value)
    return find_input_problems(scene, samples, statistics) if statistics else []


def check_after_training(
    registry: DatasetRegistry, scene: Scene, samples: Samples
) -> Steps[CheckReport]:
    """Check a scene on the validation `samples` of the dataset that it was just trained on."""
    return check_model(registry, scene, CheckData(samples, is_training_data=True))


def _load_validation_data(registry: DatasetRegistry, scene: Scene) -> CheckData | None:
    """Return the validation split of the scene's built-in dataset, if they are still compatible."""
    if preset := registry.get(scene.data or ""):
        with suppress(ConvscopeError):
            return CheckData(align_classes(preset.load(), scene, training=False).validation)
    return None


def _get_training_statistics(registry: DatasetRegistry, scene: Scene) -> InputStatistics | None:
    if trained_on := scene.trained_on:
        return InputStatistics(trained_on.peak / trained_on.scale, trained_on.border)
    if preset := registry.get(scene.data or ""):
        return InputStatistics(1, preset.load().validation.compute_border_mean())
    if not scene.preprocessing.is_assumed or scene.layers[0].name == NORMALIZATION_LAYER_NAME:
        return InputStatistics(1, None)
    return None
