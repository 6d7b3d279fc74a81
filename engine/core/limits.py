"""Fixed limits that protect parsers from absurd files. `memory.py` limits models and inputs."""

from math import prod

from convscope.engine.core.arrays import Shape, format_shape
from convscope.engine.core.errors import TooLargeError
from convscope.engine.core.i18n import _
from convscope.engine.core.memory import check_memory

MAX_TABLE_SIZE = 2068  # rows or columns of a text table, with headers
MAX_LONG_TABLE_ELEMENTS = 250_000  # in a table with more rows or columns, such as a signal
MAX_KERNEL_SIZE = 4096  # a kernel or a pooling window has at most the square of this
MAX_CLASSES = 32_768  # a longer output vector is not a prediction
MAX_DATASET_CLASSES = 4096
MAX_LAYERS = 5000
MAX_SETTING_VALUE = 100_000_000  # any number in the notation
BYTES_PER_ELEMENT = 8  # float64
_INPUT_COPY_COUNT = 4  # as read, resized, stored and preprocessed
MAX_TEXT_BYTES = 120_000_000  # a scene file or a text array
MAX_TEXT_FILE_ELEMENTS = 4_500_000  # array elements in such a file
MAX_NOTATION_LENGTH = 600_000
MAX_DATASET_BYTES = 1_000_000_000  # a dataset's decompressed pixels
MAX_DATASET_FILES = 1_000_000  # in a dataset directory
MAX_IMAGE_PIXELS = 120_000_000

MAX_UNDO_BYTES = 100_000_000
MAX_AUTOSAVE_BYTES = 200_000_000  # total over all autosaves


def check_input_shape(shape: Shape) -> None:
    problem = _("An input of {shape} is too large.").format(shape=format_shape(shape))
    check_memory(_INPUT_COPY_COUNT * BYTES_PER_ELEMENT * prod(shape), problem)


def check_text_element_count(element_count: int) -> None:
    if element_count > MAX_TEXT_FILE_ELEMENTS:
        message = _("it is too large: a text file can contain at most {limit:,} array elements.")
        raise TooLargeError(message.format(limit=MAX_TEXT_FILE_ELEMENTS))


def create_array_size_error() -> TooLargeError:
    message = _(
        "The array is too large: the limit for text is {size}x{size}, or {count:,} elements in a "
        "longer table. Save it with numpy.save."
    )
    return TooLargeError(message.format(size=2048, count=MAX_LONG_TABLE_ELEMENTS))


def check_kernel_size(size: Shape) -> None:
    if prod(size) > MAX_KERNEL_SIZE**2:
        message = _("A window of {size} is too large: the limit is {limit}x{limit}.")
        raise TooLargeError(message.format(size=format_shape(size), limit=MAX_KERNEL_SIZE))
