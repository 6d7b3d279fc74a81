"""Evaluating typed arithmetic, such as `3*3*2`, `27*10^6` or `2700萬`, without `eval`."""

import ast
import math
import operator
import re
from collections.abc import Callable

from convscope.engine.core.errors import ConvscopeError, quote_text
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import normalize_to_ascii, parse_number

MAX_EXPRESSION_LENGTH = 40
_UNITS = {"百": 1e2, "千": 1e3, "万": 1e4, "萬": 1e4, "亿": 1e8, "億": 1e8}
_DIGITS = r"[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?(?![\d,])|(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_PART = re.compile(rf"({_DIGITS}) *([{''.join(_UNITS)}]*)", re.ASCII)
_NUMBER = re.compile(rf"(?:(?:{_DIGITS}) *[{''.join(_UNITS)}]+)+|{_DIGITS}", re.ASCII)
_OPERATOR_ALIASES = str.maketrans({"x": "*", "·": "*", "÷": "/", "^": "**"})
_OPERATIONS: dict[type, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


def evaluate_arithmetic(text: str) -> float:
    try:
        if len(text) > MAX_EXPRESSION_LENGTH:
            raise ValueError(text)
        formula = _NUMBER.sub(
            _expand_units, normalize_to_ascii(text).lower().strip().translate(_OPERATOR_ALIASES)
        )
        if not re.fullmatch(r"[-+*/(). \de]+", formula, re.ASCII):
            raise ValueError(text)
        value = _evaluate_node(ast.parse(formula, mode="eval").body)
    except ZeroDivisionError:
        raise ConvscopeError(_("{text} divides by zero.").format(text=quote_text(text))) from None
    except SyntaxError, ValueError, KeyError, OverflowError:
        value = math.nan
    if not math.isfinite(value):
        message = _("{text} is not a number. Write it like 3, -0.5, 1/9 or 3*3*2.")
        raise ConvscopeError(message.format(text=quote_text(text)))
    return float(f"{value:.15g}")  # so that 0.1*30 is 3


def _expand_units(match: re.Match[str]) -> str:
    """In 1億2千7百萬, each large unit multiplies everything since the previous large unit."""
    total = group = 0.0
    for digits, units in _PART.findall(match[0]):
        multipliers = [_UNITS[unit] for unit in units]
        group += parse_number(digits.replace(",", "")) * math.prod(
            n for n in multipliers if n < 1e4
        )
        if large_multipliers := [n for n in multipliers if n >= 1e4]:
            total += group * math.prod(large_multipliers)
            group = 0
    return f"{total + group!r} "


def _evaluate_node(node: ast.expr) -> float:
    match node:
        case ast.Constant(float(value)):
            return value
        case ast.UnaryOp(operation, operand):
            return _OPERATIONS[type(operation)](_evaluate_node(operand))
        case ast.BinOp(left, operation, right):
            return _OPERATIONS[type(operation)](_evaluate_node(left), _evaluate_node(right))
    raise ValueError(node)
