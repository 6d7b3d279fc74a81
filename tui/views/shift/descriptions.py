"""Text that describes a transform and the result of an equivariance check."""

import numpy as np

from convscope.engine.analysis.equivariance import (
    EquivarianceCheck,
    EquivarianceResult,
    SpatialTransform,
)
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_number
from convscope.tui.views.shared.reports import format_pair


def describe_transform(transform: SpatialTransform) -> str:
    parts = [
        (transform.is_flipped, _("flipped")),
        (
            transform.scale != 1,
            _("scaled by {factor}").format(factor=format_number(transform.scale, 4)),
        ),
        (transform.degrees, _("rotated {degrees} degrees").format(degrees=transform.degrees)),
        (
            transform.row_shift,
            (_("{count} down") if transform.row_shift > 0 else _("{count} up")).format(
                count=abs(transform.row_shift)
            ),
        ),
        (
            transform.column_shift,
            (_("{count} right") if transform.column_shift > 0 else _("{count} left")).format(
                count=abs(transform.column_shift)
            ),
        ),
    ]
    description = ", ".join(text for applies, text in parts if applies) or _("none")
    padding = _("circular padding") if transform.wrap else _("zero padding")
    return _("Transform T: {transform}; {padding}").format(transform=description, padding=padding)


def describe_equivariance(check: EquivarianceCheck) -> tuple[str, str]:
    """Return a headline and the evidence for it."""
    mismatch_count = np.count_nonzero(check.difference)
    element_count = check.difference.size
    outcome = check.result
    if outcome is EquivarianceResult.INPUT_UNCHANGED and not check.transform.is_identity:
        return _("Inconclusive."), _("T leaves the image unchanged. Try another transform.")
    if outcome is EquivarianceResult.INPUT_UNCHANGED:
        return _("Shift the image with the arrows."), _("Does f(T(x)) equal T(f(x))?")
    if outcome is EquivarianceResult.INVARIANT:
        return _("Unchanged: invariant."), _("f(T(x)) equals f(x).")
    if outcome is EquivarianceResult.EQUAL:
        return _("The same: equivariant."), _("All {count:,} elements are equal.").format(
            count=element_count
        )
    if outcome is EquivarianceResult.EQUAL_INSIDE:
        evidence = _("All {count:,} elements that differ depend on the border.")
        return _("Equivariant, except at the border."), evidence.format(count=mismatch_count)
    evidence = _("{count:,} of {total:,} elements differ, by up to {error}.").format(
        count=mismatch_count,
        total=element_count,
        error=format_number(float(abs(check.difference).max()), 5),
    )
    if outcome is EquivarianceResult.ALL_BORDER:
        detail = _("All of them depend on the border. Try a smaller shift or a larger image.")
        return _("Inconclusive."), f"{evidence} {detail}"
    if not check.is_map and check.original_output.ndim == 3 and check.original_output[0].size > 1:
        detail = _("This layer is not aligned with the image, so T cannot be applied to it.")
        return _("Not invariant. Equivariance is undefined."), detail
    if not check.is_map:
        return _("Changed: not invariant."), evidence
    if any(offset.denominator > 1 for offset in check.output_shift):
        evidence += " " + _("The shift is not a multiple of the jump, {jump}.").format(
            jump=format_pair(check.jump)
        )
    elif not check.is_multiple_of_jump:
        message = _("The shift is not a multiple of the jump on the deepest branch, {jump}.")
        evidence += " " + message.format(jump=format_pair(check.largest_jump))
    elif not check.interior_mask.any():
        evidence += " " + _("Every element depends on the border.")
    return _("Different: not equivariant."), evidence
