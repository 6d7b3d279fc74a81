"""Statistics of the user dataset that a scene was trained on."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from convscope.engine.core.errors import check_settings, create_syntax_error
from convscope.engine.core.schema import (
    Schema,
    SchemaField,
    convert,
    satisfying,
    unchecked,
)

_POSITIVE_NUMBER = satisfying(lambda value: isinstance(value, int | float) and 0 < value < 1e300)
_SCHEMA = Schema(
    {
        "scale": _POSITIVE_NUMBER,
        "peak": _POSITIVE_NUMBER,
        "checksum": SchemaField(convert(str), default=""),
        "samples": SchemaField(convert(str), default=""),
        "border": SchemaField(unchecked, default=None),
    },
    check_keys=check_settings,
)


class TrainingSource(NamedTuple):
    scale: float  # the divisor applied to the raw pixels
    peak: float  # a typical image's maximum raw pixel value
    checksum: str = ""  # of all images, to recognize the same dataset
    samples: str = ""  # checksums of a few training images, to detect overlap
    border: float | None = None  # the mean of the images' border pixels, after scaling

    @classmethod
    def from_table(cls, table: object) -> TrainingSource:
        """Parse the `trained_on` table of a scene file, or raise ConvscopeError."""
        with suppress(KeyError, ValueError):
            values = _SCHEMA.parse(table if isinstance(table, Mapping) else {})
            border = values["border"]
            return cls(
                scale=float(values["scale"]),
                peak=float(values["peak"]),
                checksum=values["checksum"],
                samples=values["samples"],
                border=float(border) if isinstance(border, int | float) else None,
            )
        raise create_syntax_error("trained_on", "trained_on = { scale = 255, peak = 255 }")

    def to_table(self) -> dict[str, object]:
        """Return the `trained_on` table of a scene file."""
        table = {
            "scale": self.scale,
            "peak": self.peak,
            "checksum": self.checksum,
            "samples": self.samples,
            "border": self.border,
        }
        return {key: value for key, value in table.items() if value is not None}

    def get_compatible_scale(
        self, peak: float, max_pixel_value: float | None, is_integer: bool = True
    ) -> float | None:
        """Return `scale` if pixels up to `peak` can have the training data's units, otherwise None.

        `max_pixel_value` is the maximum that their file format defines, if it defines one.
        """
        if peak > 2 * self.peak or (
            max_pixel_value and (max_pixel_value > 255) != (self.peak > 300)
        ):
            return None
        is_only_darker = is_integer and peak > 1
        return self.scale if is_only_darker or peak >= self.peak / 2 else None
