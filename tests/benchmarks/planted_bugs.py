"""Measure how often `check` names a planted bug first, and how often it blames a sound model.

Run it from the project's root: python -m tests.benchmarks.planted_bugs [tuning]
Thresholds are tuned only with `tuning`, which has other seeds and lacks one architecture.
It needs PyTorch. The trained weights are cached in the temporary directory.
"""

import os
import sys
import tempfile
import time
import zlib
from collections import Counter
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from convscope.engine.diagnostics.report import CAUSE_KINDS
from convscope.engine.training.dataset import rank_within_class
from tests.support import planted_bugs
from tests.support.planted_bugs import ARCHITECTURES, BUGS, NORMALIZATIONS, Case

CACHE_DIRECTORY = Path(tempfile.gettempdir(), f"convscope-planted-bugs-{os.getuid()}")
TUNING_SEEDS = (0, 1)
TEST_SEEDS = (2, 3)
UNSEEN_ARCHITECTURE = "separable"
MIN_ACCURACY_DROP = 0.05  # a bug that costs less is counted as harmless

# Each is (training samples, fraction of random labels, hyperparameters). Bugs go in the first.
TRAINING_VARIANTS = {
    "trained": (1600, 0, {"epochs": 4}),
    "undertrained": (1600, 0, {"epochs": 1, "rate": 0.001, "batch": 16}),
    "few samples": (40, 0, {"epochs": 30, "batch": 20}),
    "noisy labels": (400, 0.6, {"epochs": 6}),
}


def load_trained_scene(architecture, dataset, normalization, seed, variant):
    sample_count, noise_fraction, hyperparameters = TRAINING_VARIANTS[variant]
    scene = planted_bugs.build_untrained_scene(architecture, dataset, normalization, seed)
    key = scene.notation, dataset.name, normalization, seed, TRAINING_VARIANTS[variant]
    path = CACHE_DIRECTORY / f"{zlib.crc32(repr(key).encode()):08x}.npz"
    if not path.exists():
        rng = np.random.default_rng(seed)
        train = dataset.limit_training_samples(sample_count).train
        is_random = rng.random(len(train)) < noise_fraction
        labels = np.where(is_random, rng.integers(10, size=len(train)), train.labels)
        dataset = replace(
            dataset,
            train=replace(train, labels=labels),
            validation=dataset.validation.subsample(10),
        )
        CACHE_DIRECTORY.mkdir(exist_ok=True)
        np.savez(path, **planted_bugs.train_scene(scene, dataset, **hyperparameters).arrays)
    with np.load(path) as arrays:
        for key in set(arrays) - {"input"}:
            layer_index, name = key.split(".")
            scene = scene.with_params(int(layer_index), **{name: arrays[key]})
    return scene


def select_test_sets(dataset, rng):
    """Yield the whole validation set, a small sample of it, and a few of its classes."""
    samples = dataset.validation
    yield "all", dataset
    yield (
        "40 images",
        replace(dataset, validation=samples.select(rank_within_class(samples.labels) < 4)),
    )
    is_selected = np.isin(samples.labels, rng.choice(10, 3, replace=False))
    yield "3 classes", replace(dataset, validation=samples.select(is_selected))


def describe_first_finding(report):
    return report.findings[0].text[:230] if report.findings else "no finding"


def check_planted_bugs(name, sound_case, rng, counts):
    sound_accuracy = sound_case.compute_accuracy()
    for bug_name, bug in BUGS.items():
        if (case := bug.plant(sound_case, rng)) is None:
            continue
        accuracy = case.compute_accuracy()
        if bug.lowers_accuracy and accuracy > sound_accuracy - MIN_ACCURACY_DROP:
            counts["harmless"] += 1
            continue
        report = case.run_check()
        is_named = planted_bugs.is_cause_named(case, report, sound_accuracy)
        for key in (bug_name, name.split()[0], "all bugs"):
            counts[key, "total"] += 1
            counts[key, "named"] += is_named
        if not is_named:
            print(
                f"missed: {name}, {bug_name}, {sound_accuracy:.0%} to {accuracy:.0%}: "
                f"{describe_first_finding(report)}"
            )


def check_sound_model(name, scene, dataset, rng, counts, accuracies):
    for test_set_name, test_set in select_test_sets(dataset, rng):
        report = Case(scene, test_set).run_check()
        kinds = {finding.kind for finding in report.findings}
        if test_set_name == "all":
            accuracies.append(report.evaluation.accuracy)
        counts["sound"] += 1
        counts["blamed"] += not kinds.isdisjoint(CAUSE_KINDS)
        if report.has_errors or not kinds.isdisjoint(CAUSE_KINDS):
            counts["false alarms"] += 1
            print(f"false alarm: {name}, {test_set_name}: {describe_first_finding(report)}")


def main(is_tuning):
    architectures = [name for name in ARCHITECTURES if not is_tuning or name != UNSEEN_ARCHITECTURE]
    counts = Counter()
    accuracies = []
    models = product(TUNING_SEEDS if is_tuning else TEST_SEEDS, architectures, (False, True))
    for model_index, (seed, architecture, is_color) in enumerate(models):
        dataset = planted_bugs.load_data("color" if is_color else ("digits", "gray")[seed % 2])
        normalization = NORMALIZATIONS[model_index % len(NORMALIZATIONS)]
        name = f"{architecture} {dataset.name} {normalization} seed={seed}"
        rng = np.random.default_rng([seed, model_index])
        for variant in TRAINING_VARIANTS:
            scene = load_trained_scene(architecture, dataset, normalization, seed, variant)
            check_sound_model(f"{name} {variant}", scene, dataset, rng, counts, accuracies)
            if variant == "trained":
                check_planted_bugs(name, Case(scene, dataset), rng, counts)
    for key in (*BUGS, *architectures, "all bugs"):
        print(f"{key:<26}{counts[key, 'named']:4} of {counts[key, 'total']}")
    print(f"Left out as harmless: {counts['harmless']}")
    print(
        f"False alarms: {counts['false alarms']} of {counts['sound']}, of which {counts['blamed']} "
        f"name a cause. The {len(accuracies)} sound models have accuracies from "
        f"{min(accuracies):.0%} to {max(accuracies):.0%}."
    )
    print(f"{time.process_time():.0f} CPU seconds")


if __name__ == "__main__":
    with threadpool_limits(1):
        main(sys.argv[1:] == ["tuning"])
