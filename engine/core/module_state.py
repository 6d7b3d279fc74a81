"""What a traced PyTorch module had besides its layers and weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ModuleState:
    """Names are PyTorch's, as in `named_modules` and `named_parameters`. Only `check` reads it."""

    training_modules: tuple[str, ...] = ()  # dropout and batch norm modules in training mode
    is_root_training: bool = False
    frozen_parameters: tuple[str, ...] = ()  # with requires_grad=False
    unreached_parameters: tuple[str, ...] = ()  # others that autograd does not link to the output
    is_float16: bool = False

    def to_table(self) -> dict[str, Any]:
        return {
            "training_modules": list(self.training_modules),
            "root_training": self.is_root_training,
            "frozen_parameters": list(self.frozen_parameters),
            "unreached_parameters": list(self.unreached_parameters),
            "float16": self.is_float16,
        }

    @classmethod
    def from_table(cls, table: Mapping[str, Any]) -> ModuleState:
        return cls(
            tuple(map(str, table["training_modules"])),
            bool(table["root_training"]),
            tuple(map(str, table["frozen_parameters"])),
            tuple(map(str, table["unreached_parameters"])),
            bool(table["float16"]),
        )
