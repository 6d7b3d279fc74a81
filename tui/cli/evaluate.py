"""`convscope evaluate`: evaluate a scene on a dataset."""

import argparse
import json
import os
from argparse import ArgumentParser as Parser
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.reporting import Notify
from convscope.engine.data.mask_dataset import MaskSample
from convscope.engine.files.paths import expand_path
from convscope.engine.files.predictions_file import write_predictions
from convscope.engine.files.write_probe import check_file_writable
from convscope.engine.graph.task_type import TaskType
from convscope.engine.inference import evaluate
from convscope.engine.loading.assumptions import describe_task_assumption
from convscope.engine.loading.loader import SceneLoader, load_scene
from convscope.engine.loading.mask_datasets import find_import_size, load_mask_samples
from convscope.engine.loading.request import SceneRequest
from convscope.engine.scene import Scene
from convscope.engine.training.dataset import Dataset
from convscope.engine.training.evaluation import Evaluation
from convscope.engine.training.mask_evaluation import MaskEvaluation
from convscope.presets.datasets import get_dataset_registry
from convscope.presets.registry import get_registry
from convscope.tui.cli import options as shared
from convscope.tui.cli.console import confirm_overwrite, open_progress_bar, print_diagnostic
from convscope.tui.cli.data_options import (
    describe_dataset_fields,
    load_matched_scene,
    parse_data_options,
)


def add_options(parser: Parser) -> None:
    shared.add_scene_argument(parser)
    shared.add_data_options(parser)
    help_text = _("write each sample's file, label, prediction, confidence and loss")
    parser.add_argument("--out", metavar="CSV", help=help_text)
    shared.add_model_options(parser)
    shared.add_partial_option(parser)
    shared.add_force_option(parser)


def run(options: argparse.Namespace) -> None:
    request = shared.build_scene_request(options)
    notify = cache(print_diagnostic)  # a model that is imported again repeats its notes
    scene = load_scene(get_registry(), request, notify)
    data: Dataset | list[MaskSample]
    if scene.task is TaskType.SEGMENTATION:
        scene, data = _load_masks(options, request, scene, notify)
    else:
        scene, data = load_matched_scene(
            options, request, training=False, scene=scene, notify=notify
        )
        for line in data.description:
            print_diagnostic(line)
    output_path = _validate_output_path(options, getattr(data, "table_paths", ()))
    evaluation = evaluate_with_progress(scene, data, notify)
    if options.json:
        dataset_fields = describe_dataset_fields(data) if isinstance(data, Dataset) else {}
        print(json.dumps(evaluation.to_json() | dataset_fields))
    else:
        print(evaluation)
    if output_path:
        write_predictions(evaluation, output_path)
        print_diagnostic(_("Saved {path}.").format(path=output_path))
    elif not options.json and isinstance(evaluation, Evaluation) and evaluation.is_abbreviated:
        print_diagnostic(_("--json lists every class, and --out FILE.csv every prediction."))


def _load_masks(
    options: argparse.Namespace, request: SceneRequest, scene: Scene, notify: Notify
) -> tuple[Scene, list[MaskSample]]:
    """Return the samples of --data, and the segmenter of `request` at their size."""
    if scene.has_random_weights:
        notify(_("The weights are random."))
    elif assumption := describe_task_assumption(scene):
        notify(assumption)
    data_options = parse_data_options(options, scene)
    samples = load_mask_samples(get_dataset_registry(), options.data, data_options, notify)
    if size := find_import_size(scene, samples):
        scene = SceneLoader(get_registry(), request, notify, size).load()
    return scene, samples


def _validate_output_path(options: argparse.Namespace, table_paths: Iterable[Path]) -> Path | None:
    """Return the --out path, checked before the run so that a typo cannot lose it."""
    if options.out is None:
        return None
    path = expand_path(options.out)
    if path.suffix.lower() != ".csv":
        raise ConvscopeError(_("--out {path} must end in .csv.").format(path=path))
    input_names = filter(None, (options.scene, options.data, options.labels, options.weights))
    input_paths = filter(os.path.exists, [*map(expand_path, input_names), *table_paths])
    if path.exists() and any(map(path.samefile, input_paths)):
        message = _("--out {path} is one of the input files. Choose another name.")
        raise ConvscopeError(message.format(path=path))
    check_file_writable(path)
    confirm_overwrite([path], options.force)
    return path


def evaluate_with_progress(scene: Scene, data: Any, notify: Notify) -> Evaluation | MaskEvaluation:
    notes: list[str] = []
    try:
        with open_progress_bar() as update_progress:
            return evaluate(
                scene,
                data,
                notify=notes.append,
                progress=lambda fraction: update_progress(fraction, lambda: f"{fraction:.0%}"),
            )
    finally:
        for note in notes:  # after the progress bar is cleared
            notify(note)
