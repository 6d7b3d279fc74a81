"""Where a scene's computed activations are stored, and who decides when they are freed.

A scene holds no activations, so keeping an old scene costs only its input and its weights. They
are stored here, under the scene's identity, until the scene is garbage-collected or the last
`ActivationCache` that retained it moves on to other scenes.
"""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary, WeakSet

from convscope.engine.core.arrays import Array, Params
from convscope.engine.graph.indexing import LayerSequence, LayerTuple
from convscope.engine.graph.lazy_backward import LazyBackwardPass
from convscope.engine.graph.lazy_forward import LazyForwardPass


@dataclass
class Activations:
    """What has been computed for one scene. Each array field is None until its first use."""

    all_params: tuple[Params, ...] | None = None  # randomly initialized ones included
    network_input: Array | None = None
    outputs: LazyForwardPass | None = None
    backward_pass: LazyBackwardPass | None = None
    values: LayerTuple[Array] | LayerSequence[Array] | None = None
    owners: WeakSet[ActivationCache] = field(default_factory=WeakSet)


_activations_by_scene = WeakKeyDictionary[object, Activations]()


def get_activations(scene: object) -> Activations:
    """Return the stored activations of `scene`, which are empty at first."""
    activations = _activations_by_scene.get(scene)
    if activations is None:
        activations = _activations_by_scene[scene] = Activations()
    return activations


class ActivationCache:
    """Owns the activations of a few scenes at a time. In the app, the editor has one."""

    def __init__(self) -> None:
        self._scenes: set[object] = set()

    def retain(self, *scenes: object) -> None:
        """Own the activations of exactly `scenes`, and free those that no cache owns any more."""
        for scene in self._scenes.difference(scenes):
            owners = get_activations(scene).owners
            owners.discard(self)
            if not owners:
                del _activations_by_scene[scene]
        self._scenes = set(scenes)
        for scene in scenes:
            get_activations(scene).owners.add(self)
