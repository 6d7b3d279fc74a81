"""Parsing and grading of typed answers."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.course.arithmetic import evaluate_arithmetic
from convscope.engine.course.questions import is_correct_answer, parse_answer


@pytest.mark.parametrize(
    ("submitted", "value"),
    [
        ("3*3*2", 18),
        ("3x3 + 1", 10),
        ("（３×３＋１）＊２", 20),
        ("27*10^6", 27e6),
        ("2.7e7", 27e6),
        ("27,000,000", 27e6),
        ("2700萬", 27e6),
        ("2千7百万", 27e6),
        ("1億2千萬", 12e7),
        ("-2^2", -4),
        ("0.1*30", 3),
        ("007", 7),
    ],
)
def test_arithmetic_expression_is_evaluated(submitted, value):
    assert evaluate_arithmetic(submitted) == value


@pytest.mark.parametrize(
    "submitted",
    ["", "1/0", "9^9^9", "1,5", "2 3", "3*", "abs(1)", "__import__('os')", "1+" * 99 + "1"],
)
def test_invalid_expression_is_rejected(submitted):
    with pytest.raises(ConvscopeError):
        evaluate_arithmetic(submitted)


@given(st.lists(st.integers(0, 99), min_size=4, max_size=4))
def test_operator_precedence(numbers):
    a, b, c, d = numbers
    assert evaluate_arithmetic(f"{a}-{b}*({c}-{d})^2") == a - b * (c - d) ** 2


@pytest.mark.parametrize("submitted", ["2x4x4", "2 X 4 X 4", "2×4×4", "(2, 4, 4)", "2*4*4"])
def test_shape_answer_accepts_common_formats(submitted):
    assert is_correct_answer(parse_answer(submitted, "2x4x4"), "2x4x4")
    assert not is_correct_answer(parse_answer(submitted, "4x4x2"), "4x4x2")


@pytest.mark.parametrize(
    ("submitted", "answer", "is_correct"),
    [
        (4.25, 4.25, True),
        (4.3, 4.25, False),
        (0.33, 1 / 3, True),
        (3.001, 3, False),
        (0, 0.004, False),
    ],
)
def test_only_non_integer_answers_have_tolerance(submitted, answer, is_correct):
    assert is_correct_answer(submitted, answer) == is_correct
