"""Load two models, and give both the same input."""

from contextlib import suppress
from dataclasses import replace

from convscope.engine.core.arrays import Array, format_shape
from convscope.engine.core.errors import ConvscopeError, quote_text
from convscope.engine.core.i18n import _
from convscope.engine.core.reporting import Notify
from convscope.engine.files.foreign_formats import CHECKPOINT_SUFFIXES
from convscope.engine.files.paths import require_existing_path
from convscope.engine.interop.input_range import expects_bytes, normalizes_input
from convscope.engine.loading import assumptions
from convscope.engine.loading.inputs import replace_input
from convscope.engine.loading.loader import load_scene
from convscope.engine.loading.registry import Registry
from convscope.engine.loading.request import SceneRequest
from convscope.engine.loading.sources import detect_source
from convscope.engine.scene import Scene


def get_unit_image(scene: Scene) -> Array:
    """Return the scene's (C, H, W) input, scaled so that 1 is white."""
    max_pixel_value = scene.preprocessing.max_pixel_value
    return scene.input if max_pixel_value == 1 else scene.input / max_pixel_value


def share_input(a: Scene, b: Scene, can_resize_a: bool = True) -> tuple[Scene, Scene]:
    """Return both scenes on the input of `a`, or on that of `b` if only that shape suits both."""
    with suppress(ConvscopeError):
        return a, _copy_input(a, b)
    if can_resize_a:
        with suppress(ConvscopeError):
            return _copy_input(b, a), b
    message = _("A takes an input of {a}, and B of {b}. Compare models that accept the same shape.")
    raise ConvscopeError(
        message.format(a=format_shape(a.input.shape), b=format_shape(b.input.shape))
    )


def _copy_input(source: Scene, target: Scene) -> Scene:
    image = source.input
    if source.preprocessing.max_pixel_value != target.preprocessing.max_pixel_value:
        image = target.preprocessing.scale_to_input_range(get_unit_image(source))
    if image.shape == target.input.shape:
        return replace(target, input=image) if image is source.input else target.with_input(image)
    if (target.has_random_weights and target.network.has_fixed_size) or len(image) != len(
        target.input
    ):
        raise ConvscopeError(format_shape(image.shape))  # it would get other weights
    return replace_input(target, image, "A")


def inherit_preprocessing(scene: Scene, other: Scene) -> Scene:
    """Return the imported `scene` with the preprocessing of `other`, if its own is unknown.

    A model that scales or normalizes its own input, unlike `other`, needs none.
    """
    if not scene.preprocessing.is_assumed or other.preprocessing.is_assumed:
        return scene
    if _has_own_preprocessing(scene) != _has_own_preprocessing(other):
        return scene
    if len(scene.input) != len(other.input):
        return scene
    settings = replace(other.preprocessing, size_locked=scene.preprocessing.size_locked)
    return replace(scene, preprocessing=settings).with_image(scene.input)


def _has_own_preprocessing(scene: Scene) -> bool:
    return normalizes_input(scene) or expects_bytes(scene)


def is_checkpoint_name(name: str) -> bool:
    """Return whether `name` is a checkpoint's FILE or FILE:KEY."""
    paths = name.lower(), name.lower().rpartition(":")[0]
    return any(path.endswith((*CHECKPOINT_SUFFIXES, ".safetensors")) for path in paths)


def _load_side(
    registry: Registry, request: SceneRequest, other: Scene | None, notify: Notify
) -> Scene:
    """Load `request`. A module is traced at the input shape of `other`, unless one is given."""
    kind = detect_source(registry, request.source).kind
    request = replace(request, has_dataset=True)  # omits the notes on the input and the task
    if not kind.is_imported:
        request = replace(request, shape=None, output=None)
    elif other and kind.is_module and not (request.shape or request.size):
        request = replace(request, shape=other.input.shape)
    if not detect_source(registry, request.source).has_weights:
        if request.source not in registry.source_names:
            require_existing_path(request.source, registry.scenes)
        message = _("{name} is an input, not a model. Give an image or an array as --input.")
        raise ConvscopeError(message.format(name=quote_text(request.source)))
    return load_scene(registry, request, notify)


def load_counterpart(registry: Registry, request: SceneRequest, a: Scene, notify: Notify) -> Scene:
    """Load B for the open scene `a`, on its input."""
    notes: list[str] = []
    b = _load_side(registry, request, a, notes.append)
    superseded_note = assumptions.describe_preprocessing_assumption(b)
    if detect_source(registry, request.source).kind.is_imported:
        b = _inherit_with_note(b, a, "BA", notes.append)
    b = share_input(a, b, can_resize_a=False)[1]
    for note in notes:
        if note != superseded_note:
            notify(note)
    return b


def _inherit_with_note(scene: Scene, other: Scene, names: str, notify: Notify) -> Scene:
    """`names` is "AB" if `scene` is A, and otherwise "BA"."""
    new_scene = inherit_preprocessing(scene, other)
    if new_scene is not scene:
        message = _("Assumed: {model} has the preprocessing of {other}.")
        notify(message.format(model=names[0], other=names[1]))
    return new_scene


def load_scene_pair(
    registry: Registry, requests: tuple[SceneRequest, SceneRequest], notify: Notify
) -> tuple[Scene, Scene]:
    """Load A and B, with the same input.

    A module is traced at the input shape of the other model. The requests' mean and std do not
    apply to a model that normalizes its own input, unless both do.
    """
    kinds = [detect_source(registry, request.source).kind for request in requests]
    scenes: dict[int, Scene] = {}
    notes: list[str] = []
    for index in sorted(range(2), key=lambda index: kinds[index].is_module):
        try:
            scenes[index] = _load_side(
                registry, requests[index], scenes.get(1 - index), notes.append
            )
        except ConvscopeError as error:  # PartlyReadError too, since a part cannot be compared
            labeled_error = ConvscopeError(f"{'AB'[index]}: {error}")
            for note in getattr(error, "__notes__", ()):
                labeled_error.add_note(note)
            raise labeled_error from None
    superseded_notes = {assumptions.describe_preprocessing_assumption(x) for x in scenes.values()}
    for index, request in enumerate(requests):
        scene = scenes[index]
        other = scenes[1 - index]
        has_statistics = request.preprocessing.mean or request.preprocessing.std
        if has_statistics and normalizes_input(scene) and not normalizes_input(other):
            superseded_notes.add(assumptions.describe_preprocessing_conflict(scene))
            scenes[index] = scene.with_preprocessing(mean=(), std=())
            message = _("{model} normalizes its own input, so --mean and --std do not apply to it.")
            notes.append(message.format(model="AB"[index]))
        elif kinds[index].is_imported:
            scenes[index] = _inherit_with_note(scene, other, ("AB", "BA")[index], notes.append)
    for note in dict.fromkeys(notes):
        if note not in superseded_notes:
            notify(note)
    return share_input(scenes[0], scenes[1])
