"""Generating practice problems from a seed. The engine computes each answer."""

import random
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import cycle, islice
from math import prod
from typing import Any

import numpy as np

from convscope.engine.analysis.receptive_field import find_center_element
from convscope.engine.core.arrays import Array, ElementIndex
from convscope.engine.core.errors import ConvscopeError, check_choice, require_integer
from convscope.engine.course.common_errors import find_common_errors
from convscope.engine.course.problems import (
    ALL_TOPICS,
    BASIC_TOPICS,
    FORWARD_TOPICS,
    TOPICS,
    Problem,
)
from convscope.engine.course.query_language import Query, QueryValue
from convscope.engine.course.scene_queries import SceneQueries
from convscope.engine.scene import Scene

_NO_REPEAT_WINDOW = 30  # problems of one topic

ProblemSpec = tuple[Scene, ElementIndex, Query]  # the query computes the answer


def _sample_integers(rng: random.Random, low: int, high: int, *shape: int) -> Array:
    return np.reshape([rng.randint(low, high) for _element in range(prod(shape))], shape)


def _choose_output_element(rng: random.Random, scene: Scene) -> ProblemSpec:
    _channels, height, width = scene.network.shapes[-1]
    row, column = rng.randrange(height), rng.randrange(width)
    return scene, (0, row, column), Query("value", (1, 1, row + 1, column + 1))


def _generate_convolution(rng: random.Random) -> ProblemSpec:
    channel_count = rng.choice((1, 1, 2))
    k, size = (
        (2, rng.randint(3, 4)) if channel_count > 1 else (rng.randint(2, 3), rng.randint(4, 5))
    )
    extra_setting = rng.choice(["", "", "stride=2", "pad=1", "dilation=2" if k == 2 else ""])
    scene = Scene.build(
        f"conv 1 k={k} {extra_setting}", _sample_integers(rng, 0, 3, channel_count, size, size)
    )
    weight = _sample_integers(rng, -2, 2, 1, channel_count, k, k)
    scene = scene.with_params(1, weight=weight, bias=[rng.choice((-3, -2, -1, 1, 2, 3))])
    return _choose_output_element(rng, scene)


def _build_ramp_scene(notation: str, *shape: int) -> Scene:
    """Return a scene on a horizontal ramp, for problems that depend only on shapes."""
    return Scene.build(notation, np.broadcast_to(np.linspace(0, 1, shape[-1]).round(2), shape))


def _generate_output_size(rng: random.Random) -> ProblemSpec:
    size = rng.randint(7, 64)
    k = rng.choice((2, 3, 3, 3, 5, 7))
    settings = f"stride={rng.choice((1, 2, 2, 3))} pad={rng.randint(0, k // 2)}"
    notation = rng.choice(
        [f"conv 4 k={k} {settings} dilation={dilation}" for dilation in (1, 1, 2)]
        + [f"maxpool {k} {settings}"]
    )
    return _build_ramp_scene(notation, 3, size, size), (0, 0, 0), Query("width", (1,))


def _generate_parameter_count(rng: random.Random) -> ProblemSpec:
    blocks = [
        f"conv {rng.choice((2, 4, 6, 8, 10, 16, 32))} k={rng.choice((1, 3, 3, 5))}"
        for _layer in range(rng.choice((1, 1, 2)))
    ]
    size = rng.choice((16, 28, 32))
    scene = _build_ramp_scene(
        " | relu | maxpool 2 | ".join(blocks), rng.choice((1, 3, 3)), size, size
    )
    return scene, (0, 0, 0), Query("parameters")


def _generate_pooling(rng: random.Random) -> ProblemSpec:
    size, settings = rng.choice(
        [(4, "2"), (6, "2"), (5, "2"), (5, "3 stride=2"), (6, "3"), (4, "2 stride=1")]
    )
    kind = rng.choice(("maxpool", "avgpool" if settings[0] == "2" else "maxpool"))
    scene = Scene.build(
        f"{kind} {settings}", _sample_integers(rng, -3 if kind == "maxpool" else 0, 9, size, size)
    )
    return _choose_output_element(rng, scene)


def _generate_receptive_field(rng: random.Random) -> ProblemSpec:
    choices = ["conv 1 k=3"] * 3 + [
        "conv 1 k=5",
        "conv 1 k=3 dilation=2",
        "conv 1 k=3 stride=2",
        "maxpool 2",
    ]
    layers = [rng.choice(choices) for _layer in range(rng.randint(1, 2))] + [
        rng.choice(choices[:5])
    ]
    scene = _build_ramp_scene(" | ".join(layers), 1, 40, 40)
    return scene, find_center_element(scene.network, len(layers)), Query("field", (len(layers),))


def _generate_residual(rng: random.Random) -> ProblemSpec:
    channel_count = rng.choice((4, 8, 16, 32))
    size = rng.randint(7, 32)
    filters = channel_count * rng.choice((1, 2))
    blocks = [
        f"conv {filters} pad=1 | relu | conv {channel_count} pad=1 | add input",
        f"conv {filters} pad=1 | relu | conv {filters} pad=1 | concat input",
        f"conv {filters} stride=2 pad=1 as y | from input conv {filters} k=1 stride=2 | add y",
        f"conv {filters} stride=2 pad=1 as y | from input maxpool 3 stride=2 pad=1 | concat y",
    ]
    scene = _build_ramp_scene(rng.choice(blocks), channel_count, size, size)
    return scene, (0, 0, 0), Query("shape", (len(scene.layers),))


def _generate_separable(rng: random.Random) -> ProblemSpec:
    channel_count = rng.choice((3, 4, 8, 10, 16, 32))
    filters = rng.choice((4, 8, 10, 16, 32, 64))
    depthwise = f"conv {channel_count} k={rng.choice((3, 3, 5, 7))} groups={channel_count} bias=no"
    scene = _build_ramp_scene(f"{depthwise} | conv {filters} k=1 bias=no", channel_count, 16, 16)
    return scene, (0, 0, 0), Query("parameters")


def _generate_batch_norm(rng: random.Random) -> ProblemSpec:
    mean = rng.randint(1, 6)
    std = rng.choice((2, 3, 4, 5))
    weight = rng.choice((2, 3, -1, -2))
    bias = rng.choice((-3, -1, 1, 3, 5))
    arrays = {"mean": [mean], "var": [std**2], "weight": [weight], "bias": [bias]}
    image = mean + std * _sample_integers(rng, -2, 3, 3, 3)
    scene, element, answer_query = _choose_output_element(
        rng, Scene.build("batchnorm", image, {1: arrays})
    )
    # With eps, an answer of 0 would come out as 0.00001.
    return (
        (scene, element, answer_query)
        if abs(scene.output[element]) > 0.5
        else _generate_batch_norm(rng)
    )


def _generate_transposed(rng: random.Random) -> ProblemSpec:
    size = rng.randint(4, 32)
    k = rng.choice((2, 3, 3, 4, 5))
    stride = rng.choice((1, 2, 2, 2, 3))
    settings = f"pad={rng.randint(0, (k - 1) // 2)} outpad={rng.randint(0, min(stride - 1, 1))}"
    scene = _build_ramp_scene(f"convt 4 k={k} stride={stride} {settings}", 3, size, size)
    return scene, (0, 0, 0), Query("width", (1,))


def _sample_upstream(rng: random.Random) -> Array:
    """Return a (1, 2, 2) upstream gradient of distinct integers other than 0 and 1."""
    return np.reshape(rng.sample([-4, -3, -2, -1, 2, 3, 4, 5], 4), (1, 2, 2))


def _generate_weight_gradient(rng: random.Random) -> ProblemSpec:
    size, k, stride = rng.choice([(3, 2, 1), (3, 2, 1), (4, 3, 1), (4, 2, 2), (5, 3, 2)])
    image = _sample_integers(rng, 0, 3, 1, size, size)
    scene = Scene.build(f"conv 1 k={k} stride={stride} bias=no", image)
    scene = scene.with_params(1, weight=_sample_integers(rng, -2, 2, 1, 1, k, k))
    scene = scene.with_upstream(_sample_upstream(rng))
    indices = (1, 1, rng.randint(1, k), rng.randint(1, k))
    return scene, (0, 0, 0), Query("weight-gradient", (1, *indices))


def _generate_pooling_gradient(rng: random.Random) -> ProblemSpec:
    size, notation = rng.choice(
        [
            (4, "maxpool 2"),
            (4, "maxpool 2"),
            (3, "maxpool 2 stride=1"),
            (4, "maxpool 3 stride=1"),
            (5, "maxpool 3 stride=2"),
            (4, "avgpool 2"),
            (3, "avgpool 2 stride=1"),
        ]
    )
    is_max = notation.startswith("maxpool")
    image = np.reshape(rng.sample(range(size * size), size * size), (size, size))  # no ties
    scene = Scene.build(notation, image)
    upstream = _sample_upstream(rng)
    scene = scene.with_upstream(upstream if is_max else 4 * upstream)  # keeps the answer whole
    # Most inputs of max pooling have no gradient, so those that have one are preferred.
    weights = np.where(scene.get_gradient(0), 8, 1).ravel().tolist()
    row, column = divmod(rng.choices(range(size * size), weights)[0], size)
    return scene, (0, 0, 0), Query("output-gradient", (0, 1, row + 1, column + 1))


_BASIC_GENERATORS = (
    _generate_convolution,
    _generate_output_size,
    _generate_parameter_count,
    _generate_pooling,
    _generate_receptive_field,
)
_GENERATORS = dict(
    zip(
        TOPICS,
        (
            *_BASIC_GENERATORS,
            _generate_residual,
            _generate_separable,
            _generate_batch_norm,
            _generate_transposed,
            _generate_weight_gradient,
            _generate_pooling_gradient,
        ),
        strict=True,
    )
)


def generate_short_seed() -> int:
    """Return a random seed of at most four digits, which is easy to share with a class."""
    return random.randrange(1, 10_000)


def generate_secret_seed() -> int:
    return random.SystemRandom().randrange(10**11, 10**12)


def generate_problems(seed: int, topic: str | None = None) -> Iterator[Problem]:
    """Yield an infinite, reproducible sequence of problems on `topic`.

    ALL_TOPICS cycles through those on the forward pass, and None through the basic ones.
    """
    rng = random.Random(f"{seed} {topic}")
    recent = {
        current_topic: deque[tuple[str, QueryValue]](maxlen=_NO_REPEAT_WINDOW)
        for current_topic in TOPICS
    }
    for index, current_topic in enumerate(
        cycle(FORWARD_TOPICS if topic == ALL_TOPICS else [topic] if topic else BASIC_TOPICS)
    ):
        while True:
            with suppress(ConvscopeError):  # resample if the window does not fit
                scene, element, answer_query = _GENERATORS[current_topic](rng)
                answer = answer_query.evaluate([SceneQueries(scene, scene)])
                if (scene.notation, answer) not in recent[current_topic]:
                    break
        recent[current_topic].append((scene.notation, answer))
        yield Problem(
            current_topic,
            scene,
            element,
            answer_query,
            answer,
            find_common_errors(answer_query, scene, answer),
            (seed, topic, index),
        )


def regenerate_problem(origin: Sequence[Any]) -> Problem:
    """Return the problem with this `Problem.origin`, which is untrusted input."""
    topic, index = (*origin[1:], None, None)[:2]
    check_choice("topic", str(topic or ALL_TOPICS), [*TOPICS, ALL_TOPICS])
    return next(
        islice(
            generate_problems(origin[0], topic), require_integer("problem", index, 0, 1000), None
        )
    )
