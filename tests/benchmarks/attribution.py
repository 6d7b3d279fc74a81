"""Time Grad-CAM on ResNet-18 against timm, as whole processes with cached weights.

Needs timm. Run: python -m tests.benchmarks.attribution
"""

import json
import statistics
import subprocess
import sys
import time

import numpy as np

from convscope.presets.registry import get_hub_weights, get_photo_path
from tests.support.terminal import Terminal

TIMM_SCRIPT = """
import json, sys, torch
from PIL import Image
from safetensors.torch import load_file
import timm
model = timm.create_model("resnet18.a1_in1k").eval()
model.load_state_dict(load_file(sys.argv[1]))
prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
maps = model.forward_features(prepare(Image.open(sys.argv[2]))[None])
(gradient,) = torch.autograd.grad(model.forward_head(maps).max(), maps)
print(json.dumps({"map": (gradient.mean((2, 3), True) * maps).sum(1).relu()[0].tolist()}))
"""
APP = [sys.executable, "-m", "convscope.tui"]


def measure_command(command):
    """Run `command` and return (seconds, peak megabytes, stdout)."""
    start_time = time.perf_counter()
    result = subprocess.run(
        ["/usr/bin/time", "-f", "%M", *command], capture_output=True, check=True
    )
    return time.perf_counter() - start_time, int(result.stderr.split()[-1]) / 1000, result.stdout


def measure_time_to_prediction():
    start_time = time.perf_counter()
    with Terminal([*APP, "resnet18"], ready="q quit", env=HUB_ENV) as terminal:
        terminal.wait_for("Egyptian cat")
        return time.perf_counter() - start_time, 0, b""


if __name__ == "__main__":
    weights, photo = get_hub_weights("resnet18").fetch(), str(get_photo_path("cat"))
    HUB_ENV = {"HF_HUB_CACHE": str(weights.parents[3])}
    runs = {
        "convscope explain": lambda: measure_command(
            [*APP, "explain", "resnet18", "--input", photo, "--json"]
        ),
        "PyTorch with timm": lambda: measure_command(
            [sys.executable, "-c", TIMM_SCRIPT, str(weights), photo]
        ),
        "import torch alone": lambda: measure_command([sys.executable, "-c", "import torch"]),
        "the app's prediction": measure_time_to_prediction,
    }
    rounds = [[run() for run in runs.values()] for _round in range(5)]
    actual_map, expected_map = (np.array(json.loads(result[2])["map"]) for result in rounds[0][:2])
    relative_error = abs(actual_map - expected_map).max() / expected_map.max()
    print(f"the maps differ by {relative_error:.1e} of the peak")
    for name, results in zip(runs, zip(*rounds, strict=True), strict=True):
        seconds = statistics.median(result[0] for result in results)
        print(f"{name:24}{seconds:6.2f} s{results[0][1]:6.0f} MB")
