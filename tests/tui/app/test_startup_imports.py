"""The first frame imports no importer, data set reader, trainer or lesson. Preloading does."""

import json
import subprocess
import sys

PRELOADED_MODULES = {
    "convscope.engine.analysis.attribution",
    "convscope.engine.analysis.repair",
    "convscope.engine.course.lesson",
    "convscope.engine.data",
    "convscope.engine.diagnostics",
    "convscope.engine.files.grid_text",
    "convscope.engine.training.evaluation",
    "convscope.engine.training.model",
    "convscope.tui.course.lesson_panel",
    "convscope.tui.export",
    "convscope.tui.views.network.view",
    "convscope.tui.views.train.view",
    "PIL.Image",
    "filelock",
    "numpy.random",
    "zipfile",
}
ON_DEMAND_MODULES = {
    "convscope.engine.interop.onnx_reader",
    "convscope.engine.interop.source_code",
    "convscope.engine.interop.torch_reader",
    "torch",
}
SCRIPT = """
import json, sys
from convscope.tui.app import launch
from convscope.tui.cli import main

def run_app(workspace, preferences, on_start):
    workspace.autosaver.writer.stop_timer()
    launch.Controller(workspace, preferences).draw(80, 24)
    first_frame_modules = list(sys.modules)
    from convscope.tui.app.preload import preload_resources
    list(preload_resources())
    print(json.dumps([first_frame_modules, list(sys.modules)]))

launch.run_app = run_app
launch._has_terminal = lambda: True
main(["lecture"])
"""


def test_first_frame_defers_unused_modules_until_preloading():
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True)
    first_frame_modules, all_modules = map(set, json.loads(output))
    assert "convscope.tui.views.layer.view" in first_frame_modules
    assert first_frame_modules & PRELOADED_MODULES == set()
    assert all_modules >= PRELOADED_MODULES
    assert not all_modules & ON_DEMAND_MODULES
