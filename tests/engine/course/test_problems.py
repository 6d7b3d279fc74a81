"""Practice answers and common errors, checked against reference loops and textbook formulas."""

import json
import math
import re
import zlib
from collections import Counter
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

from convscope.engine.course.common_errors import ERROR_MESSAGES
from convscope.engine.course.problem_generation import generate_problems
from convscope.engine.course.problems import ALL_TOPICS, BASIC_TOPICS, FORWARD_TOPICS, TOPICS
from convscope.engine.course.query_language import parse_value
from convscope.engine.course.questions import is_correct_answer
from tests.support.sampling import get_sample_count


@cache
def sample_problems(topic):
    return list(islice(generate_problems(7, topic), get_sample_count(200)))


def assert_answer_and_errors(problem, answer, common_errors):
    assert problem.answer == answer
    for name, value in common_errors.items():
        if value != answer:
            assert (name, value) in problem.common_errors and problem.diagnose_answer(value), name
    assert problem.diagnose_answer(answer) == ""


def test_convolution_problems_match_reference():
    for problem in sample_problems("cell"):
        layer, params, (_f, i, j) = problem.scene.layer(1), problem.scene.params(1), problem.element
        x = np.pad(problem.scene.input, [(0, 0), layer.pad[:2], layer.pad[:2]])
        w, b, s, d = params["weight"][0], params["bias"][0], layer.stride[0], layer.dilation[0]

        def sum_products(w, x=x, i=i, j=j, s=s, d=d):
            return sum(
                w[c, u, v] * x[c, i * s + u * d, j * s + v * d] for c, u, v in np.ndindex(w.shape)
            )

        common_errors = {
            "bias": sum_products(w),
            "flip": sum_products(w[:, ::-1, ::-1]) + b,
            "channels": sum_products(w[:1]) + b,
        }
        assert_answer_and_errors(problem, sum_products(w) + b, common_errors)


def test_output_size_problems_match_formula():
    for problem in sample_problems("size"):
        layer, n = problem.scene.layer(1), problem.scene.input.shape[2]
        k = layer.settings.get("k", layer.settings.get("size"))[0]
        s, p, d = (layer.stride or (k,))[0], layer.pad[0], layer.dilation[0]
        slack = n + 2 * p - d * (k - 1) - 1
        common_errors = {"rounding": math.ceil(slack / s) + 1}
        common_errors |= {"one side": (slack - p) // s + 1} if slack >= p else {}
        common_errors |= {"dilation": (n + 2 * p - k) // d + 1} if d > 1 else {}
        assert_answer_and_errors(problem, slack // s + 1, common_errors)


def test_parameter_count_problems_match_formula():
    for problem in sample_problems("parameters"):
        channel_count, weights, single_channel_weights, biases = len(problem.scene.input), 0, 0, 0
        for layer in (x for x in problem.scene.layers if x.keyword == "conv"):
            weights += layer.k[0] ** 2 * channel_count * layer.filters
            single_channel_weights += layer.k[0] ** 2 * layer.filters
            channel_count, biases = layer.filters, biases + layer.filters
        assert_answer_and_errors(
            problem,
            weights + biases,
            {"bias": weights, "channels": single_channel_weights + biases},
        )


def test_pooling_problems_match_reference():
    for problem in sample_problems("pooling"):
        layer, (_c, i, j) = problem.scene.layer(1), problem.element
        k, s = layer.size[0], (layer.stride or layer.size)[0]
        block = problem.scene.input[0, i * s : i * s + k, j * s : j * s + k]
        correct, incorrect = (block.max(), block.mean())[:: 1 if layer.keyword == "maxpool" else -1]
        assert_answer_and_errors(problem, correct, {"other pool": incorrect})


def test_receptive_field_problems_match_formula():
    for problem in sample_problems("field"):
        size = 1
        for layer in reversed(problem.scene.layers):
            k = layer.settings.get("k", (2,))[0]
            size = (size - 1) * (layer.stride or (2,))[0] + layer.dilation[0] * (k - 1) + 1
        assert_answer_and_errors(problem, size, {})


def test_residual_shape_problems_match_formula():
    for problem in sample_problems("residual"):
        channel_count, size, _width = problem.scene.input.shape
        first, *_rest, merge = problem.scene.layers
        size = (size - 1) // first.stride[0] + 1
        added_channels = channel_count if first.stride[0] == 1 else first.filters
        correct, error, incorrect = (
            (added_channels, "stacked", 2 * added_channels)
            if merge.keyword == "add"
            else (first.filters + channel_count, "not stacked", channel_count)
        )
        common_errors = {error: f"{incorrect}x{size}x{size}", "order": f"{size}x{size}x{correct}"}
        assert_answer_and_errors(problem, f"{correct}x{size}x{size}", common_errors)


def test_separable_problems_match_formula():
    for problem in sample_problems("separable"):
        depthwise, pointwise = problem.scene.layers
        channel_count, k, pointwise_weights = (
            depthwise.filters,
            depthwise.k[0],
            depthwise.filters * pointwise.filters,
        )
        common_errors = {
            "no groups": channel_count * channel_count * k * k + pointwise_weights,
            "one layer": pointwise_weights,
        }
        assert_answer_and_errors(problem, channel_count * k * k + pointwise_weights, common_errors)


def test_batch_norm_problems_match_formula():
    for problem in sample_problems("batchnorm"):
        x, params = (
            problem.scene.input[problem.element],
            {k: v[0] for k, v in problem.scene.params(1).items()},
        )
        normalized = (x - params["mean"]) / math.sqrt(params["var"])
        assert problem.answer == pytest.approx(
            normalized * params["weight"] + params["bias"], abs=1e-3
        )
        assert is_correct_answer(normalized * params["weight"] + params["bias"], problem.answer)
        assert is_correct_answer(normalized, problem.answer) or problem.diagnose_answer(normalized)


def test_transposed_size_problems_match_formula():
    for problem in sample_problems("transposed"):
        layer, n = problem.scene.layer(1), problem.scene.input.shape[2]
        full = (n - 1) * layer.stride[0] + layer.k[0] + layer.outpad[0]
        common_errors = {"pad added": full + 2 * layer.pad[0], "times stride": n * layer.stride[0]}
        assert_answer_and_errors(problem, full - 2 * layer.pad[0], common_errors)


@pytest.mark.parametrize("topic", ["weight-gradient", "pooling-gradient"])
def test_gradient_problems_match_autograd(topic):
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional
    for problem in sample_problems(topic):
        layer = problem.scene.layer(1)
        x, *kernels, upstream = (torch.tensor(grid)[None] for _caption, grid in problem.grids)
        if kernels:
            variable = kernels[0][None].requires_grad_()
            y = functional.conv2d(x, variable, stride=layer.stride)
        else:
            variable = x.requires_grad_()
            pool = functional.max_pool2d if layer.keyword == "maxpool" else functional.avg_pool2d
            y = pool(x, layer.size, layer.stride)
        (local_sums,) = torch.autograd.grad(y.sum(), variable, retain_graph=True)
        (gradient,) = torch.autograd.grad(y, variable, upstream)
        index = tuple(json.loads(re.search(r"\[.*\]", problem.question)[0]))
        expected = gradient[index].item()
        assert expected.is_integer() and abs(expected) <= 48
        assert_answer_and_errors(problem, expected, {"no upstream": local_sums[index].item()})
        calculation, result = problem.worked_solution.split(": ")[1].split(" = ")
        assert sum(map(parse_value, calculation.split(" + "))) == float(result) == expected


def compute_problem_set_checksum(seed, topic):
    """Return a checksum of the first 40 problems' networks, arrays, elements and answers."""
    problems = [
        [
            problem.scene.notation,
            [grid.tolist() for _caption, grid in problem.grids],
            problem.scene.input.shape,
            problem.element,
            problem.answer if isinstance(problem.answer, str) else round(float(problem.answer), 3),
        ]
        for problem in islice(generate_problems(seed, topic), 40)
    ]
    return zlib.crc32(json.dumps(problems).encode())


def test_released_seeds_and_topics_give_the_released_problems():
    path = Path(__file__).parents[2] / "fixtures" / "fee54ae" / "problem_sets.json"
    released_sets = json.loads(path.read_text())
    assert {topic for _seed, topic, _checksum in released_sets} == {None, "all", *FORWARD_TOPICS}
    for seed, topic, checksum in released_sets:
        assert compute_problem_set_checksum(seed, topic) == checksum, (seed, topic)


def test_problems_are_seeded_and_cover_every_common_error():
    assert next(generate_problems(1)).scene.is_equal_to(next(generate_problems(1)).scene)
    assert not next(generate_problems(1)).scene.is_equal_to(next(generate_problems(2)).scene)
    assert [problem.topic for problem in islice(generate_problems(1), 10)] == 2 * list(BASIC_TOPICS)
    assert [problem.topic for problem in islice(generate_problems(1, ALL_TOPICS), 9)] == list(
        FORWARD_TOPICS
    )
    seen = Counter(
        error.name
        for topic in TOPICS
        for problem in sample_problems(topic)
        for error in problem.common_errors
    )
    assert set(ERROR_MESSAGES) - set(seen) == {
        "extra bias",
        "unchanged",
    }  # which only lessons ask for
