"""Load the scene of a request: detect each source's kind, read it, and apply the options."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from convscope.engine.core.arrays import Array, Pair, as_3d
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.core.reporting import Notify
from convscope.engine.interop.finalization import ModuleOverflowError, PartlyReadError
from convscope.engine.interop.input_range import expects_bytes
from convscope.engine.interop.kernel_file import KernelFile
from convscope.engine.interop.non_finite import NonFiniteWeightsError
from convscope.engine.interop.size_request import SizeRequest
from convscope.engine.loading import assumptions, inputs, options
from convscope.engine.loading.default_scenes import (
    build_default_scene,
    build_kernel_scene,
    fit_input_to_network,
)
from convscope.engine.loading.networks import parse_network_text
from convscope.engine.loading.registry import Registry
from convscope.engine.loading.request import SceneRequest
from convscope.engine.loading.sources import SCENE_PRESET, ReadOptions, Source, detect_source
from convscope.engine.scene import Scene

if TYPE_CHECKING:
    from convscope.engine.training.dataset import Dataset


def load_scene(registry: Registry, request: SceneRequest, notify: Notify) -> Scene:
    """Return the scene that `request` describes. Raises ConvscopeError if it is invalid.

    `notify` receives a note for everything that was assumed, converted or skipped.
    """
    return SceneLoader(registry, request, notify).load()


def load_scene_and_dataset(
    registry: Registry,
    request: SceneRequest,
    read_dataset: Callable[[Scene], Dataset],
    notify: Notify,
    scene: Scene | None = None,
) -> tuple[Scene, Dataset]:
    """Return the scene of `request`, and the dataset that `read_dataset` reads for that scene.

    A model whose layers depend on the input size is imported again at the dataset's image size.
    `scene` is the scene of `request`, if that is loaded already.
    """
    reported_notes: set[str] = set()

    def record_note(note: str) -> None:
        reported_notes.add(note)
        notify(note)

    def report_new_note(note: str) -> None:
        if note not in reported_notes:
            notify(note)

    scene = scene or load_scene(registry, request, record_note)
    dataset = read_dataset(scene)
    if note := assumptions.describe_unnormalized_samples(scene, dataset.validation):
        notify(note)
    dataset_size = as_3d(dataset.shape)[1:]
    is_module = detect_source(registry, request.net or request.source).kind.is_module
    if (scene.preprocessing.size_locked or is_module) and dataset_size != scene.input.shape[1:]:
        scene = SceneLoader(registry, request, report_new_note, dataset_size).load()
    return scene, dataset


class SceneLoader:
    """The steps of loading one request. `dataset_size` is the (H, W) of the images it will get."""

    def __init__(
        self,
        registry: Registry,
        request: SceneRequest,
        notify: Notify,
        dataset_size: Pair | None = None,
    ) -> None:
        self._registry = registry
        self._request = request
        self._notify = notify
        self._dataset_size = dataset_size
        self._partial_error: PartlyReadError | None = None
        self._source = detect_source(registry, request.source)
        self._network_source = detect_source(registry, request.net or request.source)
        # The image or grid that the user named, as --input or as the source itself.
        self._input_name = request.input or (None if self._source.has_weights else request.source)

    def load(self) -> Scene:
        """Read the sources, apply every option, and return the scene.

        If only the first layers can be opened, and the request does not accept that, raise
        PartlyReadError. Its scene has the request's input and preprocessing.
        """
        try:
            scene = self._load_with_options()
        except ConvscopeError:
            if self._partial_error is None or self._request.partial:
                raise
            raise self._partial_error from None
        if error := self._partial_error:
            if not self._request.partial:
                error.scene = scene
                raise error
            self._notify(str(error))
        self._report_assumptions(scene)
        return scene

    def _load_with_options(self) -> Scene:
        request = self._request
        self._validate_request()
        if not request.net:
            scene = self._read_with_input(self._source, request.input)
        elif self._network_source.has_weights:
            scene = self._read_with_model()
        else:
            scene = self._read_with_notation(request.net)
        if request.kernel:
            scene = options.apply_kernel(self._registry, scene, request.kernel, self._notify)
        if request.weights and not self._network_source.kind.is_module:
            try:
                scene = options.apply_weights(scene, request.weights, request.net, self._notify)
            except PartlyReadError as error:
                scene = self._continue_with_part(error)
        return self._apply_settings(scene)

    def _continue_with_part(self, error: PartlyReadError) -> Scene:
        """Record `error`, and return its scene. A hidden layer's vector gets no softmax."""
        self._partial_error = error
        if isinstance(error, ModuleOverflowError):  # it has every layer
            return error.scene
        is_vector = len(error.scene.network.shapes[-1]) == 1
        # An ONNX graph often stops at an unsupported node after its logits, such as ArgMax.
        is_hidden = self._network_source.kind.is_module or isinstance(error, NonFiniteWeightsError)
        return error.scene.with_task("regression") if is_vector and is_hidden else error.scene

    def apply_model_options(self, scene: Scene) -> Scene:
        """Return `scene` with the request's weights, preprocessing, task and labels."""
        request = self._request
        if request.weights:
            scene = options.apply_weights(scene, request.weights, request.net, self._notify)
        return self._apply_settings(scene)

    def _apply_settings(self, scene: Scene) -> Scene:
        request = self._request
        preprocessing = request.preprocessing
        has_new_pairing = self._input_name and (request.net or self._is_imported(scene))
        can_infer_range = request.weights or has_new_pairing
        if can_infer_range and scene.preprocessing.is_assumed and expects_bytes(scene):
            preprocessing = replace(preprocessing, input_range=preprocessing.input_range or 255)
        scene = options.apply_preprocessing(
            scene, preprocessing, self._has_grid_input, self._notify
        )
        # The task and the labels describe the whole model's output, so they may not fit a part.
        with suppress(ConvscopeError) if self._partial_error else nullcontext():
            if request.task:
                scene = scene.with_task(request.task)
            if request.labels:
                scene = options.apply_labels(self._registry, scene, request.labels)
        return scene

    @property
    def _has_grid_input(self) -> bool:
        name = self._input_name
        return name is not None and inputs.is_grid_source(self._registry, name)

    def _is_imported(self, scene: Scene) -> bool:
        """Return whether the weights were trained by another framework."""
        if self._request.layer:
            return False
        has_imported_source = self._source.kind.is_imported or self._network_source.kind.is_imported
        return has_imported_source or bool(self._request.weights) or scene.fixed_size

    def _validate_request(self) -> None:
        request = self._request
        if not self._source.has_weights and request.source not in self._registry.source_names:
            self._source.require_path()
        if (request.size or request.grayscale) and not self._input_name:
            message = _("--size and --gray apply to an image. Open one, or add --input.")
            raise ConvscopeError(message)
        has_model_file = self._source.kind.is_model_file or self._network_source.kind.is_model_file
        if request.layer and not has_model_file:
            message = _("--layer selects a layer of a safetensors or ONNX file. Open one.")
            raise ConvscopeError(message)
        if request.shape and not self._network_source.kind.is_imported:
            message = _(
                "--shape applies to a Python file, a timm model or an ONNX file. Use --size."
            )
            raise ConvscopeError(message)
        if request.crop and not request.size and not self._network_source.has_weights:
            raise ConvscopeError(_("--crop needs --size here."))

    def _read(self, source: Source, input_name: str | None = None) -> Scene:
        """Read `source`, for the size of `input_name` if the layers depend on the input size."""
        request = self._request
        if request.layer and source.kind.is_model_file:
            weight = KernelFile(source.require_path(), self._notify).read_kernels(request.layer)
            return build_kernel_scene(self._registry, weight, None, self._notify)
        size = request.size or (as_3d(request.shape)[1:] if request.shape else None)
        if self._dataset_size and not size:
            size_request = SizeRequest(lambda shape: self._dataset_size, is_explicit=False)
        else:
            size_request = inputs.make_size_request(self._registry, size, input_name)
        read_options = ReadOptions.from_request(request, self._notify, size_request)
        if source.name != self._network_source.name:  # only its input is used
            read_options = replace(read_options, weights=None, shape=None, output=None)
        try:
            scene = source.read(read_options)
        except PartlyReadError as error:
            scene = self._continue_with_part(error)
        if read_options.shape and not request.size and not source.kind.is_module:
            scene = inputs.set_input_shape(self._registry, scene, as_3d(read_options.shape))
        return replace(scene, crop=request.crop) if request.crop else scene

    def _read_with_input(self, source: Source, input_name: str | None) -> Scene:
        """Read `source`, and replace its input with `input_name` if that is given."""
        request = self._request
        if not source.has_weights and (input_name or request.size or request.grayscale):
            image = self._load_input(input_name or request.source)
            return replace(build_default_scene(self._registry, image), crop=request.crop)
        scene = self._read(source, input_name)
        if not input_name:
            return scene
        return inputs.load_input_into_scene(
            self._registry, scene, input_name, self._notify, request.size, request.grayscale
        )

    def _read_with_model(self) -> Scene:
        """Read the network and weights of --net, with --input or else the source's input."""
        scene = self._read_with_input(self._network_source, self._input_name)
        if self._input_name:
            return scene
        input_scene = self._read(self._source)
        image_name = input_scene.image_name
        if image_name and scene.requires_input_size:
            return inputs.load_input_into_scene(self._registry, scene, image_name, self._notify)
        values = input_scene.input
        if image_name:
            values = scene.preprocessing.scale_to_input_range(values)
        return inputs.replace_input(scene, values, self._request.source)

    def _read_with_notation(self, text: str) -> Scene:
        """Read the source, and replace its layers with `text`, keeping the weights that fit."""
        input_name = self._request.input
        values = None
        if self._source.has_weights and input_name:
            # The input need not suit the layers that are about to be replaced.
            original = self._read(self._source, input_name)
            values = self._load_input(input_name)
            if not self._has_grid_input:
                values = original.preprocessing.scale_to_input_range(values)
        else:
            original = self._read_with_input(self._source, input_name)
            if self._source.kind is SCENE_PRESET:  # the user's own input is never resized
                values = fit_input_to_network(self._registry, original, text)
        input_shape = original.input.shape if values is None else values.shape
        parsed = parse_network_text(self._registry, text, input_shape, self._notify)
        # The size lock belongs to the imported layers.
        scene = original.with_preprocessing(size_locked=False).with_layers(parsed, input=values)
        has_user_weights = self._source.has_weights and self._source.kind is not SCENE_PRESET
        if has_user_weights and scene.has_dropped_weights_from(original):
            self._notify(
                _(
                    "Some weights did not match this network's shapes, and were truncated or "
                    "reinitialized."
                )
            )
        return scene

    def _load_input(self, name: str) -> Array:
        request = self._request
        return inputs.load_input(
            self._registry,
            name,
            self._notify,
            size=request.size,
            channel_count=1 if request.grayscale else None,
            crop=request.crop,
        )

    def _report_assumptions(self, scene: Scene) -> None:
        has_dataset = self._request.has_dataset
        notes = []
        if not self._input_name and not has_dataset:
            notes.append(assumptions.describe_default_image(self._source, scene))
        if not self._has_grid_input:
            notes.append(assumptions.describe_preprocessing_conflict(scene))
            if self._is_imported(scene):
                notes.append(assumptions.describe_preprocessing_assumption(scene))
            if self._input_name:
                notes.append(assumptions.describe_missing_normalization(scene, scene.input))
        if self._is_imported(scene) and not (has_dataset or self._partial_error):
            notes.append(assumptions.describe_task_assumption(scene))
        for note in filter(None, notes):
            self._notify(note)
