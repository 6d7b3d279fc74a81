"""`convscope check`: find why a model is inaccurate, optionally on a dataset."""

import argparse
import json
from argparse import ArgumentParser as Parser
from dataclasses import replace
from functools import cache, partial

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.reporting import Notify
from convscope.engine.diagnostics.load_errors import report_load_error
from convscope.engine.diagnostics.report import CheckReport
from convscope.engine.diagnostics.scene_check import check
from convscope.engine.files.scene_file import write_scene
from convscope.engine.interop.finalization import ModuleOverflowError
from convscope.engine.loading.loader import load_scene, load_scene_and_dataset
from convscope.engine.loading.request import SceneRequest
from convscope.presets.datasets import get_dataset_registry
from convscope.presets.registry import get_registry
from convscope.tui.cli import options as shared
from convscope.tui.cli.console import print_diagnostic
from convscope.tui.cli.data_options import load_dataset_from_options
from convscope.tui.cli.scene_output import validate_scene_output


def add_options(parser: Parser) -> None:
    shared.add_scene_argument(parser)
    shared.add_data_options(parser, required=False)
    parser.add_argument("--out", metavar="FILE", help=_("save the scene with the fixes applied"))
    shared.add_source_options(parser)
    shared.add_partial_option(parser)
    shared.add_force_option(parser)


def run(options: argparse.Namespace) -> int:
    output_path = validate_scene_output(options)
    request = shared.build_scene_request(options)
    notify = cache(print_diagnostic)  # a model that is imported again repeats its notes
    try:
        report = _run_checks(options, request, notify)
    except ModuleOverflowError:  # all of its layers were read
        report = _run_checks(options, replace(request, partial=True), notify)
    except ConvscopeError as error:
        report = report_load_error(error)
    print(json.dumps(report.to_json()) if options.json else report)
    if output_path and report.fixed_scene:
        write_scene(report.fixed_scene, output_path)
        print_diagnostic(_("Saved the fixed scene as {path}.").format(path=output_path))
    elif output_path:
        print_diagnostic(
            _("No finding has a fix, so {path} was not written.").format(path=output_path)
        )
    elif report.fixed_scene and not options.json:
        print(_("--out FILE.toml saves the fixed scene. In the app, m k applies a fix."))
    return 1 if report.has_errors else 0


def _run_checks(options: argparse.Namespace, request: SceneRequest, notify: Notify) -> CheckReport:
    dataset = None
    scene = load_scene(get_registry(), request, notify)
    if scene.has_random_weights:
        notify(_("The weights are random."))
    if options.data is not None:
        read_dataset = partial(load_dataset_from_options, options)
        scene, dataset = load_scene_and_dataset(
            get_registry(), request, read_dataset, notify, scene
        )
        for line in dataset.description:
            notify(line)
    return check(scene, dataset, notify=notify, registry=get_dataset_registry())
