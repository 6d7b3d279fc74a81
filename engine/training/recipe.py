"""The hyperparameters of a training run, and their `name=value` text format."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

from convscope.engine.core.errors import (
    ConvscopeError,
    check_choice,
    check_settings,
    require_integer,
)
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_exact, normalize_to_ascii, parse_number

CHOICES = {
    "optimiser": ("adam", "momentum", "sgd"),
    "schedule": ("cosine", "constant"),
    "flip": ("no", "yes"),
}
# What PyTorch and Keras call the settings.
SETTING_ALIASES = {
    "optimizer": "optimiser",
    "lr": "rate",
    "learning-rate": "rate",
    "batch-size": "batch",
    "weight-decay": "decay",
}
_PYTORCH_NAMES = {
    name: alias.replace("-", "_") for alias, name in reversed(SETTING_ALIASES.items())
}
_MIN_WEIGHT_DECAY = 1e-5  # below it, the next step down is 0
RANGES = {
    "epochs": (1, 100_000),
    "batch": (1, 4096),
    "rate": (1e-12, 1e12),
    "decay": (0.0, 1.0),
    "shift": (0, 16),
    "seed": (0, 2**32 - 1),
}


@dataclass(frozen=True)
class Recipe:
    """`rate` is the learning rate, `batch` the batch size and `decay` the weight decay."""

    optimiser: str = "adam"
    rate: float = 0.01
    schedule: str = "cosine"  # cosine annealing from `rate` to 0 over the whole run
    epochs: int = 20
    batch: int = 32
    decay: float = 0.0  # grad += decay * weight, as in PyTorch's SGD and Adam
    shift: int = 0  # augmentation: the maximum random translation, in pixels
    seed: int = 0
    flip: str = "no"  # augmentation: random horizontal flip with probability 0.5

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            check_choice(name, getattr(self, name), choices)
        for name, (low, high) in RANGES.items():
            value = getattr(self, name)
            if isinstance(low, int):
                value = require_integer(
                    name, int(value) if value % 1 == 0 else value, low, int(high)
                )
            elif not low <= value <= high:
                message = _("{name} is {value}, but must be from {low} to {high}.")
                raise ConvscopeError(
                    message.format(
                        name=name,
                        low=format_exact(low),
                        high=format_exact(high),
                        value=format_exact(value),
                    )
                )
            object.__setattr__(self, name, type(low)(value))

    def __str__(self) -> str:
        return " ".join(
            f"{name}={value if isinstance(value, str) else format_exact(value)}"
            for name, value in asdict(self).items()
        )

    def describe(self) -> str:
        """Like `str`, but with PyTorch's names, which `with_overrides` also accepts."""
        settings = (assignment.partition("=") for assignment in str(self).split())
        return " ".join(
            f"{_PYTORCH_NAMES.get(name, name)}={value}" for name, _equals, value in settings
        )

    def with_overrides(self, text: str) -> Recipe:
        """Return a copy with the settings in `text`, such as `rate=0.1 optimiser=sgd`."""
        settings: dict[str, Any] = {}
        for assignment in (
            normalize_to_ascii(text).lower().replace(" =", "=").replace("= ", "=").split()
        ):
            name, _equals, value = assignment.partition("=")
            name = SETTING_ALIASES.get(name.replace("_", "-"), name)
            check_settings([name], asdict(self))
            settings[name] = value if name in CHOICES else parse_number(value)
        return replace(self, **settings)

    def adjust_setting(self, name: str, direction: int) -> Recipe:
        """Return a copy with the setting `name` one step up (`direction` 1) or down (-1).

        Choices cycle, shift and seed change by 1, decay by a factor of 10, and the rest by 2.
        """
        value = getattr(self, name)
        if name in CHOICES:
            value = CHOICES[name][(CHOICES[name].index(value) + direction) % len(CHOICES[name])]
        elif name in ("shift", "seed"):
            value += direction
        elif name == "decay":
            value = float(f"{value * 10.0**direction:.12g}") or (
                _MIN_WEIGHT_DECAY if direction > 0 else 0
            )
            value = value if value >= _MIN_WEIGHT_DECAY else 0
        else:
            value = value * 2.0**direction if name == "rate" else math.ceil(value * 2.0**direction)
        return replace(self, **{name: value})

    def get_learning_rate(self, progress: float) -> float:
        """Return the scheduled learning rate at `progress`, from 0 to 1."""
        if self.schedule == "constant":
            return self.rate
        return self.rate * (1 + math.cos(math.pi * progress)) / 2
