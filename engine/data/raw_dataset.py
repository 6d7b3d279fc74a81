"""The raw splits that a dataset reader returns, and the user's options for interpreting them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path

from convscope.engine.core.arrays import Array
from convscope.engine.core.errors import ConvscopeError, check_choice, quote_text
from convscope.engine.core.i18n import _
from convscope.engine.core.number_format import normalize_to_ascii, parse_number
from convscope.engine.scene import Scene
from convscope.engine.training.lazy_images import Images


class SplitType(Enum):
    """The role of a split, in order of precedence for use as validation data."""

    TEST = auto()
    VALIDATION = auto()
    TRAINING = auto()


_SPLIT_WORDS = {
    SplitType.TEST: r"test(ing)?|tst|t10k|hold_?out|测试集?|測試集?",
    SplitType.VALIDATION: r"val(id(at(e|ion))?)?|dev|eval(uation)?|验证集?|驗證集?",
    SplitType.TRAINING: r"train(ing)?|trn|训练集?|訓練集?",
}
_SPLIT_PATTERNS = {
    split_type: re.compile(rf"(?<![a-z])({words})(set|data|images)?(?![a-z])")
    for split_type, words in _SPLIT_WORDS.items()
}


def detect_split_type(name: str) -> SplitType | None:
    """Return the split that a whole word names, as in `seg_train` but not `festival`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    matches = [
        split_type for split_type, pattern in _SPLIT_PATTERNS.items() if pattern.search(words)
    ]
    return matches[-1] if matches else None  # `train_val` is for training


def strip_split_words(name: str) -> str:
    """Return the words of `name` that all splits of one dataset share."""
    name = name.lower()
    for pattern in _SPLIT_PATTERNS.values():
        name = pattern.sub(" ", name)
    return " ".join(re.findall(r"[^\W_]+", name))


@dataclass(frozen=True, eq=False)
class RawSplit:
    """The images and labels of one split, in the layout and dtype of the file."""

    name: str
    split_type: SplitType
    images: Images
    labels: Array
    file_names: Array | None = None

    def select(self, indices: Array) -> RawSplit:
        file_names = None if self.file_names is None else self.file_names[indices]
        return replace(
            self, images=self.images[indices], labels=self.labels[indices], file_names=file_names
        )


@dataclass(frozen=True, eq=False)
class RawDataset:
    splits: Sequence[RawSplit]
    class_names: Sequence[str] = ()  # indexed by label
    max_pixel_value: float | None = None  # the value that maps to 1, if the format defines it
    channels: str | None = None  # "first" or "last", if the format defines it
    has_directory_labels: bool = False
    unlabeled: RawSplit | None = None
    probe: Array | None = None  # a few decoded images, which stand in for lazy ones
    table_paths: Sequence[Path] = ()  # the CSV files that were read


@dataclass(frozen=True)
class DataOptions:
    """Reader options. The first four resolve ambiguities in a file."""

    scale: float | None = None
    label: str | None = None  # a column name, "first", "last" or "folders"
    channels: str | None = None
    classes: tuple[str, ...] = ()
    scene: Scene | None = None  # the scene that will use the images, if known
    is_evaluation_only: bool = False  # if so, image files are decoded on access, and not split

    def with_option(self, name: str, text: str) -> DataOptions:
        """Return the options with the command-line option `--name` set to `text`."""
        match name:
            case "scale":
                scale = parse_number(text)
                if scale <= 0:
                    message = _(
                        "--scale is {value}, but must be above 0: pixels are divided by it."
                    ).format(value=quote_text(text))
                    raise ConvscopeError(message)
                return replace(self, scale=scale)
            case "channels":
                check_choice("--channels", text.strip(), ("first", "last"))
                return replace(self, channels=text.strip())
            case "classes":
                class_names = map(str.strip, re.split("[,，、]", text))
                return replace(self, classes=tuple(filter(None, class_names)))
            case "label":
                return replace(self, label=normalize_to_ascii(text.strip()).lower())
        raise KeyError(name)
