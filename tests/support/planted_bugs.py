"""Small trained models, and functions that plant one bug in each, for testing `check`."""

import runpy
import tempfile
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from convscope.engine import Scene, from_torch
from convscope.engine.core.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from convscope.engine.diagnostics.batch_statistics import find_batch_norms
from convscope.engine.diagnostics.scene_check import check
from convscope.engine.inference import evaluate
from convscope.engine.interop.pytorch_code.script import write_script
from convscope.engine.layers import Conv, Detach
from convscope.engine.training.dataset import Dataset, Samples
from convscope.engine.training.recipe import Recipe
from convscope.engine.training.run import Run
from convscope.presets.datasets import load_preset_dataset

ARCHITECTURES = {
    "plain": "conv 8 pad=1 | relu | maxpool 2 | conv 16 pad=1 | relu | maxpool 2 | linear 10",
    "batchnorm": "conv 8 pad=1 | batchnorm | relu | maxpool 2 | conv 16 pad=1 | batchnorm | relu"
    " | maxpool 2 | linear 10",
    "residual": "conv 8 pad=1 | batchnorm | relu | maxpool 2 as stem | conv 8 pad=1 | batchnorm"
    " | relu | conv 8 pad=1 | batchnorm | add stem | relu | linear 10",
    "separable": "conv 12 stride=2 pad=1 | batchnorm | silu | conv 12 pad=1 groups=12 | batchnorm"
    " | silu | conv 24 k=1 | batchnorm | silu | maxpool 2 | dropout 0.1 | linear 10",
}
NORMALIZATIONS = ("none", "own", "half", "imagenet", "custom")
MAX_ACCURACY_LOSS = 0.03  # a fix must come this close to the sound model's accuracy


@cache
def load_data(name):
    """Return `digits`, or Fashion-MNIST at 14x14: as `gray`, or as `color`, tinted by class."""
    if name == "digits":
        return load_preset_dataset(name)
    dataset = load_preset_dataset("fashion")
    rng = np.random.default_rng(0)
    class_colors = rng.uniform(0.2, 1, (10, 3))

    def convert_samples(samples):
        images = samples.get_pixels().reshape(-1, 1, 14, 2, 14, 2).mean(axis=(3, 5)) / 255
        if name == "color":
            colors = class_colors[samples.labels] + rng.normal(0, 0.15, (len(samples), 3))
            backgrounds = rng.uniform(0, 1, (len(samples), 3)) * (0.35, 0.25, 0.15)
            images = images * colors[..., None, None] + (1 - images) * backgrounds[..., None, None]
        return Samples((255 * images.clip(0, 1)).round().astype(np.uint8), samples.labels)

    train = convert_samples(dataset.train.subsample(1600))
    return Dataset(name, dataset.classes, train, convert_samples(dataset.validation.subsample(300)))


def get_normalization(name, dataset):
    pixels = dataset.train.get_pixels() / dataset.train.max_pixel_value
    channel_count = pixels.shape[1]
    mean, std = {
        "none": ((), ()),
        "own": (pixels.mean(axis=(0, 2, 3)), pixels.std(axis=(0, 2, 3))),
        "half": (0.5, 0.5),
        "imagenet": (IMAGENET_MEAN[:channel_count], IMAGENET_STD[:channel_count]),
        "custom": (0.38, 0.17),  # none of the conventions that `check` knows
    }[name]
    return {"mean": mean, "std": std}


def build_untrained_scene(architecture, dataset, normalization, seed):
    scene = Scene.build(ARCHITECTURES[architecture], dataset.validation.get_image(0), seed=seed)
    scene = scene.with_preprocessing(**get_normalization(normalization, dataset))
    return scene.with_labels(dataset.classes)


def train_scene(scene, dataset, **hyperparameters):
    run = Run(scene, dataset, Recipe(seed=scene.seed, **hyperparameters))
    for _batch in run.steps():
        pass
    return run.model.scene()


@dataclass(frozen=True)
class Case:
    """A scene with its data, and the bug that `check` should name first."""

    scene: Scene
    dataset: Dataset
    kind: str = ""
    layer_index: int | None = None  # None if the bug is not in one layer

    def with_samples(self, **fields):
        samples = replace(self.dataset.validation, **fields)
        return replace(self, dataset=replace(self.dataset, validation=samples))

    def compute_accuracy(self):
        return evaluate(self.scene, self.dataset, notify=lambda note: None).accuracy

    def run_check(self):
        return check(self.scene, self.dataset, notify=lambda note: None)


def is_cause_named(case, report, sound_accuracy):
    """Whether the first finding has the bug's kind and layer, and a fix that restores accuracy."""
    if not report.findings:
        return False
    finding = report.findings[0]
    if finding.kind != case.kind or case.layer_index not in (None, finding.layer):
        return False
    if finding.fix is None:
        return True
    fixed_case = replace(case, scene=finding.fix.apply(case.scene))
    return fixed_case.compute_accuracy() >= sound_accuracy - MAX_ACCURACY_LOSS


def set_preprocessing(case, **settings):
    return replace(case, scene=case.scene.with_preprocessing(**settings), kind="preprocessing")


def omit_normalization(case, rng):
    return set_preprocessing(case, mean=(), std=()) if case.scene.preprocessing.std else None


def use_other_normalization(case, rng):
    name = "imagenet" if case.scene.preprocessing.std in ((), (0.5,)) else "half"
    return set_preprocessing(case, **get_normalization(name, case.dataset))


def use_byte_range(case, rng):
    return set_preprocessing(case, input_range=255)


def expect_byte_range(case, rng):
    if case.scene.preprocessing.std:
        return None
    scene = case.scene.with_params(1, weight=case.scene.params(1)["weight"] / 255)
    return replace(case, scene=scene, kind="preprocessing")


def swap_channels(case, rng):
    if len(case.scene.input) != 3:
        return None
    images = case.dataset.validation.get_pixels()[:, ::-1]
    return replace(case.with_samples(images=images), kind="preprocessing")


def invert_images(case, rng):
    samples = case.dataset.validation
    images = samples.max_pixel_value - samples.get_pixels()
    return replace(case.with_samples(images=images), kind="preprocessing")


def combine_preprocessing_bugs(case, rng):
    case = omit_normalization(case, rng) or use_byte_range(case, rng)
    return swap_channels(case, rng) or invert_images(case, rng)


def make_one_batch_norm_stale(case, rng):
    if not (layer_indices := find_batch_norms(case.scene)):
        return None
    layer_index = int(rng.choice(layer_indices))
    params = case.scene.params(layer_index)
    noise = rng.normal(size=(2, len(params["mean"]))) * rng.uniform(0.7, 2)
    mean = params["mean"] + noise[0] * np.sqrt(params["var"])
    scene = case.scene.with_params(layer_index, mean=mean, var=params["var"] * np.exp(noise[1]))
    return Case(scene, case.dataset, "batchnorm-statistics", layer_index)


def reset_batch_norms(case, rng):
    scene = case.scene
    for layer_index in find_batch_norms(scene):
        zeros = np.zeros_like(scene.params(layer_index)["mean"])
        scene = scene.with_params(layer_index, mean=zeros, var=zeros + 1)
    return Case(scene, case.dataset, "batchnorm-statistics") if find_batch_norms(scene) else None


def permute_labels(case, rng):
    labels = rng.permutation(10)[case.dataset.validation.labels]
    return replace(case.with_samples(labels=labels), kind="label-order")


def swap_two_labels(case, rng):
    permutation = np.arange(10)
    pair = rng.choice(10, 2, replace=False)
    permutation[pair] = pair[::-1]
    labels = permutation[case.dataset.validation.labels]
    return replace(case.with_samples(labels=labels), kind="label-order")


def suppress_class(case, rng):
    """Either lower one logit's bias, or zero its weights, as if it had never been trained."""
    layer_index = len(case.scene.layers)
    params = case.scene.params(layer_index)
    is_other = np.arange(10) != rng.integers(10)
    if rng.random() < 0.5:
        scene = case.scene.with_params(layer_index, bias=params["bias"] - 25 * ~is_other)
    else:
        scene = case.scene.with_params(layer_index, weight=params["weight"] * is_other[:, None])
    return Case(scene, case.dataset, "class-recall", layer_index)


def overflow_float16(case, rng):
    """Scale one layer up and a later one down, which leaves the float32 outputs as they were."""
    scene = case.scene
    layer_index = max(find_batch_norms(scene), default=4)
    if scene.layer(layer_index + 1).keyword != "relu":
        return None
    params = scene.params(layer_index)
    factor = 2e5 / abs(scene.values[layer_index]).max()
    scene = scene.with_params(
        layer_index, weight=params["weight"] * factor, bias=params["bias"] * factor
    )
    last_index = len(scene.layers)
    scene = scene.with_params(last_index, weight=scene.params(last_index)["weight"] / factor)
    return Case(scene, case.dataset, "float16-overflow", layer_index)


def detach_first_layer(case, rng):
    conv_indices = [n for n, layer in enumerate(case.scene.layers, 1) if isinstance(layer, Conv)]
    return Case(
        case.scene.spliced(conv_indices[0] + 1, 0, Detach()), case.dataset, "no-gradient", 1
    )


def leave_in_training_mode(case, rng):
    if not find_batch_norms(case.scene):
        return None
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.py")
        write_script(case.scene, path)
        module = runpy.run_path(str(path))["load_model"]()
    scene = from_torch(module.train(), case.scene.input, labels=case.scene.labels)
    return Case(scene, case.dataset, "training-mode")


class Bug(NamedTuple):
    plant: object  # takes a sound Case and a generator; returns a Case, or None if it cannot apply
    lowers_accuracy: bool = True


BUGS = {
    "missing normalization": Bug(omit_normalization),
    "wrong normalization": Bug(use_other_normalization),
    "0 to 255 given": Bug(use_byte_range),
    "0 to 255 expected": Bug(expect_byte_range),
    "BGR": Bug(swap_channels),
    "inversion": Bug(invert_images),
    "two preprocessing bugs": Bug(combine_preprocessing_bugs),
    "one stale batch norm": Bug(make_one_batch_norm_stale),
    "reset batch norms": Bug(reset_batch_norms),
    "permuted labels": Bug(permute_labels),
    "two labels swapped": Bug(swap_two_labels),
    "suppressed class": Bug(suppress_class),
    "float16 overflow": Bug(overflow_float16, lowers_accuracy=False),
    "detach": Bug(detach_first_layer, lowers_accuracy=False),
    "training mode": Bug(leave_in_training_mode, lowers_accuracy=False),
}
