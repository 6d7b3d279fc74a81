"""The preprocessing conventions that `check` tries, and the options that select each one."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.core.i18n import N_, _
from convscope.engine.core.preprocessing import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Preprocessing,
    format_statistic,
)
from convscope.engine.diagnostics.batch_statistics import Moments
from convscope.engine.scene import Scene

_CAFFE_MEAN = (123.68, 116.779, 103.939)  # Keras' ResNet50 and VGG16 subtract it from BGR bytes
_GRAY_IMAGENET_MEAN = (0.449,)
_GRAY_IMAGENET_STD = (0.226,)
_DATA_NORMALIZATION = N_("pixels normalized with the data set's own mean and standard deviation")
_IMAGENET_NORMALIZATION = N_("pixels normalized with ImageNet's mean and standard deviation")
_UNIT_RANGE = N_("pixels from 0 to 1, not normalized")
_SIGNED_RANGE = N_("pixels from -1 to 1")
_MIN_BYTE_PEAK = 16


class Candidate(NamedTuple):
    preprocessing: Preprocessing
    changes: tuple[str, ...]  # untranslated phrases for what the model would expect instead
    is_fitted: bool = False  # to the first batch norm, instead of being a convention
    is_rare: bool = False
    has_data_mean: bool = False  # the mean was measured on the images as they are

    def apply(self, scene: Scene) -> Scene:
        """Return `scene` with this preprocessing. Its image is rescaled to the new input range."""
        previous_range = scene.preprocessing.max_pixel_value
        fixed_scene = scene.with_preprocessing(
            input_range=self.preprocessing.max_pixel_value,
            channel_order=self.preprocessing.channel_order,
            mean=self.preprocessing.mean,
            std=self.preprocessing.std,
        )
        is_image = scene.input.max() <= previous_range
        if is_image and self.preprocessing.max_pixel_value != previous_range:
            return fixed_scene.with_image(scene.input / previous_range)
        return fixed_scene

    def describe(self) -> str:
        return _("The model seems to expect: {changes}.").format(
            changes="; ".join(map(_, self.changes))
        )

    def swap_channels(self) -> Candidate:
        order = "bgr" if self.preprocessing.channel_order == "rgb" else "rgb"
        change = N_("BGR channel order") if order == "bgr" else N_("RGB channel order")
        preprocessing = replace(self.preprocessing, channel_order=order)
        return self._replace(preprocessing=preprocessing, changes=(*self.changes, change))

    def invert(self) -> Candidate:
        """((white - x) - mean) / std is (x - (white - mean)) / -std."""
        current = self.preprocessing
        mean = tuple(round(current.max_pixel_value - value, 6) for value in current.mean or (0,))
        mean = current.mean if self.has_data_mean else mean
        std = tuple(-value for value in current.std or (1,))
        return self._replace(
            preprocessing=replace(current, mean=mean, std=std),
            changes=(*self.changes, INVERSION),
        )


INVERSION = N_("inverted images, with black and white swapped")


def round_statistic(values: Iterable[float]) -> tuple[float, ...]:
    """Round to three significant digits, so that a candidate is tested as it is printed."""
    rounded = tuple(float(f"{value:.3g}") for value in values)
    return rounded[:1] if len(set(rounded)) == 1 else rounded


def list_candidates(
    current: Preprocessing, pixels: Array, stated: Preprocessing | None = None
) -> list[Candidate]:
    """Return the alternatives to `current`, the simplest first.

    `pixels` is a (C, H, W, N) batch of the data, with 1 for white.
    """
    normalizations = _list_normalizations(current, pixels)
    if stated:
        normalizations.insert(1, Candidate(stated, (N_("the scene's own preprocessing"),)))
    candidates = list(normalizations)
    if len(pixels) == 3:
        candidates += [candidate.swap_channels() for candidate in normalizations]
        swapped = normalizations[0].swap_channels()
        # If it is the images that are stored as BGR, the mean and std must be reversed too.
        reversed_statistics = replace(
            swapped.preprocessing, mean=current.mean[::-1], std=current.std[::-1]
        )
        candidates += swapped._replace(preprocessing=reversed_statistics), swapped.invert()
    candidates += [candidate.invert() for candidate in normalizations]
    candidates.sort(key=lambda candidate: len(candidate.changes))
    by_effect: dict[tuple[object, ...], Candidate] = {}
    for candidate in candidates:
        by_effect.setdefault(_get_effect(candidate.preprocessing, len(pixels)), candidate)
    return list(by_effect.values())[1:]


def _get_effect(preprocessing: Preprocessing, channel_count: int) -> tuple[object, ...]:
    """Return a key that is equal for two settings that compute the same values."""
    black_and_white = np.tile([0.0, 1.0], (channel_count, 1))
    values = preprocessing.prepare_batch(black_and_white).round(4)
    return preprocessing.channel_order, *values.ravel().tolist()


def _list_normalizations(current: Preprocessing, pixels: Array) -> list[Candidate]:
    """The first is `current` itself."""
    candidates = [Candidate(current, ())]

    def add(
        change: str,
        input_range: int,
        mean: tuple[float, ...] = (),
        std: tuple[float, ...] = (),
        **flags: bool,
    ) -> None:
        if np.isfinite([*mean, *std]).all() and all(std):
            preprocessing = replace(current, input_range=input_range, mean=mean, std=std)
            candidates.append(Candidate(preprocessing, (change,), **flags))

    add(_UNIT_RANGE, 1)
    add(N_("pixels from 0 to 255, not normalized"), 255)
    if current.max_pixel_value == 255:
        add(N_("pixels from 0 to 1 before normalization"), 1, current.mean, current.std)
    else:
        change = N_("pixels from 0 to 255 before normalization")
        add(change, 255, current.mean, current.std, is_rare=True)
    moments = Moments.from_batch(pixels)
    data_std = round_statistic(moments.var**0.5)
    add(_DATA_NORMALIZATION, 1, round_statistic(moments.mean), data_std, has_data_mean=True)
    add(_SIGNED_RANGE, 1, (0.5,), (0.5,))
    change = N_("pixels from 0 to 255, minus their mean")
    if len(pixels) == 3:
        add(_IMAGENET_NORMALIZATION, 1, IMAGENET_MEAN, IMAGENET_STD)
        add(change, 255, _CAFFE_MEAN)
    else:
        add(_IMAGENET_NORMALIZATION, 1, _GRAY_IMAGENET_MEAN, _GRAY_IMAGENET_STD)
        add(change, 255, round_statistic(255 * moments.mean), is_rare=True, has_data_mean=True)
    if pixels.min() < -0.1 or pixels.max() > 1.1:
        add(_UNIT_RANGE, 1, round_statistic([pixels.min()]), round_statistic([np.ptp(pixels)]))
    if pixels.min() >= 0 and _MIN_BYTE_PEAK < pixels.max() <= 255:  # tensors that lack / 255
        for candidate in candidates[:]:
            if candidate.changes in ((_IMAGENET_NORMALIZATION,), (_SIGNED_RANGE,)):
                mean = tuple(round(255 * value, 3) for value in candidate.preprocessing.mean)
                std = tuple(round(255 * value, 3) for value in candidate.preprocessing.std)
                add(candidate.changes[0], 1, mean, std)
    return candidates


def format_transform(preprocessing: Preprocessing) -> str:
    """Return the torchvision transforms that apply `preprocessing` to a tensor."""
    transforms = []
    if preprocessing.max_pixel_value != 1:
        transforms.append(f"Lambda(lambda x: x * {preprocessing.max_pixel_value})")
    if preprocessing.mean or preprocessing.std:
        mean = format_statistic(preprocessing.mean or (0,))
        transforms.append(f"Normalize([{mean}], [{format_statistic(preprocessing.std or (1,))}])")
    if preprocessing.channel_order == "bgr":
        transforms.append("Lambda(lambda x: x.flip(0))")
    return ", ".join(transforms)


def format_options(candidate: Preprocessing, current: Preprocessing) -> tuple[str, ...]:
    """Return the arguments that select `candidate`.

    They are complete, so they may either replace the options that gave `current`, or follow them.
    """
    options: list[str] = []
    implies_bytes = max(candidate.mean, default=0) > 1
    if implies_bytes or 255 in (candidate.input_range, current.input_range):
        options += "--input-range", str(candidate.max_pixel_value)
    if candidate.mean or candidate.std or current.mean or current.std:
        options += "--mean", format_statistic(candidate.mean or (0,))
        options += "--std", format_statistic(candidate.std or (1,))
    if "bgr" in (candidate.channel_order, current.channel_order):
        options += "--channel-order", candidate.channel_order
    return tuple(options)
