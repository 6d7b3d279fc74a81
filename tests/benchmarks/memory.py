"""Peak resident memory of large models, through each interface, and their error against PyTorch.

    python -m tests.benchmarks.memory [MODEL...] [INTERFACE...]

Each measurement is a new process with the default memory budget.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

MODEL_SIZES = {"vgg16": 224, "resnet50": 224, "resnet101": 224, "unet": 512}
INTERFACES = ("explain", "check", "from_torch", "app", "dtypes")
MAX_MEGABYTES = 2000


def build_module(name):
    import torch
    import torchvision
    from torch import nn

    def build_block(in_channels, out_channels):
        return nn.Sequential(
            *(nn.Conv2d(in_channels, out_channels, 3, padding=1), nn.BatchNorm2d(out_channels)),
            nn.ReLU(),
            *(nn.Conv2d(out_channels, out_channels, 3, padding=1), nn.BatchNorm2d(out_channels)),
            nn.ReLU(),
        )

    class UNet(nn.Module):
        def __init__(self):
            super().__init__()
            widths = [64, 128, 256, 512, 1024]
            self.down = nn.ModuleList(map(build_block, [3, *widths], widths))
            self.upsample = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, 2) for n in widths[3::-1])
            self.up = nn.ModuleList(build_block(2 * n, n) for n in widths[3::-1])
            self.head = nn.Conv2d(64, 2, 1)

        def forward(self, x):
            skips = []
            for block in self.down[:-1]:
                skips.append(block(x))
                x = nn.functional.max_pool2d(skips[-1], 2)
            x = self.down[-1](x)
            for upsample, block in zip(self.upsample, self.up, strict=True):
                x = block(torch.cat([skips.pop(), upsample(x)], 1))
            return self.head(x)

    torch.manual_seed(0)
    torch.set_num_threads(1)
    module = UNet() if name == "unet" else torchvision.models.get_model(name)
    return module.eval(), torch.rand(1, 3, MODEL_SIZES[name], MODEL_SIZES[name])


def get_peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 // 10**6


def export_model(name):
    """Write the ONNX file, an input and PyTorch's output for it."""
    import torch

    module, example = build_module(name)
    with torch.no_grad():
        np.save(f"{name}-input.npy", example[0].numpy())
        np.save(f"{name}-output.npy", module(example)[0].numpy())
        print(f"PyTorch and the module, with a forward pass: {get_peak_megabytes()} MB")
        torch.onnx.export(module, example, f"{name}.onnx", dynamo=False)


def print_error(name, scene):
    expected = np.load(f"{name}-output.npy")
    error = abs(scene.output - expected).max() / abs(expected).max()
    print(f"error relative to the largest output: {error:.1e}")
    assert error < 1e-4


def import_module(name):
    from convscope.engine import from_torch

    module, example = build_module(name)
    print(f"PyTorch and the module: {get_peak_megabytes()} MB")
    print_error(name, from_torch(module, example))


def compare_dtypes(name):
    """Time one forward pass in each dtype, and add up the terms of the last summation."""
    from convscope import presets
    from convscope.engine.graph.lazy_forward import LazyForwardPass

    scene = presets.open_scene(f"{name}.onnx")
    layer_index = len(scene.layers)
    for dtype in (np.float64, np.float32):
        x = scene.network_input.astype(dtype)
        outputs = LazyForwardPass(scene.network, scene.all_params, x)
        start_time = time.process_time()
        inputs = [outputs[layer_index - 1]]
        result = float(outputs[layer_index].flat[0])
        seconds = time.process_time() - start_time
        terms = scene.layers[-1].compute_terms((0, 0, 0), inputs, result, scene.all_params[-1])
        error = abs((terms.products.sum() + terms.bias) / result - 1)
        print(f"{dtype.__name__}: {seconds:.1f} s of CPU time; the terms differ by {error:.0e}")


def tour_app(name):
    """Visit every view, the largest layers in both passes, and edit and undo the largest weight."""
    from convscope.tui.bindings.keymaps import VIEW_NAMES
    from tests.support.app_driver import AppDriver

    app = AppDriver(f"{name}.onnx")
    app.set_frame_timeout(0.005, waits_for_tasks=True)
    app.workspace.editor.apply_edit(app.scene.with_network_input(np.load(f"{name}-input.npy")))
    print_error(name, app.scene)
    network = app.scene.network
    indices = range(1, len(network.shapes))
    widest_index = max(indices, key=lambda n: np.prod(network.get_input_shape(n)))
    heaviest_index = max(indices, key=lambda n: np.size(app.scene.params(n).get("weight")))

    def run_action(keys, layer_index=None):
        start_time = time.monotonic()
        if layer_index:
            app.controller.switcher.cursor.go_to_layer(layer_index)
        app.press(keys)
        while app.controller.tick_interval is not None and time.monotonic() < start_time + 30:
            if app.controller.tick():  # background work, such as an attribution map
                app.draw()
        print(f"{keys} {layer_index or ''}: {get_peak_megabytes()} MB, ", end="")
        print(f"{time.monotonic() - start_time:.0f} s", flush=True)

    for view_name in VIEW_NAMES:
        run_action(f"do:view-{view_name.lower()}")
    run_action("do:view-layer", widest_index)
    run_action("do:backward")
    run_action("right", heaviest_index)
    run_action("do:view-network")
    run_action("do:backward do:view-layer", heaviest_index)
    original = float(app.scene.params(heaviest_index)["weight"].sum(dtype=float))
    app.controller.switcher.cursor.pane = app.controller.switcher.cursor.pane._replace(
        layer_index=heaviest_index, kind="weight"
    )
    run_action("2 enter")
    assert app.scene.params(heaviest_index)["weight"].max() == 2
    run_action("3 enter")
    run_action("do:undo do:undo")
    assert app.scene.params(heaviest_index)["weight"].sum(dtype=float) == original
    AppDriver.close_all()


def measure_process(arguments, directory):
    """Run Python with `arguments`, and return its peak resident memory in MB."""
    environment = os.environ | {
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "XDG_STATE_HOME": tempfile.mkdtemp(dir=directory),
        "OPENBLAS_NUM_THREADS": "1",
    }
    is_command = arguments[0] == "convscope.tui"
    process = subprocess.Popen(
        [sys.executable, "-W", "ignore", "-m", *arguments],
        cwd=directory,
        env=environment,
        stdout=subprocess.DEVNULL if is_command else None,
    )
    _pid, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) in ((0, 1) if "check" in arguments else (0,))
    return usage.ru_maxrss * 1024 // 10**6


def main(arguments):
    workers = {
        "export": export_model,
        "from_torch": import_module,
        "app": tour_app,
        "dtypes": compare_dtypes,
    }
    if arguments[:1] == ["--worker"]:
        return workers[arguments[1]](arguments[2])
    worker = ["tests.benchmarks.memory", "--worker"]
    peaks = []
    for name in [name for name in MODEL_SIZES if name in arguments] or MODEL_SIZES:
        with tempfile.TemporaryDirectory() as directory:
            measure_process([*worker, "export", name], directory)
            for interface in [key for key in INTERFACES if key in arguments] or INTERFACES:
                command = ["convscope.tui", interface, f"{name}.onnx", "--json"]
                start_time = time.monotonic()
                peaks.append(
                    measure_process(
                        [*worker, interface, name] if interface in workers else command, directory
                    )
                )
                seconds = time.monotonic() - start_time
                print(f"== {name} {interface}: {peaks[-1]} MB, {seconds:.0f} s", flush=True)
    return int(max(peaks) > MAX_MEGABYTES)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
