"""`convscope train`: train a network and evaluate it on the validation set."""

import argparse
import signal
import time
from argparse import ArgumentParser as Parser
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from convscope.engine.core import limits
from convscope.engine.core.arrays import format_shape
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _, ngettext
from convscope.engine.core.number_format import format_number
from convscope.engine.core.reports import format_blocks
from convscope.engine.core.tasks import Task
from convscope.engine.core.text import sanitize_text
from convscope.engine.diagnostics.scene_check import check_after_training
from convscope.engine.files.autosave import AutosaveFile
from convscope.engine.files.autosave_file import Document
from convscope.engine.files.disk import find_unused_path, get_mtime_ns
from convscope.engine.files.paths import get_toml_path
from convscope.engine.files.scene_file import write_scene
from convscope.engine.loading.loader import SceneLoader
from convscope.engine.loading.networks import parse_network_text
from convscope.engine.loading.sources import detect_source
from convscope.engine.scene import Scene
from convscope.engine.training.dataset import Dataset
from convscope.engine.training.evaluation import Evaluation
from convscope.engine.training.recipe import Recipe
from convscope.engine.training.run import DivergedError, Run
from convscope.presets import datasets
from convscope.presets.datasets import get_dataset_registry
from convscope.presets.registry import get_registry
from convscope.tui.cli import options as shared
from convscope.tui.cli.console import (
    discard_stdout_after_hangup,
    is_stderr_terminal,
    open_progress_bar,
    print_diagnostic,
)
from convscope.tui.cli.data_options import (
    load_dataset_from_options,
    load_matched_scene,
    print_evaluation,
)
from convscope.tui.cli.evaluate import evaluate_with_progress
from convscope.tui.cli.hyperparameter_options import (
    add_hyperparameter_options,
    build_recipe,
    parse_frozen_layers,
)
from convscope.tui.cli.scene_output import validate_scene_output
from convscope.tui.state.autosaver import get_default_autosaves


def add_options(parser: Parser) -> None:
    shared.add_data_options(parser)
    parser.add_argument(
        "--net",
        metavar="NET",
        help=_("a network in notation, or a scene or model to continue training"),
    )
    parser.add_argument("--out", metavar="FILE", help=_("save the trained scene"))
    add_hyperparameter_options(parser)
    shared.add_model_options(parser)
    shared.add_partial_option(parser)
    shared.add_force_option(parser)


def run(options: argparse.Namespace) -> int:
    output_path = validate_scene_output(options)
    initial_mtime_ns = output_path and get_mtime_ns(output_path)
    scene, dataset = _load_initial_scene(options)
    recipe = build_recipe(options, dataset)
    if output_path:
        limits.check_text_element_count(scene.input.size)
    training_run = Run(scene, dataset, recipe, parse_frozen_layers(options, scene))
    for line in dataset.description:
        print_diagnostic(line)
    start_time = time.monotonic()
    divergence_error = None
    with _defer_stop_signals() as stop:
        try:
            with open_progress_bar() as update_progress:
                for _batch in training_run.steps(should_validate=is_stderr_terminal()):
                    update_progress(
                        training_run.step / training_run.total_steps,
                        lambda: _format_progress(training_run),
                    )
                    if stop.is_requested:
                        break
            list(training_run.validate())
        except DivergedError as error:
            divergence_error = error
        seconds = time.monotonic() - start_time
        trained_scene = training_run.model.scene()
        is_finished = training_run.step == training_run.total_steps and not divergence_error
        current_mtime_ns = output_path and get_mtime_ns(output_path)
        if (
            output_path
            and current_mtime_ns is not None
            and not (is_finished and current_mtime_ns == initial_mtime_ns)
        ):
            print_diagnostic(_("{path} was not overwritten.").format(path=output_path))
            suffix_pattern = ".new{}.toml" if is_finished else ".unfinished{}.toml"
            output_path = (
                find_unused_path(output_path, suffix_pattern) if training_run.step else None
            )
        if output_path:
            _save_trained_scene(trained_scene, output_path, get_toml_path(options.net or ""))
            if divergence_error or options.json:
                print_diagnostic(_("Saved {path}.").format(path=output_path))
    discard_stdout_after_hangup()
    if divergence_error:
        raise divergence_error
    assert training_run.evaluation is not None
    statistics = {
        "samples": len(dataset.train),
        "epochs": training_run.epoch,
        "seconds": seconds,
        "parameters": scene.network.parameter_count,
    }
    predictions = _predict_unlabeled(trained_scene, training_run.data) if is_finished else None
    fields: dict[str, object] = dict(statistics)
    if predictions and options.json:
        fields["predictions"] = predictions.list_unlabeled_predictions()
    elif predictions:
        print(format_blocks(predictions.build_prediction_table()))
        print_diagnostic(_("`convscope evaluate` with --out FILE.csv writes every prediction."))
    print_evaluation(training_run.evaluation, dataset, fields, options.json)
    if not options.json:
        summary = ngettext(
            "{parameters:,} parameters, {epochs:.3g} epoch of {samples:,} images, {seconds:.1f} s.",
            "{parameters:,} parameters, {epochs:.3g} epochs of {samples:,} images, "
            "{seconds:.1f} s.",
            1 if training_run.epoch == 1 else 2,  # a fraction takes the plural
        )
        print(summary.format(**statistics))
        saved_message = _("Saved: `convscope {path}` opens it.").format(path=output_path)
        print(
            sanitize_text(saved_message)
            if output_path
            else _("The weights were not saved. --out FILE.toml saves them.")
        )
    if is_finished:
        _report_findings(trained_scene, training_run.data)
    if stop.is_requested:
        print_diagnostic(_("stopped early, at epoch {epoch:.3g}.").format(epoch=training_run.epoch))
    return 0


def _predict_unlabeled(scene: Scene, dataset: Dataset) -> Evaluation | None:
    """Return the predictions for images without labels. An error there does not fail the run."""
    if dataset.unlabeled is None:
        return None
    unlabeled_dataset = replace(dataset, validation=dataset.unlabeled, unlabeled=None)
    try:
        evaluation = evaluate_with_progress(scene, unlabeled_dataset, print_diagnostic)
    except ConvscopeError as error:
        print_diagnostic(str(error))
        return None
    assert isinstance(evaluation, Evaluation)
    return evaluation


def _report_findings(scene: Scene, dataset: Dataset) -> None:
    """Print the severe findings, or all of them if the only severe one is chance accuracy."""
    findings = (
        Task(check_after_training(get_dataset_registry(), scene, dataset.validation))
        .wait()
        .findings
    )
    severe_findings = [finding for finding in findings if finding.is_severe]
    is_unexplained = [finding.kind for finding in severe_findings] == ["chance"]
    for finding in findings if is_unexplained else severe_findings:
        print_diagnostic(finding.text)


def _load_initial_scene(options: argparse.Namespace) -> tuple[Scene, Dataset]:
    """Return the scene and dataset. A scene keeps its weights; notation gets random ones."""
    registry = get_registry()
    name = options.net
    seed = Recipe(seed=options.seed or 0).seed
    request = replace(shared.build_scene_request(options), net=None)
    architecture = registry.find_network(name) if name else None
    if name and architecture is None and detect_source(registry, name).has_weights:
        return load_matched_scene(options, replace(request, source=name), training=True)
    dataset = load_dataset_from_options(options, None)
    layers = None
    if architecture is not None:
        layers = architecture.layers
        if architecture.input_shape != dataset.shape:
            message = _("{name} uses the data set's input shape, {shape}.")
            print_diagnostic(message.format(name=name, shape=format_shape(dataset.shape)))
    elif name:
        layers = parse_network_text(
            registry, name, dataset.shape, print_diagnostic
        ).require_no_constants()
    scene = datasets.untrained(dataset, layers, seed)
    return SceneLoader(registry, request, print_diagnostic).apply_model_options(scene), dataset


def _save_trained_scene(scene: Scene, path: Path, original: Path | None) -> None:
    """Write `scene` to `path`. On failure, store it as an autosave before raising."""
    try:
        write_scene(scene, path, original)
    except ConvscopeError as save_error:
        autosave = AutosaveFile(get_default_autosaves())
        try:
            autosave.write(Document(scene, path.name, unsaved=True))
        except ConvscopeError:
            raise save_error from None
        finally:
            autosave.release()
        message = _("{problem} The trained weights were autosaved: `convscope recent` lists them.")
        raise ConvscopeError(message.format(problem=save_error)) from None


@dataclass
class _StopFlag:
    """Lock-free, unlike `threading.Event`: a second signal can interrupt the first's handler."""

    is_requested: bool = False

    def handle_signal(self, _signal_number: int, _frame: object) -> None:
        self.is_requested = True


@contextmanager
def _defer_stop_signals() -> Iterator[_StopFlag]:
    """Make SIGINT, SIGTERM and SIGHUP set the yielded flag instead of ending the process."""
    stop = _StopFlag()
    signal_numbers = [
        getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
    ]
    previous_handlers = {
        number: signal.signal(number, stop.handle_signal)
        for number in signal_numbers
        if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGINT
    }
    try:
        yield stop
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _format_progress(run: Run) -> str:
    text = _("epoch {epoch:.1f}/{epochs}").format(epoch=run.epoch, epochs=run.recipe.epochs)
    if run.curve_points:
        text += "  " + _("loss {loss}  validation accuracy {accuracy:.1%}").format(
            loss=format_number(run.curve_points[-1].loss, 6),
            accuracy=run.curve_points[-1].validation_accuracy,
        )
    return text
