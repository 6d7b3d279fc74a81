"""`convscope SCENE --data DATA`: load both, and open the app in the Data view."""

import argparse

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.reporting import Notify
from convscope.engine.files.autosave_file import Document
from convscope.engine.graph.task_type import TaskType
from convscope.engine.loading.inspection import match_for_inspection
from convscope.engine.loading.loader import load_scene, load_scene_and_dataset
from convscope.engine.scene import Scene
from convscope.engine.training.dataset import Dataset
from convscope.presets import datasets
from convscope.presets.registry import get_registry
from convscope.tui.app.controller import Controller
from convscope.tui.app.launch import launch_document
from convscope.tui.cli.console import load_preferences, open_progress_bar
from convscope.tui.cli.data_options import parse_data_options
from convscope.tui.cli.options import build_scene_request
from convscope.tui.state.workspace import get_document_name
from convscope.tui.views.shared.data_selection import DatasetSource


def load_scene_for_inspection(options: argparse.Namespace, notify: Notify) -> tuple[Scene, Dataset]:
    """Return the scene on the first image of --data, and that data set as it was read."""
    if options.scene is None:
        raise ConvscopeError(_("--data needs a scene or a model: convscope MODEL --data DATA"))
    if options.input:
        raise ConvscopeError(_("--input and --data both set the input. Use one of them."))

    def read_dataset(scene: Scene) -> Dataset:
        with open_progress_bar() as update_progress:
            return datasets.open_dataset(
                options.data,
                notify,
                lambda fraction: update_progress(fraction, lambda: _("loading")),
                parse_data_options(options, scene),
            )

    request = build_scene_request(options)
    scene = load_scene(get_registry(), request, notify)
    if scene.task is TaskType.SEGMENTATION:
        raise ConvscopeError(
            _("The task is segmentation. `convscope evaluate` computes its IoU from masks.")
        )
    scene, dataset = load_scene_and_dataset(get_registry(), request, read_dataset, notify, scene)
    return match_for_inspection(scene, dataset, notify), dataset


def launch_on_data(options: argparse.Namespace) -> int:
    """Run the app, and return its exit status."""
    notes: list[str] = []
    scene, dataset = load_scene_for_inspection(options, notes.append)

    def open_data_view(controller: Controller) -> None:
        controller.switcher.reset("Data")
        source = DatasetSource(options.data, parse_data_options(options, scene))
        controller.switcher.data.select(dataset, source)
        for note in dict.fromkeys(notes):  # a model that is imported again repeats its notes
            controller.workspace.notices.show_message(note)

    document = Document(scene, get_document_name(options.scene))
    return launch_document(document, load_preferences(options), open_data_view)
