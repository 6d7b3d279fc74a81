"""Time a 224x224 forward pass against PyTorch, and measure the app's peak memory.

Run it alone, from the project's root: python -m tests.benchmarks.graphs
"""

import os
from dataclasses import replace

from convscope.presets.registry import get_registry

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the same as in the app

import sys
import time
from statistics import median

from convscope import presets
from convscope.engine import Scene
from convscope.engine.ops.buffers import raise_mmap_threshold
from tests.support.processes import measure_process


def build_densenet121_notation():
    channel_count = 64
    parts = ["conv 64 k=7 stride=2 pad=3 bias=no | batchnorm | relu"]
    parts.append("maxpool 3 stride=2 pad=1 as x")
    for count in (6, 12, 24, 16):
        dense_layer = (
            "batchnorm | relu | conv 128 k=1 bias=no | batchnorm | relu | conv 32 pad=1 bias=no"
        )
        parts += [f"{dense_layer} as y | from x concat y as x"] * count + ["batchnorm | relu"]
        channel_count = (channel_count + 32 * count) // 2
        parts.append(f"conv {channel_count} k=1 bias=no | avgpool 2 as x")
    return " | ".join([*parts[:-1], "gap | dense 1000 | softmax"])


def build_scene(name):
    if name == "densenet121":
        return Scene.build(
            build_densenet121_notation(),
            get_registry().load_scene("resnet18", pretrained=False).input,
        )
    return presets.load_preset_scene(name)


def measure_seconds(function):
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def compare_with_pytorch(name):
    from tests.support import pytorch

    scene = build_scene(name)
    x = pytorch.torch.tensor(scene.input[None])
    params = [
        {key: tensor.double() for key, tensor in tensors.items()}
        for tensors in pytorch.convert_params_to_tensors(scene)
    ]
    convscope_times, pytorch_times = [], []
    with pytorch.torch.inference_mode():
        for _ in range(15):
            convscope_times.append(measure_seconds(lambda: replace(scene).values))
            pytorch_times.append(measure_seconds(lambda: pytorch.forward(scene.layers, x, params)))
    convscope_ms = 1000 * median(convscope_times)
    pytorch_ms = 1000 * median(pytorch_times)
    megabytes = measure_process([sys.executable, "-m", __spec__.name, name])[1]
    print(
        f"{name:<12} {convscope_ms:.0f} ms, PyTorch {pytorch_ms:4.0f}: "
        f"{pytorch_ms / convscope_ms:.2f}x; {megabytes:.0f} MB"
    )


if __name__ == "__main__":
    raise_mmap_threshold()
    if sys.argv[1:]:
        from tests.support.app_driver import AppDriver

        AppDriver(build_scene(sys.argv[1]), autosave=False).press(
            "do:view-layer > right > v > tab > u u"
        )
    else:
        for model_name in ("resnet18", "resnet50", "mobilenetv3", "densenet121"):
            compare_with_pytorch(model_name)
