"""Run both models on an input, and measure the error at the end of each block."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from convscope.engine.comparison.blocks import Subgraph
from convscope.engine.comparison.causes import ModelComparison
from convscope.engine.comparison.model import IMAGE, Steps
from convscope.engine.core.arrays import Array
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.tasks import StepProgress
from convscope.engine.graph.lazy_forward import LazyForwardPass


@dataclass
class ErrorStatistics:
    """The difference between the tensors of A and B, over all the inputs added so far."""

    max_abs_error: float = 0.0
    peak: float = 0.0  # the largest |element| of either
    # The largest error with B's layers run on A's tensors, relative to the output's peak.
    isolated_error: float = 0.0
    _products: tuple[float, float, float] = (0.0, 0.0, 0.0)  # a.b, a.a and b.b, over peak ** 2

    def add_tensors(self, a: Array, b: Array) -> None:
        a = a.ravel()
        b = b.ravel()
        peak = max(self.peak, _get_peak(a), _get_peak(b))
        self.max_abs_error = max(self.max_abs_error, _get_peak(a - b))
        if peak:
            a = a / peak
            b = b / peak
            products = np.array(self._products) * (self.peak / peak) ** 2 + (a @ b, a @ a, b @ b)
            self._products = tuple(products.tolist())
        self.peak = peak

    def add_isolated_tensors(self, a: Array, b: Array) -> None:
        error = _get_peak(a.ravel() - b.ravel())
        relative_error = error / max(_get_peak(a), _get_peak(b)) if error else 0
        self.isolated_error = max(self.isolated_error, float(np.nan_to_num(relative_error, nan=1)))

    @property
    def cosine_similarity(self) -> float:
        """1 if both tensors are zero, and 0 if one is."""
        dot_product, *squared_norms = self._products
        if not all(squared_norms):
            return float(not self.max_abs_error)
        return float(np.clip(dot_product / math.prod(map(math.sqrt, squared_norms)), -1, 1))


def _get_peak(values: Array) -> float:
    return float(np.maximum(-values.min(), values.max())) + 0.0


def create_statistics(comparison: ModelComparison) -> list[ErrorStatistics]:
    return [ErrorStatistics() for _block in comparison.blocks]


def measure_errors(
    comparison: ModelComparison,
    unit_image: Array,
    statistics: list[ErrorStatistics],
    passes: tuple[LazyForwardPass, LazyForwardPass] | None = None,
) -> Steps[tuple[Array, Array]]:
    """Add the errors for a (C, H, W) image, from 0 to 1, to the `statistics` of each block.

    Return the last block's outputs. The models advance together, and a tensor is freed after its
    last use. With `passes`, which are for the same image, the tensors are read from those.
    """
    blocks = [compared.block for compared in comparison.blocks]
    last_uses: tuple[dict[int, int], dict[int, int]] = {}, {}
    for block_index, block in enumerate(blocks):
        last_uses[0].update(
            dict.fromkeys([*block.a.inputs, *block.counterparts.values()], block_index)
        )
        last_uses[1].update(dict.fromkeys(block.b.inputs, block_index))
    values: tuple[dict[int, Array], dict[int, Array]] = {IMAGE: unit_image}, {IMAGE: unit_image}
    for block_index, compared in enumerate(comparison.blocks):
        yield StepProgress(block_index / len(blocks))
        block = compared.block
        for side_index, side in enumerate((block.a, block.b)):
            if passes:
                output = yield from passes[side_index].compute_incrementally(side.output)
            else:
                output = yield from side.run(values[side_index])
                _check_finite(output, side, "AB"[side_index])
            values[side_index][side.output] = output
        outputs = values[0][block.a.output], values[1][block.b.output]
        if block.has_comparable_outputs:
            yield None
            statistics[block_index].add_tensors(*outputs)
        if compared.causes and block.has_comparable_inputs and block.has_comparable_outputs:
            try:
                isolated_output = yield from block.run_b(values[0])
            except ConvscopeError:  # A's tensor is outside the domain of B's layer
                isolated_output = np.full_like(outputs[0], np.nan)
            statistics[block_index].add_isolated_tensors(outputs[0], isolated_output)
        for side_values, side_uses in zip(values, last_uses, strict=True):
            _remove_keys(
                side_values, [i for i in side_values if side_uses.get(i, -1) <= block_index]
            )
    return outputs


def _remove_keys(values: dict[int, Array], keys: Iterable[int]) -> None:
    for key in keys:
        del values[key]


def _check_finite(output: Array, side: Subgraph, model_name: str) -> None:
    if not np.isfinite(output).all():
        message = _("The output of {layer} in {model} is NaN or infinite for this input.")
        raise ConvscopeError(message.format(layer=side.model.names[side.output], model=model_name))
