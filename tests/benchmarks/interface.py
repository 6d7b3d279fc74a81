"""Measure key-to-last-byte latency on a 160x48 pty, against the two apps in baseline.py.

Run it alone, from the project's root: python -m tests.benchmarks.interface
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import psutil

from convscope import presets
from convscope.engine import Scene
from convscope.engine.files.scene_file import write_scene
from convscope.presets.registry import get_hub_weights
from tests.support.processes import measure_process
from tests.support.terminal import OutputMeasurement, Terminal

SIZE = (160, 48)
REPEATS = 32
IDLE_TIMEOUT = 0.05
APP = [sys.executable, "-m", "convscope.tui"]
BASELINE = [sys.executable, str(Path(__file__).with_name("baseline.py"))]


def compute_median(measurements):
    return OutputMeasurement(
        median(p.seconds for p in measurements), median(p.byte_count for p in measurements)
    )


def measure_baseline(kind, size):
    with Terminal([*BASELINE, kind, str(size)], SIZE) as terminal:
        return compute_median(
            [terminal.press(str(n % 8 + 1), 2 * IDLE_TIMEOUT) for n in range(REPEATS)]
        )


def launch_app(scene, setup=""):
    terminal = Terminal([*APP, str(scene)], SIZE)
    for key in setup.split():
        terminal.press(key)
    return terminal


def measure_edit(scene, setup):
    """Measure the baselines' edit: typing a digit into the element at row 4, column 4."""
    with launch_app(scene, f"{setup} down down down right right right") as terminal:
        measurements = []
        for n in range(REPEATS):
            measurements.append(terminal.send(f"{n % 8 + 1}\r".encode(), IDLE_TIMEOUT))
        return compute_median(measurements)


def measure_keys(scene, setup, cycle):
    with launch_app(scene, setup) as terminal:
        cycle = cycle.split()
        return compute_median(
            [terminal.press(cycle[n % len(cycle)], IDLE_TIMEOUT) for n in range(REPEATS)]
        )


def measure_key_repeat_lag(scene, key):
    """Return the display lag in seconds after `key` has auto-repeated at 30 Hz."""
    with launch_app(scene) as terminal:
        for _ in range(60):
            terminal.type(key)
            time.sleep(1 / 30)
            terminal.wait_until_idle(1e-4, timeout=1e-3)
        return terminal.press(key, 4 * IDLE_TIMEOUT).seconds


def measure_startup(command):
    with Terminal(command, SIZE) as terminal:
        return terminal.startup_output.seconds


def measure_idle_usage(scene):
    with launch_app(scene, "> right") as terminal:
        terminal.wait_until_idle(0.3)
        process = psutil.Process(terminal.process.pid)
        initial_cpu_seconds = sum(process.cpu_times()[:2])
        byte_count = terminal.wait_until_idle(5 / 4).byte_count
        return (
            byte_count,
            (sum(process.cpu_times()[:2]) - initial_cpu_seconds) / 5,
            process.memory_info().rss,
        )


def print_result(name, measurement, **baselines):
    ratios = "".join(
        f"  {baseline_name}: time {measurement.seconds / baseline.seconds:.2f}x, "
        f"bytes {measurement.byte_count / baseline.byte_count:.2f}x"
        for baseline_name, baseline in baselines.items()
    )
    print(
        f"{name:<40}{measurement.seconds * 1000:6.1f} ms {measurement.byte_count:7.0f} B{ratios}",
        flush=True,
    )


def write_scene_file(scene, name):
    write_scene(scene, Path(name))
    return name


def benchmark_layer_view(baseline):
    rng = np.random.default_rng(0)
    lecture = presets.load_preset_scene("lecture")
    grid = write_scene_file(lecture.with_input(rng.integers(0, 9, (24, 24))), "24.toml")
    np.save("512.npy", rng.integers(0, 256, (3, 512, 512)) / 255)
    tables = {size: measure_baseline("table", size) for size in (6, 24)}
    for size, measurement in tables.items():
        print_result(f"stock table, {size}x{size}", measurement)
    print_result("edit, lecture", measure_edit("lecture", ""), table=tables[6])
    print_result("edit, 24x24", measure_edit(grid, ""), table=tables[24])
    print_result("edit, 24x24, zoomed to numbers", measure_edit(grid, "z"), table=tables[24])
    for scene in ("photo", "512.npy"):
        print_result(f"edit, {scene}", measure_edit(scene, ""), baseline=baseline)
    for scene in ("lecture", "photo", "512.npy"):
        print_result(
            f"move, {scene}",
            measure_keys(scene, "down", "right right left left"),
            baseline=baseline,
        )
    for scene, key in (("photo", "right"), ("512.npy", ">")):
        lag_seconds = measure_key_repeat_lag(scene, key)
        print(f"lag after holding {key} on {scene}: {lag_seconds * 1000:.1f} ms")
    commands = {
        "baseline": [*BASELINE, "line-api", "6"],
        **{s: [*APP, s] for s in ("lecture", "photo")},
    }
    rounds = [
        {name: measure_startup(command) for name, command in commands.items()} for _ in range(7)
    ]
    starts = {name: median(times[name] for times in rounds) for name in commands}
    for name, seconds in starts.items():
        print(
            f"start, {name}: {seconds * 1000:.0f} ms, {seconds / starts['baseline']:.2f}x baseline"
        )
    for scene in ("lecture", "photo"):
        byte_count, cpu_fraction, resident = measure_idle_usage(scene)
        print(
            f"idle, {scene}: {byte_count} B, {cpu_fraction:.1%} of a core, "
            f"{resident / 1e6:.0f} MB resident"
        )


def benchmark_network_view(baseline):
    print_result("Network: edit, lenet5", measure_edit("lenet5", "v"), baseline=baseline)
    print_result(
        "Network: move, lenet5",
        measure_keys("lenet5", "v y", "right right left left"),
        baseline=baseline,
    )
    wide = Scene.build("conv 64 pad=1 | relu | " * 10, presets.load_preset_scene("lenet5").input)
    write_scene_file(wide, "wide.toml")
    for name, cycle in (("layers", "y"), ("channels", "c")):
        print_result(
            f"Network: scroll {name}, 20 x 64",
            measure_keys("wide.toml", "v y", cycle),
            baseline=baseline,
        )
    print_result(
        "Wiring: move, lenet5", measure_keys("lenet5", "v v", "right left"), baseline=baseline
    )
    print_result(
        "Wiring: move in the matrix, lenet5",
        measure_keys("lenet5", "v v z", "down"),
        baseline=baseline,
    )
    commands = {
        "summary vgg16": [*APP, "summary", "vgg16"],
        "import torch": [sys.executable, "-c", "import torch"],
    }
    for name, command in commands.items():
        runs = [measure_process(command) for _ in range(7)]
        print(
            f"{name}: {median(r[0] for r in runs) * 1000:.0f} ms, {max(r[1] for r in runs):.0f} MB"
        )


def benchmark_field_and_shift_views(baseline):
    for name in ("deep", "deep-relu"):
        network = presets.get_catalog()["stacks"][name]["network"]
        scene = write_scene_file(Scene.build(network, presets.picture("shapes")), f"{name}.toml")
        print_result(
            f"Field: move, {name}",
            measure_keys(scene, "v v v", "right right left left"),
            baseline=baseline,
        )
        setup = "v v v v Y" + " y Y" * 3  # gives the shift map time to finish
        print_result(
            f"Shift: move, {name}",
            measure_keys(scene, setup, "right " * 8 + "left " * 8),
            baseline=baseline,
        )


def benchmark_train_view(baseline):
    options = ["--data", "mnist", "--json"]
    cli_seconds = json.loads(measure_process([*APP, "train", *options])[2])["seconds"]
    with launch_app("mnist-cnn", "V m n") as terminal:
        start_time = time.perf_counter()
        initial_byte_count = len(terminal.received)
        terminal.type("space")
        terminal.wait_for("epoch 40.00/40", 120)
        seconds = time.perf_counter() - start_time
        byte_count = len(terminal.received) - initial_byte_count
        print(
            f"Train: {cli_seconds / seconds:.0%} of the command's speed, "
            f"{byte_count / seconds / 1000:.0f} kB/s"
        )
        terminal.type("mn", "space", "e")
        measurements = []
        for n in range(REPEATS):
            terminal.wait_until_idle(0.01 + n % 7 / 1000, timeout=0.05)
            measurements.append(terminal.press("lL"[n % 2], 0.012))
        print_result("Train: a key while training", compute_median(measurements), baseline=baseline)
        print(
            f"Train: {psutil.Process(terminal.process.pid).memory_info().rss / 1e6:.0f} MB resident"
        )


def benchmark_resnet(baseline):
    for name, setup, cycle in (
        ("Layer", "v v", "y"),
        ("Network", "v v v", "y"),
        ("Why", "", "right left"),
    ):
        print_result(
            f"resnet18: {cycle} in {name}",
            measure_keys("resnet18", setup, cycle),
            baseline=baseline,
        )


SECTIONS = {
    "train": benchmark_train_view,
    "layer": benchmark_layer_view,
    "network": benchmark_network_view,
    "resnet": benchmark_resnet,
    "field": benchmark_field_and_shift_views,
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        os.environ["HF_HUB_CACHE"] = str(get_hub_weights("resnet18").fetch().parents[3])
        baseline = measure_baseline("line-api", 6)
        print_result("baseline", baseline)
        for section in sys.argv[1:] or SECTIONS:
            SECTIONS[section](baseline)
