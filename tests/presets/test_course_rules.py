"""The general rules that the lessons state, checked beyond the one scene of each step's claims."""

from dataclasses import replace
from itertools import product

import numpy as np

from convscope.engine.course.query_language import parse_query, parse_statement
from convscope.engine.course.scene_queries import SceneQueries
from convscope.engine.scene import Scene
from convscope.presets import course
from convscope.tui.app.lesson_check import find_lesson_errors


def evaluate_query(text, notation, shape):
    scene = Scene.build(notation, np.ones(shape))
    return parse_query(text).evaluate([SceneQueries(scene, scene)])


def test_false_recap_fails_the_lesson_check():
    lesson = course.load_preset_lesson("stride")
    recap = replace(lesson.steps[-1], claims=(parse_statement("unused 1 > 0"),))
    (error,) = find_lesson_errors(replace(lesson, steps=(recap,)))
    assert "the claim `unused 1 > 0` does not hold: unused 1 = 0" in error


def test_rounding_down_drops_padding_before_pixels():
    for size, stride, padding in product((5, 6, 7), (1, 2, 3), (0, 1)):
        notation = f"conv 1 k=3 stride={stride} pad={padding}"
        step_count, remainder = divmod(size + 2 * padding - 3, stride)
        assert evaluate_query("width 1", notation, (size, size)) == step_count + 1
        used_size = size - max(remainder - padding, 0)
        assert evaluate_query("unused 1", notation, (size, size)) == size**2 - used_size**2


def test_parameter_count_is_independent_of_image_size():
    for k, in_channels, size in product((1, 3, 5), (1, 3), (6, 9)):
        count = evaluate_query("parameters", f"conv 7 k={k}", (in_channels, size, size))
        assert count == (k * k * in_channels + 1) * 7


def test_each_layer_adds_kernel_minus_one_times_jump_to_the_receptive_field():
    for k, first_stride, second_stride in product((2, 5), (1, 3), (1, 2)):
        notation = f"conv 1 stride={first_stride} | conv 1 stride={second_stride} | conv 1 k={k}"
        expected = 3 + 2 * first_stride + (k - 1) * first_stride * second_stride
        assert evaluate_query("field 3", notation, (40, 40)) == expected


def test_dilations_with_a_common_factor_leave_holes():
    def count_holes(dilations):
        notation = " | ".join(f"conv 1 pad=same dilation={dilation}" for dilation in dilations)
        return evaluate_query("holes 3", notation, (32, 32))

    assert all(map(count_holes, [(2, 2, 2), (3, 3, 3), (2, 4, 8)]))
    assert not any(map(count_holes, [(1, 1, 1), (1, 2, 4), (1, 2, 5)]))
