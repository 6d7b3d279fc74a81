"""Findings for a model that cannot be opened, if the reason is a bug that `check` looks for."""

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.diagnostics.report import CHECK_KINDS, CheckReport, Finding
from convscope.engine.graph.topology import LayerError
from convscope.engine.graph.weights import NotFiniteError
from convscope.engine.interop.finalization import PartlyReadError
from convscope.engine.interop.non_finite import NonFiniteWeightsError, get_divergence_hint
from convscope.engine.interop.torch_arguments import TrainingModeError


def report_load_error(error: ConvscopeError) -> CheckReport:
    """Convert an error caused by NaN, infinity or training mode. Raise any other again."""
    report = CheckReport(_convert_error(error))
    other_kinds = (kind for kind in CHECK_KINDS if kind != report.findings[0].kind)
    report.skip(_("the scene cannot be opened"), *other_kinds)
    return report


def _convert_error(error: ConvscopeError) -> list[Finding]:
    hint = get_divergence_hint()
    if isinstance(error, NonFiniteWeightsError):
        first, *others = (
            Finding("not-finite", array.layer_index, array.description) for array in error.arrays
        )
        return [first._replace(text=f"{first.text} {hint}"), *others]
    cause: BaseException | None = error
    layer_index = 0
    while cause and not isinstance(cause, NotFiniteError | TrainingModeError):
        layer_index = cause.layer_index if isinstance(cause, LayerError) else layer_index
        cause = cause.__cause__ or cause.__context__
    if cause is None:
        raise error
    if isinstance(cause, TrainingModeError):
        layer_index = len(error.scene.layers) + 1 if isinstance(error, PartlyReadError) else 1
        return [Finding("training-mode", layer_index, str(error))]
    return [Finding("not-finite", layer_index, f"{error} {hint}" if layer_index else str(error))]
