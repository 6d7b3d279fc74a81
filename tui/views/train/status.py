"""The Train view's status line."""

from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import format_exact
from convscope.tui.views.train.trainer import Trainer


def format_status(trainer: Trainer) -> str:
    """Return the run's progress, its validation accuracy and its main hyperparameters."""
    run = trainer.run
    if run is None and trainer.restored_points:
        last_point = trainer.restored_points[-1]
        accuracy = _format_accuracy(last_point.validation_accuracy)
        return f"{_('epoch')} {last_point.epoch:.2f} · {accuracy}"
    if run is None:
        parts = [_("{count} epochs to go").format(count=trainer.recipe.epochs)]
    else:
        progress = _("epoch {epoch:.2f}/{epochs}, step {step}")
        parts = [progress.format(epoch=run.epoch, epochs=run.recipe.epochs, step=run.step)]
        if run.evaluation:
            # While paused, the Data view evaluates the current weights instead.
            is_outdated = not trainer.task and any(
                point.epoch < run.epoch for point in run.curve_points[-1:]
            )
            parts.append(_format_accuracy(run.evaluation.accuracy, is_outdated))
    if trainer.stall_remedy:
        return " · ".join([*parts, _("the network is dead")])
    if trainer.frozen_layers:
        names = [trainer.scene.network.layer_names[n] for n in sorted(trainer.frozen_layers)]
        parts.append(_("frozen: {layers}").format(layers=", ".join(names)))
    learning_rate = run.learning_rate if run and run.learning_rate else trainer.recipe.rate
    rounded_rate = float(f"{learning_rate:.3g}")
    parts.append(f"{trainer.recipe.optimiser}, lr={format_exact(rounded_rate)}")
    return " · ".join(parts)


def _format_accuracy(accuracy: float, is_outdated: bool = False) -> str:
    if is_outdated:
        return _("last validation accuracy {accuracy:.1%}").format(accuracy=accuracy)
    return _("validation accuracy {accuracy:.1%}").format(accuracy=accuracy)
