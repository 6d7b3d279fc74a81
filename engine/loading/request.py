"""What to load. The fields correspond to the command line's options."""

from dataclasses import dataclass, field

from convscope.engine.core.arrays import Pair, Shape


@dataclass(frozen=True)
class PreprocessingOptions:
    """An option that is None or empty leaves the scene's setting as it is."""

    input_range: int | None = None
    channel_order: str | None = None
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()


@dataclass(frozen=True)
class SceneRequest:
    source: str  # a preset or a file
    input: str | None = None  # an image or a grid that replaces the source's input
    net: str | None = None  # notation, code or a source that replaces the source's network
    kernel: str | None = None  # replaces the first filter
    size: Pair | None = None  # the input's height and width
    grayscale: bool = False
    layer: str | None = None  # apply only the kernels of this layer of a model file
    partial: bool = False  # accept the layers before an unsupported one
    weights: str | None = None  # a checkpoint or a safetensors file
    labels: str | None = None  # a file of class names, or `imagenet`
    preprocessing: PreprocessingOptions = field(default_factory=PreprocessingOptions)
    crop: float | None = None  # the fraction of an image that a center crop keeps
    task: str | None = None
    has_dataset: bool = False  # a dataset will replace the input
    dataset_path: str | None = None  # --data, whose image files may give a module's input size
    shape: Shape | None = None  # the input shape at which a model is imported
    output: str | None = None  # the index or name of one of a model's outputs
    # The user typed the names, so a source may run code. Only the command line and the app's file
    # dialogs set this: a name that was read from any file is never trusted.
    is_trusted: bool = field(default=False, compare=False)

    @property
    def has_only_source(self) -> bool:
        """Whether every field but `source` has its default value."""
        return self == SceneRequest(self.source)
