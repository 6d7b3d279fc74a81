"""Measure the accuracy and duration of `convscope train` with default hyperparameters.

Run it alone, from the project's root: python -m tests.benchmarks.accuracy
The full Fashion-MNIST comes from Debian's dataset-fashion-mnist.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from convscope.presets import datasets
from tests.support.processes import measure_process

FASHION_MNIST_DIRECTORY = "/usr/share/datasets/fashion-mnist"


def run_and_print(name, *arguments):
    seconds, megabytes, output = measure_process(
        [sys.executable, "-m", "convscope.tui", *arguments, "--json"]
    )
    print(
        f"{name:<32}{json.loads(output)['accuracy']:7.1%}{seconds:6.1f} s{megabytes:5.0f} MB",
        flush=True,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        for name in datasets.get_dataset_entries():
            run_and_print(name, "train", "--data", name, "--out", f"{directory}/{name}.toml")
        if Path(FASHION_MNIST_DIRECTORY).exists():
            run_and_print(
                "fashion, official test set",
                "evaluate",
                f"{directory}/fashion.toml",
                "--data",
                FASHION_MNIST_DIRECTORY,
            )
            run_and_print("all of Fashion-MNIST", "train", "--data", FASHION_MNIST_DIRECTORY)
            train_subset = datasets.open_dataset(FASHION_MNIST_DIRECTORY).train.select(slice(7500))
            np.savez(
                f"{directory}/tenth.npz", images=train_subset.images, labels=train_subset.labels
            )
            run_and_print(
                "a tenth of it, as many epochs",
                "train",
                "--data",
                f"{directory}/tenth.npz",
                "--epochs",
                "5",
            )
