"""The result of `diff`, as data and as a report."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from convscope.engine.comparison.blocks import Subgraph
from convscope.engine.comparison.causes import CauseKind, ComparedBlock, ModelComparison
from convscope.engine.comparison.measurement import ErrorStatistics
from convscope.engine.comparison.weights import FLOAT32
from convscope.engine.core.i18n import _, ngettext
from convscope.engine.core.reports import Report, Table
from convscope.engine.core.text import sanitize_text

_LINE_WIDTH = 80
_MAX_TABLE_ROWS = 14
_MAX_NAME_LENGTH = 22
_MAX_DESCRIBED_DIFFERENCES = 3
_MIN_EFFECT = 0.01  # of the tolerance; a smaller error in a block's output is no effect


@dataclass(frozen=True)
class LayerComparison:
    """One layer of A. The errors are None if the tensors' shapes differ."""

    name: str
    index: int
    # The layer whose output was compared: a later one, if B has no tensor for this layer's.
    measured_at: str
    name_in_b: str
    max_abs_error: float | None
    relative_error: float | None  # `max_abs_error` over the largest |element|
    cosine_similarity: float | None
    is_different: bool  # the layer itself differs, apart from any error in its input


@dataclass(frozen=True)
class Difference:
    layer: str  # A's name
    index: int
    kind: CauseKind
    causes: tuple[str, ...]
    is_exercised: bool  # it changes the layer's output for the inputs that were run


@dataclass(frozen=True, repr=False)
class ModelDiff(Report):
    layers: tuple[LayerComparison, ...]
    differences: tuple[Difference, ...]  # in A's order, with those that are exercised first
    precision: str  # the format whose rounding error was allowed
    notes: tuple[str, ...]
    input_description: str = ""
    prediction_summary: str = ""

    @classmethod
    def from_statistics(
        cls, comparison: ModelComparison, statistics: Sequence[ErrorStatistics]
    ) -> ModelDiff:
        layers: dict[int, LayerComparison] = {}
        differences = []
        notes = _describe_allowances(comparison)
        names = comparison.a.names
        measured_blocks = list(zip(comparison.blocks, statistics, strict=True))
        for compared, errors in measured_blocks:
            block = compared.block
            descriptions = tuple(cause.description for cause in compared.causes)
            if compared.is_different or errors.isolated_error > comparison.tolerance:
                is_measured = block.has_comparable_inputs and block.has_comparable_outputs
                has_effect = errors.isolated_error > _get_noise_level(comparison)
                index = compared.layer_index
                kind = compared.causes[0].kind
                is_exercised = has_effect or not is_measured
                differences.append(
                    Difference(names[index], index, kind, descriptions, is_exercised)
                )
            elif _has_inactive_setting(compared):
                notes.append(" ".join([*descriptions, _("That has no effect at this input size.")]))
        differing_indices = {difference.index for difference in differences}
        for compared, errors in measured_blocks:
            block = compared.block
            is_measured = block.has_comparable_outputs
            # The last block has no node of A if B ends in extra layers.
            is_last = compared is comparison.blocks[-1]
            for index in block.a.nodes or [block.a.output] * is_last:
                layer = LayerComparison(
                    name=names[index],
                    index=index,
                    measured_at=names[block.a.output],
                    name_in_b=comparison.b.names[block.b.output],
                    max_abs_error=errors.max_abs_error if is_measured else None,
                    relative_error=errors.max_abs_error / (errors.peak or 1)
                    if is_measured
                    else None,
                    cosine_similarity=errors.cosine_similarity if is_measured else None,
                    is_different=index in differing_indices,
                )
                if index not in layers or not block.a.nodes:
                    layers[index] = layer
        if not layers[0].is_different:
            del layers[0]
        differences.sort(key=lambda difference: (not difference.is_exercised, difference.index))
        precision = max(comparison.precisions, key=lambda precision: precision.relative_error)
        ordered_layers = tuple(layers[index] for index in sorted(layers))
        return cls(ordered_layers, tuple(differences), precision.name, tuple(notes))

    @property
    def is_equal(self) -> bool:
        return not self.differences

    @property
    def first_divergence(self) -> str | None:
        """A's name for the first layer that differs, or None if the models are equal."""
        return self.differences[0].layer if self.differences else None

    def to_json(self) -> dict[str, Any]:
        layer_keys = "name measured_at name_in_b max_abs_error relative_error cosine_similarity"
        return {
            "first_divergence": self.first_divergence,
            "differences": [
                {
                    "layer": difference.layer,
                    "kind": str(difference.kind),
                    "causes": list(difference.causes),
                    "exercised": difference.is_exercised,
                }
                for difference in self.differences
            ],
            "layers": [
                {key: getattr(layer, key) for key in layer_keys.split()}
                | {"differs": layer.is_different}
                for layer in self.layers
            ],
            "precision": self.precision,
            "input": self.input_description,
            "notes": list(self.notes),
        }

    def describe_verdict(self) -> str:
        """Return one sentence: where the models first diverge, or that they are equal."""
        if self.is_equal:
            return _("A and B are equal, within {dtype} rounding.").format(dtype=self.precision)
        if self.differences[0].is_exercised:
            return _("First divergence: {layer}.").format(layer=self.first_divergence)
        message = _("A and B differ at {layer}, but this input does not show it.")
        return message.format(layer=self.first_divergence)

    def build_blocks(self) -> list[str | Table]:
        lines = [self.describe_verdict()]
        for difference_index, difference in enumerate(
            self.differences[:_MAX_DESCRIBED_DIFFERENCES]
        ):
            if difference_index:
                message = (
                    _("Also different: {layer}.")
                    if difference.is_exercised
                    else _("Also different, with no effect on this input: {layer}.")
                )
                lines.append(message.format(layer=difference.layer))
            lines += (f"  {cause}" for cause in difference.causes)
            if len(self.differences) > _MAX_DESCRIBED_DIFFERENCES:
                count = len(self.differences) - 1
                message = ngettext(
                    "{count} more layer differs.", "{count} more layers differ.", count
                )
                lines.append(message.format(count=count))
                break
        footer = filter(None, [self.input_description, self.prediction_summary, *self.notes])
        return [*lines, "", self._build_table(), "", *footer]

    def _build_table(self) -> Table:
        """Return a row for each compared tensor, or for only some if there are many."""
        layers = [layer for layer in self.layers if layer.name == layer.measured_at]
        differing_names = {layer.measured_at for layer in self.layers if layer.is_different}
        first_names = [x.measured_at for x in self.layers if x.name == self.first_divergence]
        shown_indices = set(range(len(layers)))
        if len(layers) > _MAX_TABLE_ROWS:
            largest_errors = max(layers, key=lambda layer: layer.relative_error or 0)
            center_name = first_names[0] if first_names else largest_errors.name
            center = next((i for i, layer in enumerate(layers) if layer.name == center_name), 0)
            window = range(center - 2, center + 4) if first_names else [center]
            shown_indices &= {0, *window, len(layers) - 1}
        has_renames = any(layer.name != layer.name_in_b for layer in layers)
        header = [_("layer"), _("in B"), _("max abs error"), _("cosine"), ""]
        rows = [header]
        for index, layer in enumerate(layers):
            if index in shown_indices:
                is_measured = layer.max_abs_error is not None
                rows.append(
                    [
                        _shorten_name(layer.name),
                        _shorten_name(layer.name_in_b),
                        f"{layer.max_abs_error:.3g}" if is_measured else _("shape mismatch"),
                        f"{layer.cosine_similarity:.6f}" if is_measured else "-",
                        _("differs") if layer.name in differing_names else "",
                    ]
                )
            elif index - 1 in shown_indices:
                skipped_count = min(i for i in shown_indices if i > index) - index
                rows.append([_("({count} more)").format(count=skipped_count), "", "", "", ""])
        if not has_renames:
            rows = [[row[0], *row[2:]] for row in rows]
        return Table(rows[0], rows[1:], left_aligned_count=1 + has_renames)

    def __repr__(self) -> str:
        def format_block(block: str | Table) -> str:
            if isinstance(block, Table):
                return block.format_text()
            indent = "    " if block.startswith(" ") else "  "
            text = sanitize_text(block)
            return textwrap.fill(
                text, _LINE_WIDTH, subsequent_indent=indent, break_on_hyphens=False
            )

        return "\n".join(map(format_block, self.build_blocks()))


def _shorten_name(name: str) -> str:
    return name if len(name) <= _MAX_NAME_LENGTH else "..." + name[3 - _MAX_NAME_LENGTH :]


def _get_noise_level(comparison: ModelComparison) -> float:
    """Return the relative error in a block's output that rounding alone would typically cause."""
    is_float32 = set(comparison.precisions) == {FLOAT32}
    return comparison.tolerance * (_MIN_EFFECT if is_float32 else 10 * _MIN_EFFECT)


def _has_inactive_setting(compared: ComparedBlock) -> bool:
    block = compared.block
    is_one_layer = len(block.a.operations) == len(block.b.operations) == 1
    return is_one_layer and any(cause.kind is CauseKind.SETTING for cause in compared.causes)


def _describe_allowances(comparison: ModelComparison) -> list[str]:
    """Return a note for each kind of difference that does not count as one."""

    def count_folded_layers(side: Subgraph, other: Subgraph) -> int:
        if len(side.operations) < 2 or len(other.operations) != 1 or not side.operations[0]:
            return 0
        return len(set(side.model.find_affine_chain(side.operations[0])) & set(side.nodes))

    notes = []
    sides = [(compared.block.a, compared.block.b) for compared in comparison.blocks]
    for side_index, name in enumerate("AB"):
        model = (comparison.a, comparison.b)[side_index]
        if (precision := comparison.precisions[side_index]) != FLOAT32:
            message = _("The weights of {model} are {dtype}, so its rounding error was allowed.")
            notes.append(message.format(model=name, dtype=precision.name))
        if count := sum(
            count_folded_layers(pair[1 - side_index], pair[side_index]) for pair in sides
        ):
            message = ngettext(
                "{count} batch norm or scale is folded into the layer before it in {model}.",
                "{count} batch norms or scales are folded into the layers before them in {model}.",
                count,
            )
            notes.append(message.format(count=count, model=name))
        if sides[-1][side_index].output != model.output_index:
            message = _("Only {model} ends in {layer}, so the logits were compared.")
            notes.append(message.format(model=name, layer=model.names[model.logits_index + 1]))
    return notes
