"""The table of all key bindings. The menus that it opens are in `menus.py`.

Key dispatch, the footer, the help, the command palette and docs/keys.md are all generated from it.
Each entry has its keys, its keyword for lesson files, its `Command` and its title.
"""

from convscope.engine.core.i18n import N_
from convscope.tui.bindings import menus
from convscope.tui.bindings.actions import (
    Action,
    Keymap,
    Variant,
    bind,
    bind_directions,
    bind_menu,
    bind_options,
    bind_pair,
)
from convscope.tui.bindings.commands import Command

VIEW_NAMES = (
    N_("Layer"),
    N_("Network"),
    N_("Wiring"),
    N_("Field"),
    N_("Shift"),
    N_("Why"),
    N_("Data"),
    N_("Train"),
)
_TRAIN_PAGES = "Curves Draw Weights Backprop Compare".split()
_DATA_PAGES = {
    "samples": N_("Samples"),
    "mistakes": N_("Errors"),
    "matrix": N_("Confusion matrix"),
    "classes": N_("Classes"),
    "features": N_("Top activations"),
}
SORT_KEYS = (N_("name"), N_("label"), N_("prediction"), N_("confidence"), N_("loss"))
_ARROW_KEYS = ("left h", "down j", "up k", "right l")
SPACE_AFTER_NUMBER = "0-9 space"  # dispatched as a key when Space ends a typed number

NAVIGATION = Keymap(
    N_("Navigation"),
    (
        bind_directions(
            _ARROW_KEYS,
            "*",
            Command.MOVE_CURSOR,
            N_("Move the cursor (also h j k l)"),
            N_("arrows"),
            hint=N_("move"),
        ),
        bind_directions(
            "HJKL",
            "far-*",
            Command.MOVE_CURSOR,
            N_("Move by eight elements"),
            "HJKL",
            8,
            N_("move far"),
        ),
        bind_pair(
            "end|home",
            "*-cell",
            Command.GO_TO_CORNER,
            N_("Last or first element"),
            labels=(N_("last"), N_("first")),
            hint=N_("corners"),
        ),
        Action(
            Command.ADVANCE_CURSOR,
            N_("Next element, in reading order"),
            (Variant("next-cell", (SPACE_AFTER_NUMBER,)),),
        ),
        bind_pair(
            "tab|shift+tab",
            "*-part",
            Command.CYCLE_PANE,
            N_("Next or previous pane"),
            hint=N_("next pane"),
        ),
        bind_pair(
            "y|Y", "*-layer", Command.CYCLE_LAYER, N_("Next or previous layer"), hint=N_("layer")
        ),
        bind_pair(
            "f|F",
            "*-filter",
            Command.CYCLE_FILTER,
            N_("Next or previous filter"),
            hint=N_("filter"),
        ),
        bind_pair(
            "c|C",
            "*-channel",
            Command.CYCLE_CHANNEL,
            N_("Next or previous channel"),
            hint=N_("channel"),
        ),
        bind_pair(
            ")|(",
            "*-sample",
            Command.STEP_SAMPLE,
            N_("Next or previous sample that Data lists"),
            hint=N_("sample"),
        ),
        bind_pair(
            "|",
            "*-stage",
            Command.CYCLE_STAGE,
            N_("Next or previous layer with its activation and pooling"),
        ),
    ),
)

EDITING = Keymap(
    N_("Editing"),
    (
        bind(
            "",
            "set",
            Command.PROMPT_VALUE,
            N_("Type a number, such as -2, 0.5 or 1/9"),
            hint=N_("edit"),
            keys_label="0-9",
        ),
        bind_pair(
            ">|<",
            "nudge-*",
            Command.INCREMENT_VALUE,
            N_("Increment or decrement the element"),
            labels=(N_("up"), N_("down")),
            hint=N_("increment"),
        ),
        bind(
            "x delete backspace",
            "zero",
            Command.ERASE,
            N_("Set the element to zero"),
            hint=N_("zero"),
        ),
        bind("d", "pen", Command.TOGGLE_PEN, N_("Pen down or up: moving draws"), hint=N_("pen")),
        bind_menu(menus.GRID_MENU, "whole-grid", N_("whole grid")),
        bind(
            "i",
            "input",
            Command.PICK_INPUT,
            N_("Choose the input, or the data set"),
            hint=N_("input"),
        ),
        bind("w", "kernel", Command.PICK_KERNEL, N_("Choose a kernel"), hint=N_("kernels")),
        bind(
            "a",
            "add-layer",
            Command.ADD_LAYER,
            N_("Add a layer or a skip connection"),
            hint=N_("add"),
        ),
        bind(
            "N",
            "notation",
            Command.EDIT_NOTATION,
            N_("Edit the network as text"),
            hint=N_("notation"),
        ),
        bind("", "picture", Command.PICK_IMAGE, N_("Choose an input image")),
        bind("", "input-file", Command.OPEN_INPUT_FILE, N_("Load the input from a file")),
        bind("", "kernel-file", Command.OPEN_KERNEL_FILE, N_("Load the kernel from a file")),
    ),
)

_SETTINGS = bind_menu(menus.SETTINGS_MENU, "layer-settings", N_("settings"))
_OPEN_CELL = bind(
    "enter",
    "open-cell",
    Command.OPEN_CELL,
    N_("Open this element in Layer; b returns"),
    hint=N_("open"),
)
_BACKWARD = bind(
    "B",
    "backward",
    Command.TOGGLE_BACKWARD,
    N_("Show the backward pass, or the forward pass"),
    hint=N_("backward"),
)
_STEP_LABELS = (N_("forward"), N_("back"))

LAYER = Keymap(
    N_("Layer view"),
    (
        bind(
            "space",
            "play",
            Command.TOGGLE_PLAYBACK,
            N_("Play or pause the sliding window"),
            hint=N_("play"),
        ),
        bind_pair(
            "]|[", "step-*", Command.STEP_PLAYBACK, N_("Step forward or back"), labels=_STEP_LABELS
        ),
        bind_pair(
            "z|Z",
            "zoom-*",
            Command.ZOOM,
            N_("Zoom in or out"),
            labels=(N_("in"), N_("out")),
            hint=N_("zoom"),
        ),
        bind(
            "enter",
            "all-digits",
            Command.OPEN_CELL,
            N_("Show or edit the element at full precision"),
        ),
        _BACKWARD,
        bind(
            "=",
            "check-gradient",
            Command.CHECK_GRADIENT,
            N_("Check this gradient by finite differences"),
        ),
        bind("D", "sgd-step", Command.STEP_SGD, N_("Take one step of gradient descent (SGD)")),
        _SETTINGS,
        menus.bind_more_menu(
            bind("m", "alone", Command.TOGGLE_MAXIMIZED, N_("Maximize the pane")),
            bind("z", "zoom-to-fit", Command.RESET_ZOOM, N_("Zoom to fit")),
            bind("r", "target", Command.PICK_TARGET, N_("Target label")),
            bind("a", "learning-rate", Command.PROMPT_LEARNING_RATE, N_("Learning rate")),
            bind_pair(
                "f|F",
                "play-*",
                Command.CHANGE_SPEED,
                N_("Playback speed"),
                labels=(N_("faster"), N_("slower")),
            ),
        ),
    ),
)

NETWORK = Keymap(
    N_("Network view"),
    (
        bind(
            "space",
            "table",
            Command.TOGGLE_TABLE,
            N_("Feature maps, or parameters and MACs"),
            hint=N_("table"),
        ),
        bind(
            "z",
            "closer",
            Command.TOGGLE_DETAIL,
            N_("Show all channels, or expand a block"),
            hint=N_("expand"),
        ),
        _BACKWARD,
        _OPEN_CELL,
        _SETTINGS,
        menus.bind_more_menu(
            bind("t", "trace", Command.TOGGLE_TRACE, N_("Trace on or off")),
            bind("r", "target", Command.PICK_TARGET, N_("Target label")),
            bind("c", "colours", Command.CYCLE_COLOR_SCALE, N_("Color scales")),
            bind("w", "weights", Command.TOGGLE_WEIGHTS, N_("This element's weights")),
        ),
    ),
)

WIRING = Keymap(
    N_("Wiring view"),
    (
        bind(
            "space",
            "wiring",
            Command.CYCLE_CONNECTIVITY,
            N_("Convolutional, locally or fully connected"),
            hint=N_("connectivity"),
        ),
        bind(
            "z",
            "matrix",
            Command.TOGGLE_MATRIX,
            N_("Neurons, or the weight matrix"),
            hint=N_("matrix"),
        ),
        _OPEN_CELL,
        _SETTINGS,
        menus.bind_more_menu(bind("c", "convert", Command.CONVERT_LAYER, N_("Convert the layer"))),
    ),
)

FIELD = Keymap(
    N_("Field view"),
    (
        bind(
            "space",
            "average",
            Command.CYCLE_MEASURE,
            N_("Use this input, or average over inputs or weights"),
            hint=N_("average"),
        ),
        bind_pair(
            "]|[",
            "*-layer",
            Command.CHANGE_DEPTH,
            N_("Repeat this layer, or remove it"),
            labels=(N_("repeat"), N_("remove")),
            keywords=("repeat", "drop"),
            hint=N_("deeper"),
        ),
        _OPEN_CELL,
        _SETTINGS,
        menus.bind_more_menu(
            bind("s", "stack", Command.PICK_STACK, N_("Example stacks")),
            bind("p", "pin", Command.PIN_RESULT, N_("Pin or unpin")),
        ),
    ),
)

SHIFT = Keymap(
    N_("Shift view"),
    (
        bind(
            "space",
            "poolings",
            Command.TOGGLE_POOLING_COMPARISON,
            N_("Equivariance test, or compare pooling types"),
            hint=N_("compare pooling"),
        ),
        bind_menu(menus.TRANSFORM_MENU, "move-settings", N_("transform")),
        menus.bind_more_menu(
            bind("b", "bright-cell", Command.SET_IMPULSE_INPUT, N_("Impulse input"))
        ),
    ),
)

WHY = Keymap(
    N_("Why view"),
    (
        bind(
            "space",
            "next-class",
            Command.CYCLE_CLASS,
            N_("Explain the next most probable class"),
            hint=N_("class"),
        ),
        bind_pair(
            "]|[",
            "*",
            Command.STEP_FGSM,
            N_("Step an adversarial attack (FGSM)"),
            labels=_STEP_LABELS,
            keywords=("fool", "unfool"),
            hint=N_("FGSM"),
        ),
        bind(
            "z",
            "next-region",
            Command.CYCLE_REGION,
            N_("Segmentation: explain the mask, a pixel or a rectangle"),
        ),
        _OPEN_CELL,
        menus.bind_more_menu(bind("c", "class", Command.PICK_CLASS, N_("Explain any class"))),
    ),
)

DATA = Keymap(
    N_("Data view"),
    (
        bind(
            "enter",
            "accept",
            Command.ACCEPT,
            N_("Open the sample or patch, or list a class's samples"),
        ),
        bind("space", "evaluate", Command.TOGGLE_EVALUATION, N_("Pause or resume the evaluation")),
        bind_pair(
            "]|[",
            "step-*",
            Command.STEP_PAGE_CURSOR,
            N_("Next or previous confused pair; in Top activations, layer"),
            labels=_STEP_LABELS,
        ),
        bind(
            "!",
            "diagnose",
            Command.RUN_CHECKS,
            N_("Find the cause of the errors"),
            hint=N_("check"),
        ),
        bind_menu(menus.LISTING_MENU, "sort-and-filter"),
        menus.bind_more_menu(),
        bind_options("page-*", Command.OPEN_PAGE, N_("Page"), _DATA_PAGES, **_DATA_PAGES),
        bind_options("sort-*", Command.SET_SORT, N_("Sort by"), SORT_KEYS),
    ),
)

TRAIN = Keymap(
    N_("Train view"),
    (
        bind(
            "space",
            "train",
            Command.TOGGLE_TRAINING,
            N_("Start or pause training"),
            hint=N_("train"),
        ),
        bind("]", "one-batch", Command.TRAIN_BATCH, N_("Train on one batch"), hint=N_("batch")),
        bind(
            "[",
            "rewind",
            Command.REWIND_TRAINING,
            N_("Rewind to the previous checkpoint"),
            hint=N_("rewind"),
        ),
        bind(
            "enter",
            "accept",
            Command.ACCEPT,
            N_("Apply the update, or compare"),
        ),
        bind(
            "z",
            "downhill",
            Command.TOGGLE_LOSS_CURVE,
            N_("Plot the loss against one weight, or go back"),
        ),
        bind_menu(menus.HYPERPARAMETER_MENU, "recipe-settings", N_("hyperparameters")),
        menus.bind_more_menu(
            bind("o", "one-epoch", Command.TRAIN_EPOCH, N_("Train for one epoch")),
            bind("r", "reset-run", Command.RESET_TRAINING, N_("Restart training")),
            bind("n", "new-weights", Command.REINITIALIZE_WEIGHTS, N_("Reinitialize weights")),
            bind("f", "freeze", Command.TOGGLE_FROZEN, N_("Freeze or unfreeze")),
            bind("m", "next-picture", Command.CYCLE_SAMPLE, N_("Next sample")),
            bind("p", "pin", Command.PIN_RESULT, N_("Pin or unpin")),
            bind("c", "compare", Command.PICK_COMPARISON, N_("Compare networks")),
        ),
        bind_options("page-*", Command.OPEN_PAGE, N_("Page"), _TRAIN_PAGES),
    ),
)

COURSE = Keymap(
    N_("Lessons and practice"),
    (
        bind_pair(
            "n pagedown|p pageup",
            "*-step",
            Command.ADVANCE_STEP,
            N_("Next or previous step or problem"),
            hint=N_("of a lesson::step"),
        ),
        bind("/", "hint", Command.SHOW_HINT, N_("Show a hint"), hint=N_("hint")),
        bind(
            ";",
            "show-me",
            Command.SHOW_SOLUTION,
            N_("Show the solution, or explore the problem"),
            hint=N_("show me"),
        ),
        bind(
            "R",
            "reset-step",
            Command.RESTART_STEP,
            N_("Reset the step or the problem, or rejoin a lecture"),
            hint=N_("reset"),
        ),
        bind("", "fold-text", Command.TOGGLE_PANEL, N_("Fold or unfold the lesson text")),
    ),
)

EXAMPLES = Keymap(
    N_("Outside a lesson"),
    (
        bind_pair(
            "n|p",
            "*-example",
            Command.CYCLE_EXAMPLE,
            N_("Next or previous example, or sample"),
            hint=N_("next example"),
        ),
    ),
)

GENERAL = Keymap(
    N_("General"),
    (
        bind_pair(
            "v|V", "*-view", Command.CYCLE_VIEW, N_("Next or previous view"), hint=N_("view")
        ),
        bind_options("view-*", Command.OPEN_VIEW, N_("View"), VIEW_NAMES),
        bind("b", "back", Command.GO_BACK, N_("Back to the previous view")),
        bind("u", "undo", Command.UNDO, N_("Undo"), hint=N_("undo")),
        bind("U", "redo", Command.REDO, N_("Redo"), hint=N_("redo")),
        bind(
            ",",
            "contents",
            Command.OPEN_CONTENTS,
            N_("The course: lessons and practice"),
            hint=N_("course"),
        ),
        bind("G", "glossary", Command.OPEN_GLOSSARY, N_("Look up a term"), hint=N_("glossary")),
        bind("", "practice", Command.START_PRACTICE, N_("Practice problems")),
        bind(
            "o",
            "open",
            Command.PICK_SCENE,
            N_("Open an example, a file or a new network"),
            hint=N_("open"),
        ),
        bind(
            "t",
            "own-input",
            Command.TYPE_SCENE,
            N_("Type your own input and kernel"),
            hint=N_("own input"),
        ),
        bind("", "open-file", Command.OPEN_FILE, N_("Open a file")),
        bind(
            "A", "diff", Command.CYCLE_DIFF_MODE, N_("Diff with a second model: show A-B, A or B")
        ),
        bind("E", "next-difference", Command.GO_TO_DIFFERENCE, N_("Diff: next layer that differs")),
        bind("", "diff-with", Command.PICK_DIFF_MODEL, N_("Diff: choose model B")),
        bind("", "end-diff", Command.END_DIFF, N_("Diff: stop comparing")),
        bind("r", "recent", Command.OPEN_RECENT, N_("Reopen recent work"), hint=N_("recent")),
        bind("s", "save", Command.SAVE, N_("Save"), hint=N_("save")),
        bind(
            "P", "code", Command.TOGGLE_CODE, N_("Show or hide the PyTorch code"), hint=N_("code")
        ),
        bind_pair(
            "}|{",
            "code-*",
            Command.SCROLL_CODE,
            N_("Scroll the PyTorch code"),
            labels=(N_("down"), N_("up")),
        ),
        bind("X", "copy-code", Command.COPY_CODE, N_("Copy the PyTorch code to the clipboard")),
        bind("S", "save-code", Command.EXPORT_CODE, N_("Export as a PyTorch script, with weights")),
        bind(
            "",
            "model-kernels",
            Command.OPEN_KERNEL_GALLERY,
            N_("Browse the kernels in a safetensors or ONNX file"),
        ),
        bind("", "ascii", Command.TOGGLE_ASCII, N_("ASCII characters only, on or off")),
        bind("escape", "cancel", Command.CANCEL, N_("Cancel")),
        bind(
            ":",
            "commands",
            Command.OPEN_PALETTE,
            N_("Find any command by name"),
            hint=N_("commands"),
        ),
        bind("?", "help", Command.SHOW_HELP, N_("Help"), hint=N_("help")),
        bind("q", "quit", Command.QUIT, N_("Quit (work is autosaved)"), hint=N_("quit")),
    ),
)

KEYMAPS_BY_VIEW = dict(
    zip(VIEW_NAMES, (LAYER, NETWORK, WIRING, FIELD, SHIFT, WHY, DATA, TRAIN), strict=True)
)
ALL_KEYMAPS = (GENERAL, COURSE, EXAMPLES, NAVIGATION, EDITING, *KEYMAPS_BY_VIEW.values())

# Keys whose command depends on the view, with their common purpose. Every other key has one
# command.
VIEW_DEPENDENT_KEYS = {
    "space": "Play or pause. In a view without playback, its main toggle",
    "] [": "Step forward or back",
    "z": "Zoom in or expand",
    "enter": "Open what is under the cursor",
}


def get_view_keymaps(view: str) -> tuple[Keymap, ...]:
    """Return the keymaps of the view named `view`, in order of precedence."""
    return KEYMAPS_BY_VIEW[view], NAVIGATION, EDITING
