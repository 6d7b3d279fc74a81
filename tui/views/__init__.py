"""The views. Each displays the shared scene on a canvas, and turns commands into edits."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from convscope.tui.views.shared.view import View


def load_view_class(title: str) -> type[View]:
    """Import and return the view class for `title`. Lazy imports keep start-up fast."""
    match title:
        case "Layer":
            from convscope.tui.views.layer.view import LayerView

            return LayerView
        case "Network":
            from convscope.tui.views.network.view import NetworkView

            return NetworkView
        case "Wiring":
            from convscope.tui.views.wiring.view import WiringView

            return WiringView
        case "Field":
            from convscope.tui.views.field.view import FieldView

            return FieldView
        case "Shift":
            from convscope.tui.views.shift.view import ShiftView

            return ShiftView
        case "Why":
            from convscope.tui.views.why.view import WhyView

            return WhyView
        case "Data":
            from convscope.tui.views.data.view import DataView

            return DataView
        case "Train":
            from convscope.tui.views.train.view import TrainView

            return TrainView
    raise KeyError(title)
