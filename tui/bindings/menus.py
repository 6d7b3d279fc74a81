"""Menus: the forms, which stay open and show values, and each view's "More" menu."""

from dataclasses import replace

from convscope.engine.core.i18n import N_
from convscope.tui.bindings.actions import (
    MORE_LESS_LABELS,
    Action,
    Keymap,
    bind,
    bind_directions,
    bind_menu,
    bind_pair,
)
from convscope.tui.bindings.commands import Command


def _accept_typed_value(action: Action, command: Command, field: str) -> Action:
    """Return `action` as a numeric field. `command` is run with `field` and the typed text."""
    return replace(action, value_action=bind("", field, command, action.title, field))


def _bind_numeric_setting(keys: str, name: str, title: str, field: str) -> Action:
    """Bind a layer setting that two keys (`a|A`) step up and down, and that digits type."""
    action = bind_pair(keys, name, Command.STEP_SETTING, title, field, labels=MORE_LESS_LABELS)
    return _accept_typed_value(action, Command.SET_SETTING, field)


def _bind_choice_setting(keys: str, field: str, title: str) -> Action:
    return bind_pair(keys, f"*-{field}", Command.STEP_SETTING, title, field)


def _bind_boolean_setting(key: str, name: str, title: str, field: str = "") -> Action:
    return bind(key, name, Command.STEP_SETTING, title, field or name, 1)


def _bind_numeric_hyperparameter(keys: str, name: str, title: str, parameter: str = "") -> Action:
    action = bind_pair(
        keys, f"{name}-*", Command.STEP_HYPERPARAMETER, title, name, labels=MORE_LESS_LABELS
    )
    action = replace(action, parameter=parameter)
    return _accept_typed_value(action, Command.SET_HYPERPARAMETER, name)


def _bind_choice_hyperparameter(keys: str, name: str, title: str) -> Action:
    return bind_pair(
        keys, f"*-{name}", Command.STEP_HYPERPARAMETER, title, name, keywords=("other", "previous")
    )


def _bind_rotation(keys: str, name: str, title: str, degrees: int) -> Action:
    return bind_pair(
        keys,
        name,
        Command.ROTATE_INPUT,
        title,
        degrees,
        labels=(N_("clockwise"), N_("counterclockwise")),
        keywords=("clockwise", "anticlockwise"),
    )


GRID_MENU = Keymap(
    N_("Whole grid"),
    (
        bind("f", "fill", Command.FILL_GRID, N_("Fill")),
        bind("c", "clear", Command.CLEAR_GRID, N_("Clear")),
        bind("r", "randomise", Command.RANDOMIZE_GRID, N_("Randomize")),
        bind("i", "invert", Command.INVERT_GRID, N_("Invert")),
        bind_directions(
            ("left", "down", "up", "right"),
            "shift-*",
            Command.SHIFT_GRID,
            N_("Shift"),
            N_("arrows"),
        ),
        bind("h", "flip-left-right", Command.FLIP_GRID, N_("Flip left-right"), 2),
        bind("v", "flip-up-down", Command.FLIP_GRID, N_("Flip up-down"), 1),
        bind("o", "rotate", Command.ROTATE_GRID, N_("Rotate")),
        bind("s", "resize", Command.RESIZE_GRID, N_("Resize")),
        bind("", "new-matrix", Command.PROMPT_MATRIX, N_("Type a new matrix"), keys_label="0-9"),
        bind("p", "paste", Command.PROMPT_BLOCK, N_("Paste at the cursor")),
        bind("t", "toggle", Command.TOGGLE_VALUE, N_("Toggle the element")),
        bind("a", "all-channels", Command.TOGGLE_ALL_CHANNELS, N_("Channels")),
    ),
    "g",
    is_form=True,
)

STRIDE_FIELD = _bind_numeric_setting("s|S", "stride-*", N_("Stride"), "stride")
SETTINGS_MENU = Keymap(
    N_("Layer settings"),
    (
        _bind_numeric_setting("k|K", "kernel-*", N_("Kernel size"), "k"),
        STRIDE_FIELD,
        _bind_numeric_setting("p|P", "padding-*", N_("Padding"), "pad"),
        _bind_boolean_setting("m", "pad-to-same", N_("Same padding"), "same"),
        _bind_choice_setting("i|I", "fill", N_("Padding mode")),
        _bind_numeric_setting("d|D", "dilation-*", N_("Dilation"), "dilation"),
        _bind_numeric_setting("f|F", "filters-*", N_("Filters or units"), "filters"),
        _bind_numeric_setting("g|G", "groups-*", N_("Groups"), "groups"),
        _bind_boolean_setting("x", "flip-kernel", N_("Flip kernel"), "flip"),
        _bind_boolean_setting("b", "bias", N_("Bias")),
        _bind_numeric_setting("t|T", "outpad-*", N_("Output padding"), "outpad"),
        _bind_boolean_setting("c", "ceil", N_("Round size up")),
        _bind_boolean_setting("z", "countpad", N_("Count padding")),
        _bind_choice_setting("a|A", "activation", N_("Activation")),
        _bind_choice_setting("o|O", "pooling", N_("Pooling")),
        _bind_numeric_setting("w|W", "pool-window-*", N_("Pool size"), "pool_size"),
        _bind_numeric_setting("|", "pool-stride-*", N_("Pool stride"), "pool_stride"),
    ),
    "e",
    is_form=True,
)
_OPEN_LAYER_SETTINGS = bind_menu(replace(SETTINGS_MENU, prefix_keys="e e"), "layer-settings")

TRANSFORM_MENU = Keymap(
    N_("Transform"),
    (
        _accept_typed_value(
            _bind_rotation("a|A", "tilt-*", N_("Angle"), 15), Command.SET_TRANSFORM, "angle"
        ),
        _bind_rotation("t|T", "turn-*", N_("Rotate by 90"), 90),
        _accept_typed_value(
            bind_pair("s|S", "scale-*", Command.SCALE_INPUT, N_("Scale"), labels=MORE_LESS_LABELS),
            Command.SET_TRANSFORM,
            "scale",
        ),
        bind("m", "mirror", Command.MIRROR_INPUT, N_("Mirror")),
        bind("w", "wrap", Command.TOGGLE_WRAP, N_("Wrap around")),
        bind("x", "put-back", Command.RESET_TRANSFORM, N_("Reset")),
        _OPEN_LAYER_SETTINGS,
    ),
    "e",
    is_form=True,
)

HYPERPARAMETER_MENU = Keymap(
    N_("Hyperparameters"),
    (
        _bind_numeric_hyperparameter("l|L", "rate", N_("Learning rate"), "lr"),
        _bind_numeric_hyperparameter("c|C", "epochs", N_("Epochs")),
        _bind_numeric_hyperparameter("b|B", "batch", N_("Batch size"), "batch_size"),
        _bind_choice_hyperparameter("o|O", "optimiser", N_("Optimizer")),
        _bind_choice_hyperparameter("h|H", "schedule", N_("Schedule")),
        _bind_numeric_hyperparameter("d|D", "decay", N_("Weight decay"), "weight_decay"),
        _bind_numeric_hyperparameter("s|S", "shift", N_("Random translation")),
        bind("f", "other-flip", Command.STEP_HYPERPARAMETER, N_("Random flip"), "flip", 1),
        _bind_numeric_hyperparameter("x|X", "seed", N_("Seed")),
        bind("t", "recipe", Command.EDIT_HYPERPARAMETERS, N_("Edit as text")),
        _OPEN_LAYER_SETTINGS,
    ),
    "e",
    is_form=True,
)

LISTING_MENU = Keymap(
    N_("Sort and filter"),
    (
        bind_pair("s|S", "*-sort", Command.CYCLE_SORT, N_("Sort by")),
        bind("d", "reverse-sort", Command.REVERSE_SORT, N_("Descending")),
        bind("l", "filter-label", Command.PICK_CLASS_FILTER, N_("Label"), "label"),
        bind("p", "filter-prediction", Command.PICK_CLASS_FILTER, N_("Prediction"), "prediction"),
        bind("x", "clear-filter", Command.CLEAR_FILTER, N_("Clear the filter")),
        bind("t", "next-split", Command.CYCLE_SPLIT, N_("Split")),
        bind("o", "opens", Command.PICK_DESTINATION, N_("Enter opens")),
    ),
    "e",
    is_form=True,
)


def get_common_actions() -> tuple[Action, ...]:
    """Return the actions that every view's "More" menu includes."""
    return (
        bind("i", "input-size", Command.RESCALE_INPUT, N_("Input size")),
        bind("x", "remove-layer", Command.REMOVE_LAYER, N_("Remove the layer")),
        bind_pair(
            "l|L",
            "layer-*",
            Command.MOVE_LAYER,
            N_("Move the layer"),
            labels=(N_("later"), N_("earlier")),
        ),
        bind("k", "check", Command.RUN_CHECKS, N_("Check for problems")),
        bind("g", "go-to", Command.GO_TO_CELL, N_("Go to an element")),
        bind("e", "export", Command.EXPORT, N_("Export")),
        bind("d", "add-to-deck", Command.ADD_TO_DECK, N_("Add to a deck")),
        bind("H", "hand-in", Command.WRITE_SUBMISSION, N_("Write a submission")),
        bind("S", "save-as", Command.SAVE_AS, N_("Save as")),
        bind("T", "theme", Command.TOGGLE_THEME, N_("Dark or light theme")),
        bind("W", "language", Command.PICK_LANGUAGE, N_("Language 语言")),
    )


def bind_more_menu(*view_actions: Action) -> Action:
    """Return the action that opens a "More" menu of `view_actions` and the common actions."""
    return bind_menu(
        Keymap(N_("More"), (*view_actions, *get_common_actions()), "m"), "more", N_("more")
    )
