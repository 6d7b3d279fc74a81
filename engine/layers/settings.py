"""How each layer setting is parsed from, and serialized to, the notation."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

from convscope.engine.core import limits
from convscope.engine.core.arrays import Pair, Shape, format_shape
from convscope.engine.core.i18n import N_
from convscope.engine.core.number_format import parse_number
from convscope.engine.layers.indices import format_indices, parse_indices
from convscope.engine.ops.window import PADDING_MODES, Padding


@dataclass(frozen=True)
class SettingFormat:
    """A setting's parser and serializer. `expected` describes valid values in error messages."""

    parse: Callable[[str], Any]  # raises ValueError
    serialize: Callable[[Any], str]
    expected: str
    choices: tuple[str, ...] = ()


def _parse_integers(text: str, allowed_lengths: tuple[int, ...], min_value: int) -> Shape:
    """Parse integers written as `3x5`, `3,5` or `(3, 5)`, or raise ValueError."""
    parts = [part.strip() for part in re.split("[x,*]", text.strip("()[]"))]
    if len(parts) not in allowed_lengths or not all(
        re.fullmatch("[0-9]{1,9}", part) for part in parts
    ):
        raise ValueError(text)
    numbers = tuple(map(int, parts))
    if min(numbers) < min_value or max(numbers) > limits.MAX_SETTING_VALUE:
        raise ValueError(text)
    return numbers


def _parse_pair(text: str, min_value: int = 1) -> Pair:
    numbers = _parse_integers(text, (1, 2), min_value)
    return numbers[0], numbers[-1]


def _format_pair(pair: Pair) -> str:
    return str(pair[0]) if pair[0] == pair[1] else format_shape(pair)


def _parse_factors(text: str) -> tuple[float, float]:
    """Parse one or two positive numbers, such as `2` or `1.5x2`. Integers are returned as `int`."""
    factors = [parse_number(part.strip()) for part in re.split("[x,*]", text.strip("()[]"))]
    if len(factors) > 2 or not all(1e-4 <= item <= limits.MAX_SETTING_VALUE for item in factors):
        raise ValueError(text)
    factors = [factor if factor % 1 else int(factor) for factor in factors]
    return factors[0], factors[-1]


def _format_factors(factors: tuple[float, float]) -> str:
    return "x".join(str(factor).removesuffix(".0") for factor in dict.fromkeys(factors))


def _parse_padding(text: str) -> Padding:
    if text == "same":
        return "same"
    sides = _parse_integers("0" if text == "valid" else text, (1, 2, 4), 0)
    top, left, bottom, right = sides * (4 // len(sides))
    return top, left, bottom, right


def _format_padding(pad: Padding) -> str:
    if pad == "same":
        return pad
    return _format_pair(pad[:2]) if pad[:2] == pad[2:] else ",".join(map(str, pad))


def _create_float_format(low: float, high: float, expected: str) -> SettingFormat:
    def parse(text: str) -> float:
        if not low <= (value := parse_number(text)) <= high:
            raise ValueError(text)
        return value

    return SettingFormat(parse, lambda value: repr(float(value)).removesuffix(".0"), expected)


def _create_choice_format(choices: tuple[str, ...], expected: str) -> SettingFormat:
    return SettingFormat(lambda text: choices[choices.index(text)], str, expected, choices)


def _parse_explicit_padding(text: str) -> Padding:
    if text == "same":  # "same" is undefined without a kernel size
        raise ValueError(text)
    return _parse_padding(text)


def _allow_none(setting_format: SettingFormat, expected: str) -> SettingFormat:
    return SettingFormat(
        lambda text: None if text == "none" else setting_format.parse(text),
        lambda value: "none" if value is None else setting_format.serialize(value),
        expected,
    )


class Tie(NamedTuple):
    """A reference to an earlier layer's array: `conv1:weight`, or `conv1` for every array."""

    layer_name: str
    array_name: str = ""


def _parse_ties(text: str) -> tuple[Tie, ...]:
    parts = text.split(",")
    if not all(re.fullmatch(r"\w[\w.]{0,99}(:\w+)?", part) for part in parts):
        raise ValueError(text)
    ties = tuple(Tie(*part.split(":")) for part in parts)
    array_names = {tie.array_name for tie in ties}
    if len(ties) > 1 and len(array_names - {""}) < len(ties):  # an array would have two owners
        raise ValueError(text)
    return ties


def _format_ties(ties: tuple[Tie, ...]) -> str:
    return ",".join(":".join(filter(None, tie)) for tie in ties)


_NO_YES = ("no", "yes")
_BOOLEAN_WORDS = (*_NO_YES, "false", "true")

COUNT_FORMAT = SettingFormat(
    lambda text: _parse_integers(text, (1,), 1)[0], str, N_("a positive integer")
)
SIZE_FORMAT = SettingFormat(_parse_pair, _format_pair, N_("a positive size, such as 3 or 3x5"))
MARGIN_FORMAT = SettingFormat(
    lambda text: _parse_pair(text, 0), _format_pair, N_("a size such as 1 or 0x1")
)
SHAPE_FORMAT = SettingFormat(
    lambda text: _parse_integers(text, (3,), 1), format_shape, N_("CxHxW, such as 2x4x4")
)
PADDING_FORMAT = SettingFormat(
    _parse_padding, _format_padding, N_("a size, top,left,bottom,right or same"), ("same", "valid")
)
BOOLEAN_FORMAT = SettingFormat(
    lambda text: bool(_BOOLEAN_WORDS.index(text) % 2),
    lambda on: _NO_YES[on],
    N_("True or False (yes or no)"),
    _BOOLEAN_WORDS,
)
FRACTION_FORMAT = _create_float_format(0, 1, N_("a number from 0 to 1"))
BOUND_FORMAT = _allow_none(_create_float_format(-inf, inf, ""), N_("a number, or none"))
UPSAMPLING_MODES = ("nearest", "bilinear", "bicubic", "nearest-exact")
COEFFICIENT_FORMAT = _create_float_format(-100, 100, N_("a number such as 0.01"))

# Keyed by setting name, which has the same format in every layer.
SETTING_FORMATS = {
    "filters": COUNT_FORMAT,
    "units": COUNT_FORMAT,
    "groups": COUNT_FORMAT,
    "size": SIZE_FORMAT,
    "k": SIZE_FORMAT,
    "stride": SIZE_FORMAT,
    "dilation": SIZE_FORMAT,
    "outpad": MARGIN_FORMAT,
    "shape": SHAPE_FORMAT,
    "pad": PADDING_FORMAT,
    "bias": BOOLEAN_FORMAT,
    "flip": BOOLEAN_FORMAT,
    "ceil": BOOLEAN_FORMAT,
    "countpad": BOOLEAN_FORMAT,
    "fill": _create_choice_format(PADDING_MODES, N_("zeros, reflect, replicate or circular")),
    "factor": SettingFormat(
        _parse_factors, _format_factors, N_("a positive factor, such as 2, 0.5 or 2x3")
    ),
    "num_groups": COUNT_FORMAT,
    "upscale_factor": COUNT_FORMAT,
    "downscale_factor": COUNT_FORMAT,
    "channelwise": BOOLEAN_FORMAT,
    "approximate": _create_choice_format(("none", "tanh"), N_("none or tanh")),
    "grid": SIZE_FORMAT,
    "sides": SettingFormat(
        _parse_explicit_padding, _format_padding, N_("a size, or top,left,bottom,right")
    ),
    "mode": _create_choice_format(
        UPSAMPLING_MODES, N_("nearest, bilinear, bicubic or nearest-exact")
    ),
    "corners": BOOLEAN_FORMAT,
    "slope": COEFFICIENT_FORMAT,
    "alpha": COEFFICIENT_FORMAT,
    "init": COEFFICIENT_FORMAT,
    "exponent": _create_float_format(-100, 100, N_("a number such as 2 or 0.5")),
    "eps": _create_float_format(1e-30, 1, N_("a small number above 0, such as 1e-5")),
    "momentum": _allow_none(FRACTION_FORMAT, N_("a number from 0 to 1, or none")),
    "min": BOUND_FORMAT,
    "max": BOUND_FORMAT,
    "indices": SettingFormat(
        parse_indices, format_indices, N_("channel indices from 0 and slices, such as 0:4,7")
    ),
    "tie": SettingFormat(
        _parse_ties, _format_ties, N_("an earlier layer's name, such as conv1 or conv1:weight")
    ),
    "train": _create_choice_format(
        ("all", "weight", "bias", "none"), N_("all, weight, bias or none")
    ),
    "chance": FRACTION_FORMAT,
    "others": SettingFormat(str.split, " ".join, N_("the name of an earlier layer")),
}

# PyTorch's name for each setting that the notation abbreviates. Either may be typed.
TORCH_SETTING_NAMES = {
    "filters": "out_channels",
    "units": "out_features",
    "k": "kernel_size",
    "size": "kernel_size",
    "pad": "padding",
    "fill": "padding_mode",
    "outpad": "output_padding",
    "ceil": "ceil_mode",
    "countpad": "count_include_pad",
    "factor": "scale_factor",
    "grid": "output_size",
    "corners": "align_corners",
    "slope": "negative_slope",
    "chance": "p",
}

# Values for the settings without a default, used when a layer is added from the picker.
EXAMPLE_SETTINGS: dict[str, Any] = {
    "filters": 4,
    "units": 10,
    "size": (2, 2),
    "factor": (2, 2),
    "grid": (2, 2),
    "sides": (1, 1, 1, 1),
    "slope": 0.1,
    "exponent": 2.0,
    "num_groups": 1,
    "upscale_factor": 2,
    "downscale_factor": 2,
    "chance": 0.5,
    "indices": (0,),
    "others": ("input",),
}
