"""Opens the findings dialog for a view, and carries out what is chosen in it."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from convscope.engine.analysis.receptive_field import find_center_element
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_number
from convscope.engine.core.tasks import Task
from convscope.engine.diagnostics.check_data import CheckData, ClassMatching
from convscope.engine.diagnostics.report import Finding, Fix
from convscope.engine.diagnostics.scene_check import check_model_and_input
from convscope.presets.datasets import get_dataset_registry
from convscope.tui.dialogs import Dialog
from convscope.tui.dialogs.findings import FindingsDialog

if TYPE_CHECKING:
    from convscope.tui.views.shared.view import View


def open_findings_dialog(view: View) -> Dialog:
    """Check the view's scene on `view.diagnostic_samples`."""

    def go_to_finding(finding: Finding) -> None:
        _channel, row, column = find_center_element(view.scene.network, finding.layer)
        view.show_layer(finding.layer, (finding.channel, row, column))
        view.notices.show_message(finding.text)

    def apply_fix(fix: Fix) -> None:
        view.apply_scene(fix.apply(view.scene))
        if (accuracy := fix.evaluation.metrics["accuracy"]) is None:
            text = _("The fix is applied, and MSE is {value}. u undoes it.")
            value = format_number(fix.evaluation.loss)
        else:
            text = _("The fix is applied, and accuracy is {value}. u undoes it.")
            value = f"{accuracy:.0%}"
        view.notices.show_message(text.format(value=value))

    scene = view.scene
    data = None
    if (samples := view.diagnostic_samples) is not None:
        data = CheckData(samples)
        with suppress(ConvscopeError):  # the data set matches the network only for training
            class_names = view.data.match_dataset(training=False).classes
            assert view.data.dataset
            data = CheckData(samples, class_matching=ClassMatching.detect(scene, view.data.dataset))
            scene = replace(scene, labels=class_names or scene.labels)
    task = Task(check_model_and_input(get_dataset_registry(), scene, data))
    return FindingsDialog(task, go_to_finding, apply_fix)
