"""Stepping a layer's settings, and setting them from typed text."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import gcd
from typing import Any

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.graph.notation import parse_setting
from convscope.engine.layers import LAYER_TYPES, LayerCategory
from convscope.engine.layers.activations import Activation
from convscope.engine.layers.pooling import Pool
from convscope.engine.layers.settings import SETTING_FORMATS
from convscope.engine.ops.window import NO_PADDING, PADDING_MODES
from convscope.engine.scene import Scene

_ROLES = {"activation": LayerCategory.ACTIVATION, "pooling": LayerCategory.POOLING}
_BASE_CLASSES: dict[str, type] = {"activation": Activation, "pooling": Pool}
# One key edits the equivalent settings of different layer types.
_FIELD_ALIASES = {"k": ("k", "size"), "filters": ("filters", "units"), "same": ("pad",)}
_POOLING_FIELDS = {"pool_size": "size", "pool_stride": "stride"}
_PYTORCH_NAMES = {
    "k": "kernel_size",
    "size": "kernel_size",
    "stride": "stride",
    "pad": "padding",
    "fill": "padding_mode",
    "dilation": "dilation",
    "filters": "out_channels",
    "units": "out_features",
    "groups": "groups",
    "bias": "bias",
    "outpad": "output_padding",
    "ceil": "ceil_mode",
    "countpad": "count_include_pad",
}

SceneFactory = Callable[[], Scene]


class SettingStepper:
    """Steps the settings of the layers in `stage`, relative to `layer_index`."""

    def __init__(self, scene: Scene, stage: range, layer_index: int) -> None:
        self._scene = scene
        self._stage = stage
        # An activation has no settings, so use those of the stage's first layer.
        self.layer_index = layer_index if scene.layer(layer_index).settings else stage.start

    def _find_layer_by_role(self, name: str) -> int | None:
        return next((n for n in self._stage if self._scene.layer(n).category is _ROLES[name]), None)

    def _find_field(self, name: str) -> tuple[int, str] | None:
        """Return the layer index and the field that the form's entry `name` edits, or None."""
        is_pooling_field = name in _POOLING_FIELDS
        layer_index = self._find_layer_by_role("pooling") if is_pooling_field else self.layer_index
        if layer_index is None:
            return None
        settings = self._scene.layer(layer_index).settings
        fields = _FIELD_ALIASES.get(name, (_POOLING_FIELDS.get(name, name),))
        return next(((layer_index, field) for field in fields if field in settings), None)

    def _require_field(self, name: str) -> tuple[int, str]:
        if location := self._find_field(name):
            return location
        message = _("{layer} has no setting {name}.")
        layer = self._scene.layer(self.layer_index)
        raise ConvscopeError(
            message.format(layer=layer.display_text, name=_PYTORCH_NAMES.get(name, name))
        )

    def get_pytorch_name(self, name: str) -> str | None:
        """Return PyTorch's parameter for the form's entry `name`, or None if it has none."""
        location = self._find_field(name)
        return _PYTORCH_NAMES[location[1]] if location and name in _PYTORCH_NAMES else None

    def _bind_value(self, layer_index: int, field: str, value: object) -> SceneFactory:
        layer = self._scene.layer(layer_index).with_settings(**{field: value})
        return partial(self._scene.with_layer, layer_index, layer)

    def parse_candidate(self, name: str, text: str) -> SceneFactory:
        """Return a factory for the scene with setting `name` parsed from `text`."""
        layer_index, field = self._require_field(name)
        return self._bind_value(layer_index, field, parse_setting(field, text))

    def _get_value(self, layer_index: int, field: str) -> Any:
        settings = self._scene.layer(layer_index).settings
        return settings["size"] if settings[field] is None else settings[field]

    def format_setting(self, name: str) -> str | None:
        """Return setting `name` as text, or None if the stage does not have it."""
        if name in _ROLES:
            layer_index = self._find_layer_by_role(name)
            return self._scene.layer(layer_index).display_keyword if layer_index else _("none")
        location = self._find_field(name)
        # On the pooling layer itself, kernel_size and stride already show its fields.
        if location is None or (name in _POOLING_FIELDS and location[0] == self.layer_index):
            return None
        value = self._get_value(*location)
        return (
            SETTING_FORMATS["bias"].serialize(value == "same")
            if name == "same"
            else SETTING_FORMATS[location[1]].serialize(value)
        )

    def list_candidates(self, name: str, step: int) -> list[SceneFactory]:
        """Return factories for the scene with setting `name` moved by `step`. For an enumerated
        setting, the later choices follow as fallbacks.
        """
        if name in _ROLES:
            return list(self._iter_type_candidates(name, step))
        layer_index, field = self._require_field(name)
        values = self._get_next_values(layer_index, field, name, step)
        return [self._bind_value(layer_index, field, value) for value in values]

    def _get_next_values(self, layer_index: int, field: str, name: str, step: int) -> Sequence[Any]:
        layer = self._scene.layer(layer_index)
        shape = self._scene.network.get_input_shape(layer_index)
        value = self._get_value(layer_index, field)
        if name == "same":
            return [NO_PADDING if value == "same" else "same"]
        if field == "fill":
            return _list_following_choices(PADDING_MODES, value, step)
        if isinstance(value, bool):
            return [not value]
        if field == "groups":
            channel_gcd = gcd(shape[0], layer.settings["filters"])
            choices = range(value + step, channel_gcd + 1 if step > 0 else 0, step)
            if valid_groups := [groups for groups in choices if channel_gcd % groups == 0]:
                return valid_groups[:1]
        if value == "same":
            window = layer.get_window(shape)
            value = (
                (window.rows.pad_before, window.columns.pad_before) * 2 if window else NO_PADDING
            )
        new_value: Any
        if isinstance(value, int):
            increment = layer.settings.get("groups", 1) if field == "filters" else 1
            new_value = max(value + step * increment, increment)
        else:
            minimum = 0 if field in ("pad", "outpad") else 1
            new_value = tuple(max(component + step, minimum) for component in value)
        if new_value == self._get_value(layer_index, field):
            raise ConvscopeError(
                _("{name}={value} is already the minimum.").format(
                    name=_PYTORCH_NAMES[field], value=SETTING_FORMATS[field].serialize(new_value)
                )
            )
        return [new_value]

    def _iter_type_candidates(self, name: str, step: int) -> Iterator[SceneFactory]:
        scene = self._scene
        layer_index = self._find_layer_by_role(name)
        old_layer = scene.layer(layer_index) if layer_index else None
        types = [
            layer_type
            for layer_type in LAYER_TYPES.values()
            if issubclass(layer_type, _BASE_CLASSES[name])
            and getattr(layer_type, "is_common", True)
        ]
        if layer_index is None:
            first_layer = scene.layer(self._stage.start)
            inserts_after_first = name == "activation" and first_layer.category in (
                LayerCategory.WEIGHTS,
                LayerCategory.MERGE,
            )
            layer_index = self._stage.start + 1 if inserts_after_first else self._stage.stop
        current = type(old_layer) if type(old_layer) in types else None
        for layer_type in _list_following_choices([None, *types], current, step):
            if layer_type is None:
                yield partial(scene.spliced, layer_index, 1)
                continue
            settings = {"size": (2, 2)} | (old_layer.settings if old_layer else {})
            supported_settings = {
                key: value
                for key, value in settings.items()
                if key in layer_type.__dataclass_fields__
            }
            yield partial(
                scene.spliced, layer_index, 1 if old_layer else 0, layer_type(**supported_settings)
            )


def _list_following_choices(choices: Sequence[Any], current: object, step: int) -> list[Any]:
    start = choices.index(current)
    return [choices[(start + step * n) % len(choices)] for n in range(1, len(choices))]


def apply_first_valid(
    candidates: Sequence[SceneFactory], apply: Callable[[Scene], object]
) -> ConvscopeError | None:
    """Apply the first valid candidate, and return the first error before it, if any. Raise that
    error if no candidate is valid.
    """
    errors = []
    for build_scene in candidates:
        try:
            apply(build_scene())
        except ConvscopeError as error:
            errors.append(error)
        else:
            return errors[0] if errors else None
    raise errors[0]
