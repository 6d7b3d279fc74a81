import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from convscope.engine import ConvscopeError
from convscope.engine.array_edits import add_decimal
from convscope.engine.core.number_format import (
    format_bytes,
    format_column,
    format_equals,
    format_exact,
    format_macs,
    format_number,
    parse_number,
)
from tests.support.sampling import get_sample_count


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-3", -3),
        (".5", 0.5),
        ("1/9", 1 / 9),
        ("-1 / 4", -0.25),
        ("2E-3", 0.002),
        ("－１。５", -1.5),
    ],
)
def test_parse_number_accepts_valid_text(text, value):
    assert parse_number(text) == value


@pytest.mark.parametrize(
    "text", ["", "-", "1/0", "nan", "inf", "1e999", "1e-999", "1_0", "2**3", "10²", "1½", "0x10"]
)
def test_parse_number_rejects_invalid_text(text):
    with pytest.raises(ConvscopeError):
        parse_number(text)


@settings(max_examples=get_sample_count(1500))
@given(st.floats(allow_nan=False, allow_infinity=False) | st.floats(-20, 20), st.integers(5, 9))
def test_formatting_preserves_sign_and_magnitude(value, width):
    text = format_number(value, width)
    assert len(text) <= width
    assert text.startswith("-") == (value < 0)
    assert not text.lstrip("-").startswith(".")
    if text[1:] in ("tiny", "huge"):
        assert not 1e-9 < abs(value) < 1e9
    else:
        assert float(text) == pytest.approx(value, rel=0.5, abs=0)


def test_rounded_values_are_distinguishable_from_exact_values():
    assert [format_number(value, 5) for value in (0.9999, 1, -0.004, 4e-7, -0.0)] == [
        "1.000",
        "1",
        "-4e-3",
        "4e-7",
        "0",
    ]
    assert (format_equals(0.25), format_equals(1 / 3)) == ("= 0.25", "≈ 0.33333")
    assert format_exact(0.1 + 0.2) == "0.3"


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        ([3, -1, 0], {}, "3 -1 0"),
        ([1, 0.25, 0, 0.1 + 0.2], {}, "1.00 0.25 0.00 0.30"),
        ([0.0021, 1 / 3], {}, "0.00210 0.33333"),
        ([12.3456, -0.5], {"width": 5}, "12.35 -0.50"),
        ([9.9999, 1 / 3], {"width": 5}, "10.00 0.33"),
        ([2.5, 3e-7, float("nan")], {}, "2.50e0 3.00e-7 nan"),
        ([2.5, -3e-7], {"width": 5, "is_grid": True}, "2.50 ~0"),
        ([1.5, -0.0, 0, -1], {"is_grid": True}, "1.5 0.0 0.0 -1.0"),
        ([-2e-5, -7e-10, 0], {"width": 5, "is_grid": True}, "-2e-5 ~0 0e0"),
        ([0.0021, -0.0004], {"width": 5, "is_grid": True}, "2e-3 -4e-4"),
    ],
)
def test_column_has_one_format(values, options, expected):
    assert format_column(values, **options) == expected.split()


def test_sizes_and_macs_have_si_prefixes():
    assert [format_bytes(n) for n in (288, 999_990, 1_147_877_760)] == ["288 B", "1.0 MB", "1.1 GB"]
    assert [format_macs(n) for n in (288, 7_841_841_152)] == ["288 MACs", "7.8 GMACs"]


def test_decimal_addition_accumulates_no_rounding_error():
    assert add_decimal(add_decimal(add_decimal(0.3, -0.1), -0.1), -0.1) == 0


def test_column_prefers_fixed_point_to_a_one_digit_exponent():
    assert format_column([0.271, -0.0204], 5) == ["0.27", "-0.02"]
    assert format_column([0.271, -0.00204], 5) == ["3e-1", "-2e-3"]
