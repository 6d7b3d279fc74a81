"""The commands that keys invoke. Search for a member to find its keys and `@handles` methods."""

from enum import Enum, auto


class Command(Enum):
    # The current view
    ACCEPT = auto()
    CHANGE_DEPTH = auto()
    CHANGE_SPEED = auto()
    CONVERT_LAYER = auto()
    CYCLE_CHANNEL = auto()
    CYCLE_CLASS = auto()
    CYCLE_COLOR_SCALE = auto()
    CYCLE_CONNECTIVITY = auto()
    CYCLE_LAYER = auto()
    CYCLE_MEASURE = auto()
    CYCLE_PANE = auto()
    CYCLE_SAMPLE = auto()
    EDIT_HYPERPARAMETERS = auto()
    ERASE = auto()
    GO_TO_CORNER = auto()
    MIRROR_INPUT = auto()
    MOVE_CURSOR = auto()
    OPEN_CELL = auto()
    OPEN_PAGE = auto()
    PICK_CLASS = auto()
    PICK_COMPARISON = auto()
    PICK_INPUT = auto()
    PICK_STACK = auto()
    PICK_TARGET = auto()
    PIN_RESULT = auto()
    REINITIALIZE_WEIGHTS = auto()
    RESET_TRAINING = auto()
    RESET_TRANSFORM = auto()
    RESET_ZOOM = auto()
    REWIND_TRAINING = auto()
    ROTATE_INPUT = auto()
    SCALE_INPUT = auto()
    SET_HYPERPARAMETER = auto()
    SET_IMPULSE_INPUT = auto()
    STEP_FGSM = auto()
    STEP_HYPERPARAMETER = auto()
    STEP_PLAYBACK = auto()
    TOGGLE_DETAIL = auto()
    TOGGLE_FROZEN = auto()
    TOGGLE_LOSS_CURVE = auto()
    TOGGLE_MATRIX = auto()
    TOGGLE_MAXIMIZED = auto()
    TOGGLE_PEN = auto()
    TOGGLE_PLAYBACK = auto()
    TOGGLE_POOLING_COMPARISON = auto()
    TOGGLE_TABLE = auto()
    TOGGLE_TRACE = auto()
    TOGGLE_TRAINING = auto()
    TOGGLE_WEIGHTS = auto()
    TOGGLE_WRAP = auto()
    TRAIN_BATCH = auto()
    TRAIN_EPOCH = auto()
    ZOOM = auto()

    # The view's cursor
    ADVANCE_CURSOR = auto()
    CYCLE_FILTER = auto()
    CYCLE_STAGE = auto()
    GO_TO_CELL = auto()

    # The view's grid editor
    CLEAR_GRID = auto()
    FILL_GRID = auto()
    FLIP_GRID = auto()
    INCREMENT_VALUE = auto()
    INVERT_GRID = auto()
    PROMPT_BLOCK = auto()
    PROMPT_MATRIX = auto()
    PROMPT_VALUE = auto()
    RANDOMIZE_GRID = auto()
    ROTATE_GRID = auto()
    SHIFT_GRID = auto()
    TOGGLE_ALL_CHANNELS = auto()
    TOGGLE_VALUE = auto()

    # The view's network editor
    ADD_LAYER = auto()
    EDIT_NOTATION = auto()
    MOVE_LAYER = auto()
    REMOVE_LAYER = auto()
    RESCALE_INPUT = auto()
    RESIZE_GRID = auto()
    SET_SETTING = auto()
    STEP_SETTING = auto()

    # The view's pickers
    OPEN_INPUT_FILE = auto()
    OPEN_KERNEL_FILE = auto()
    PICK_IMAGE = auto()
    PICK_KERNEL = auto()
    RUN_CHECKS = auto()

    # The view switcher. Lessons cannot invoke the commands after this group.
    CANCEL = auto()
    CYCLE_VIEW = auto()
    GO_BACK = auto()
    OPEN_MENU = auto()
    OPEN_VIEW = auto()
    REDO = auto()
    UNDO = auto()

    # The lesson or practice panel
    ADVANCE_STEP = auto()
    RESTART_STEP = auto()
    SHOW_HINT = auto()
    SHOW_SOLUTION = auto()
    TOGGLE_PANEL = auto()

    # The course
    OPEN_CONTENTS = auto()
    OPEN_GLOSSARY = auto()
    START_PRACTICE = auto()

    # The classroom
    ADD_TO_DECK = auto()
    WRITE_SUBMISSION = auto()

    # The examples
    CYCLE_EXAMPLE = auto()
    TYPE_SCENE = auto()

    # Files
    OPEN_FILE = auto()
    OPEN_KERNEL_GALLERY = auto()
    OPEN_RECENT = auto()
    PICK_SCENE = auto()
    SAVE = auto()
    SAVE_AS = auto()

    # The app
    EXPORT = auto()
    TOGGLE_CODE = auto()
    SCROLL_CODE = auto()
    COPY_CODE = auto()
    EXPORT_CODE = auto()
    OPEN_PALETTE = auto()
    PICK_LANGUAGE = auto()
    QUIT = auto()
    SHOW_HELP = auto()
    TOGGLE_ASCII = auto()
    TOGGLE_THEME = auto()
