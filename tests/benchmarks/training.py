"""Time `convscope train` against tuned PyTorch on the same images, network and batch size.

Run it alone, from the project's root: python -m tests.benchmarks.training [CASE NAME SUBSTRING]

Both shuffle, use Adam with cosine decay, and evaluate the validation split at the end.
Startup and data loading are excluded from both. The case "threads" compares the forked worker with
a thread, and "sharing" runs several trainings at once.
"""

import json
import math
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import nn

from convscope.presets import datasets
from tests.support.processes import measure_process

SMALL = "conv 8 | relu | maxpool 2 | conv 16 | relu | maxpool 2 | dense 10"
CONV_BATCHNORM = "conv 16 pad=1 bias=no | batchnorm"
RESIDUAL = (
    f"{CONV_BATCHNORM.replace('16', '16 stride=2')} | relu as x"
    f" | {CONV_BATCHNORM} | relu | {CONV_BATCHNORM} | add x | relu | gap | dense 10"
)
CASES = {  # data, network, batch, epochs
    "28x28": ("mnist", SMALL, 32, 10),
    "8x8": ("digits", "conv 8 | relu | maxpool 2 | dense 10", 32, 100),
    "5x5 kernels": ("mnist", SMALL.replace(" | relu", " k=5 | relu"), 32, 4),
    "stride 2": ("mnist", "conv 8 stride=2 | relu | conv 16 stride=2 | relu | dense 10", 32, 8),
    "dilation": ("mnist", SMALL.replace(" | relu", " dilation=2 | relu"), 32, 4),
    "average pooling": ("mnist", SMALL.replace("maxpool", "avgpool"), 32, 4),
    "padding": ("mnist", SMALL.replace(" | relu", " pad=1 | relu"), 32, 4),
    "RGB 32x32": ("rgb.npz", SMALL, 32, 4),
    "32 and 64 filters": ("mnist", SMALL.replace("8", "32").replace("16", "64"), 32, 2),
    "residual": ("mnist", RESIDUAL, 32, 2),
    "batch 1": ("mnist", SMALL, 1, 1),
    "batch 128": ("mnist", SMALL, 128, 6),
}
THREAD_LAUNCHER = """
import os, sys
os.environ["OPENBLAS_NUM_THREADS"] = "1"
from convscope.engine.training import model
from convscope.tui.cli import main
model.can_fork = lambda: False
sys.exit(main())
"""


def build_module(layer, shape):
    if layer.keyword == "conv":
        return nn.Conv2d(
            shape[0],
            layer.filters,
            layer.k,
            layer.stride,
            layer.pad[:2],
            layer.dilation,
            bias=layer.bias,
        )
    if layer.keyword == "batchnorm":
        return nn.BatchNorm2d(shape[0])
    if layer.keyword == "gap":
        return nn.AdaptiveAvgPool2d(1)
    if layer.keyword == "dense":
        return nn.Sequential(nn.Flatten(), nn.Linear(int(np.prod(shape)), layer.units))
    if layer.keyword == "relu":
        return nn.ReLU(inplace=True)
    return {"maxpool": nn.MaxPool2d, "avgpool": nn.AvgPool2d}[layer.keyword](layer.size)


class ResidualSequential(nn.Sequential):
    def forward(self, x):
        return super().forward(x).add_(x)


def build_sequential(network):
    modules = []
    for layer_index, (layer, shape) in enumerate(network, 1):
        if layer.keyword == "add":
            start = network.sources(layer_index)[1]
            modules[start:] = [ResidualSequential(*modules[start:])]
        else:
            modules.append(build_module(layer, shape))
    return nn.Sequential(*modules)


def measure_pytorch_training(data, notation, batch_size, epochs, thread_count):
    torch.set_num_threads(thread_count)
    network = datasets.untrained(data, notation).network
    model = build_sequential(network).to(memory_format=torch.channels_last)
    x, validation_images = (
        (torch.tensor(part.images) / part.max_pixel_value).contiguous(
            memory_format=torch.channels_last
        )
        for part in (data.train, data.validation)
    )
    labels = torch.tensor(data.train.labels)
    optimizer = torch.optim.Adam(model.parameters(), 0.01, fused=True)
    # untimed warm-up
    nn.functional.cross_entropy(model(x[:batch_size]), labels[:batch_size]).backward()
    step_count = epochs * math.ceil(len(x) / batch_size)
    step = 0
    start_time = time.perf_counter()
    for _ in range(epochs):
        for indices in torch.randperm(len(x)).split(batch_size):
            optimizer.param_groups[0]["lr"] = 0.005 * (1 + np.cos(np.pi * step / step_count))
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[indices]), labels[indices]).backward()
            optimizer.step()
            step += 1
    model.eval()
    with torch.inference_mode():
        for part in validation_images.split(256):
            model(part).argmax(1)
    return time.perf_counter() - start_time


def build_command(source, notation, batch_size, epochs, launcher=("-m", "convscope.tui")):
    options = f"--data {source} --batch {batch_size} --epochs {epochs} --shift 0 --json".split()
    return [sys.executable, *launcher, "train", "--net", notation, *options]


def measure_training_seconds(command):
    return json.loads(measure_process(command)[2])["seconds"]


def compare_with_threads(name):
    commands = build_command(*CASES[name]), build_command(*CASES[name], ("-c", THREAD_LAUNCHER))
    fork_seconds, thread_seconds = np.min(
        [list(map(measure_training_seconds, commands)) for _repeat in range(2)], axis=0
    )
    print(f"{name:<20}a thread takes {thread_seconds / fork_seconds:.2f}x the time of the fork")


def measure_sharing(name, run_count=4):
    """One run uses both cores, so a fair share makes each of n runs n times as slow."""
    command = build_command(*CASES[name])
    alone_seconds = measure_training_seconds(command)
    with ThreadPoolExecutor(run_count) as executor:
        shared_seconds = max(executor.map(measure_training_seconds, [command] * run_count))
    print(
        f"{name:<20}{run_count} runs at once: each is {shared_seconds / alone_seconds:.1f}x as slow"
    )


def compare_with_pytorch(name, source, notation, batch_size, epochs):
    data = datasets.open_dataset(source)
    command = build_command(source, notation, batch_size, epochs)
    convscope_times, pytorch_times = [], []
    for thread_count in (1, 2, 1, 2):
        _, megabytes, output = measure_process(command)
        convscope_times.append(json.loads(output)["seconds"])
        pytorch_times.append(
            measure_pytorch_training(data, notation, batch_size, epochs, thread_count)
        )
    ms_per_step_scale = 1000 / (epochs * math.ceil(len(data.train) / batch_size))
    print(
        f"{name:<20}{min(convscope_times) * ms_per_step_scale:7.3f} ms a step, "
        f"PyTorch {min(pytorch_times[::2]) * ms_per_step_scale:6.3f} "
        f"on one thread and {min(pytorch_times[1::2]) * ms_per_step_scale:6.3f} on two: "
        f"{min(pytorch_times) / min(convscope_times):4.1f}x, {megabytes:.0f} MB",
        flush=True,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        rgb = str(Path(directory, "rgb.npz"))
        noise = np.random.default_rng(0).integers(0, 256, (4000, 3, 32, 32), np.uint8)
        np.savez(rgb, images=noise, labels=np.arange(4000) % 10)
        for name, (source, *rest) in CASES.items():
            if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
                compare_with_pytorch(name, rgb if source == "rgb.npz" else source, *rest)
    for section, measure in (("threads", compare_with_threads), ("sharing", measure_sharing)):
        if not sys.argv[1:] or section in sys.argv[1:]:
            for name in ("28x28", "32 and 64 filters", "residual"):
                measure(name)
