"""Parse and format numbers."""

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from convscope.engine.core.errors import ConvscopeError, quote_text
from convscope.engine.core.i18n import _

# Further digits would show float64 rounding error.
SIGNIFICANT_DIGITS = 12
APPROXIMATE_ZERO = "~0"
_NEGLIGIBLE_FRACTION = 1e-3  # of a grid's largest magnitude
_SI_PREFIXES = ("", "k", "M", "G", "T", "P", "E")
_MIN_FIXED_POINT_STEPS = 5  # a magnitude below this many units of the last digit needs an exponent

_ASCII_REPLACEMENTS = str.maketrans("−–—。、×⁄", "---.,x/")
_DECIMAL = r"[+-]?(?:\d++(?:\.\d*+)?|\.\d++)(?:e[+-]?\d++)?"  # ++ never backtracks
_NUMBER = re.compile(rf"({_DECIMAL})(?:\s*/\s*({_DECIMAL}))?", re.ASCII | re.IGNORECASE)
_AMBIGUOUS_NUMERALS = re.compile("[²³¹⁰-⁹₀-₉¼-¾⅐-ⅿ①-⓿]")


def normalize_to_ascii(text: str) -> str:
    """Replace full-width and typographic digits and signs with their ASCII equivalents."""
    # NFKC would turn 10² into 102, 1½ into 11/2, and the list marker ⒉ into 2.
    text = _AMBIGUOUS_NUMERALS.sub("?", text)
    return unicodedata.normalize("NFKC", text).translate(_ASCII_REPLACEMENTS)


def parse_number(text: str) -> float:
    """Parse text such as `3`, `-0.5`, `1e-3` or `1/9`, or raise ConvscopeError."""
    match = _NUMBER.fullmatch(normalize_to_ascii(text).strip())
    if not match:
        raise ConvscopeError(
            _("{text} is not a number. Write it like 3, -0.5 or 1/9.").format(text=quote_text(text))
        )
    numerator = float(match[1])
    denominator = float(match[2] or 1)
    if denominator == 0:
        raise ConvscopeError(_("{text} divides by zero.").format(text=quote_text(text)))
    value = numerator / denominator
    has_underflowed = value == 0 and re.match("[^eE]*[1-9]", match[1])
    if has_underflowed or not math.isfinite(value):
        raise ConvscopeError(
            _("{text} is out of range: sizes run from 1e-308 to 1e308.").format(
                text=quote_text(text)
            )
        )
    return value


def is_number(text: str) -> bool:
    """Return whether `text` has the syntax of a number, with a decimal point or comma."""
    return bool(_NUMBER.fullmatch(normalize_to_ascii(text).strip().replace(",", ".")))


def can_start_number(character: str) -> bool:
    return len(character) == 1 and normalize_to_ascii(character) in tuple("0123456789.-+")


def _shorten_exponent(text: str) -> str:
    """Rewrite 1e-07 as 1e-7, and 1e+20 as 1e20."""
    digits, _e, exponent = text.partition("e")
    return f"{digits}e{int(exponent)}" if exponent else text


def format_exact(value: float) -> str:
    """Format `value` with up to SIGNIFICANT_DIGITS digits, or in full if it is an integer."""
    if float(value).is_integer() and abs(value) < 2**53:
        return str(int(value))
    return _shorten_exponent(f"{value:.{SIGNIFICANT_DIGITS}g}")


def _generate_roundings(value: float, width: int) -> Iterator[str]:
    """Yield the fixed-point and scientific forms of `value` that fill `width`.

    Each is followed by a form with one digit fewer, in case rounding carries. Trailing zeros are
    kept, so 0.999 becomes 1.00 and never 1.
    """
    digit_count = width - 2 if value < 0 else width - 1  # excludes the sign and the point
    decimal_places = digit_count - len(str(int(abs(value))))
    for dropped_digits in (0, 1):
        yield f"{value:.{max(decimal_places - dropped_digits, 0)}f}"
    decimal_places = digit_count - len(_shorten_exponent(f"{abs(value):.0e}"))
    for dropped_digits in (0, 1):
        yield _shorten_exponent(f"{value:.{max(decimal_places - dropped_digits, 0)}e}")


@lru_cache(maxsize=8192)
def format_number(value: float, width: int = 7) -> str:
    """Format `value` in at most `width` characters. The sign is kept, and only zero becomes 0."""
    text = format_exact(value)
    if len(text) <= width or not math.isfinite(value):
        return text
    if 0.01 <= abs(value) < 9 and width > 4:  # fast path
        decimal_places = width - 3 if value < 0 else width - 2
        return f"{value:.{decimal_places}f}"
    candidates = [
        candidate
        for candidate in _generate_roundings(value, width)
        if len(candidate) <= width and 0 < abs(float(candidate)) < math.inf
    ]
    if candidates:
        return min(candidates, key=lambda text: abs(float(text) - value))
    return ("-" if value < 0 else "+") + ("tiny" if abs(value) < 1 else "huge")[: width - 1]


def _format_value(value: float, format_spec: str) -> str:
    """Apply `format_spec`, such as `.2f`. A nonzero `value` that would round to zero is `~0`."""
    text = _shorten_exponent(format(value + 0.0, format_spec))  # the sum turns -0.0 into 0.0
    return APPROXIMATE_ZERO if value and float(text) == 0 else text


def _choose_format_spec(values: Sequence[float], width: int, reference: float) -> str | None:
    """Return one format for nonzero finite `values`, or None if none fits in `width` characters.

    It is fixed-point if that resolves the magnitude `reference`, and otherwise scientific.
    """
    extremes = [min(values), max(values)]
    fixed_point_decimals = [
        decimals
        for decimals in range(max(width - 1, 1))
        if all(len(f"{value:.{decimals}f}") <= width for value in extremes)
    ]
    for decimals in fixed_point_decimals:
        if all(math.isclose(round(value, decimals), value, rel_tol=1e-12) for value in values):
            return f".{decimals}f"
    decimals = max(fixed_point_decimals, default=-1)
    # Without decimals, a small rounded value would look like an exact integer.
    is_readable = decimals > 0 or (decimals == 0 and min(map(abs, values)) >= 100)
    if is_readable and reference >= _MIN_FIXED_POINT_STEPS / 10**decimals:
        return f".{decimals}f"
    # Fixed point with one significant digit, as in -0.02, is as precise as -2e-2.
    fixed_point_spec = f".{decimals}f" if is_readable and reference >= 10**-decimals else None
    for decimals in (2, 1) if fixed_point_spec else (2, 1, 0):
        texts = [_format_value(value, f".{decimals}e") for value in values]
        is_magnitude_kept = all(0 < abs(float(text)) < math.inf for text in texts)
        if is_magnitude_kept and max(map(len, texts)) <= width:
            return f".{decimals}e"
    return fixed_point_spec


def format_column(values: Iterable[float], width: int = 7, *, is_grid: bool = False) -> list[str]:
    """Format `values` alike, each in at most `width` characters, without padding.

    All get the same number of decimals, or all get an exponent. The format resolves the smallest
    magnitude; with `is_grid`, only the largest, so others may read `~0`. Only zero reads 0.00.
    """
    numbers = list(map(float, values))
    nonzero = [value for value in numbers if value and math.isfinite(value)] or [1.0]
    reference = (max if is_grid else min)(map(abs, nonzero))
    format_spec = _choose_format_spec(nonzero, width, reference)
    min_magnitude = 0.0
    if format_spec is None and is_grid:  # a negligible value's exponent may be what does not fit
        min_magnitude = reference * _NEGLIGIBLE_FRACTION
        significant = [value for value in nonzero if abs(value) >= min_magnitude]
        format_spec = _choose_format_spec(significant, width, reference)
    if format_spec is None:
        return [format_number(value, width) for value in numbers]
    # From this magnitude, `format` alone gives the same text as `_format_value`, and is faster.
    min_plain_magnitude = math.inf
    if format_spec.endswith("f"):
        min_plain_magnitude = max(min_magnitude, 10 ** -int(format_spec[1:-1]))

    def format_special(value: float) -> str:
        is_negligible = 0 < abs(value) < min_magnitude
        return APPROXIMATE_ZERO if is_negligible else _format_value(value, format_spec)

    return [
        format(value, format_spec) if abs(value) >= min_plain_magnitude else format_special(value)
        for value in numbers
    ]


def _format_with_prefix(count: float, unit: str) -> str:
    """Format `count` with an SI prefix on `unit`, with one decimal if it has a prefix."""
    exponent = 0
    while round(count / 1000**exponent, 1) >= 1000 and exponent < len(_SI_PREFIXES) - 1:
        exponent += 1
    decimals = 1 if exponent else 0
    return f"{count / 1000**exponent:.{decimals}f} {_SI_PREFIXES[exponent]}{unit}"


def format_bytes(byte_count: float) -> str:
    """Format a size in decimal units, such as `288 B`, `46.8 MB` or `1.1 GB`."""
    return _format_with_prefix(byte_count, "B")


def format_macs(mac_count: float) -> str:
    """Format a count of multiply-accumulate operations, such as `288 MACs` or `7.8 GMACs`."""
    return _format_with_prefix(mac_count, "MACs")


def format_equals(value: float) -> str:
    """Return the right-hand side of an equation: `= 3` if exact, `≈ 0.33333` if rounded."""
    text = (
        format_exact(value)
        if abs(value) < 2**53 and value == round(value)
        else format_number(value)
    )
    return f"= {text}" if text == format_exact(value) else f"≈ {text}"


def format_sum(terms: Iterable[float]) -> str:
    """Format `terms` as a sum, such as `3 - 1 + 2`."""
    return " + ".join(format_number(term) for term in terms).replace("+ -", "- ")


def format_percentage(fraction: float) -> str:
    """Format `fraction` in at most 4 characters. Only exactly 0 and 1 give 0% and 100%."""
    if 0.005 <= fraction < 0.995 or fraction in (0, 1):
        return f"{fraction:.0%}"
    return "<1%" if fraction < 0.5 else ">99%"
