"""Arrays that are computed on demand from one another, and can be freed and computed again.

This is the common base of the lazy forward and backward passes. A small network keeps every array.
Large networks share one cache, which frees the arrays that are cheapest to recompute per byte and
least recently used (the GreedyDual-Size policy). An array that is referenced elsewhere, for
example by a view that shows it, is never freed.
"""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Generator, MutableMapping, Sequence
from operator import attrgetter
from typing import ClassVar

from convscope.engine.core.arrays import Array
from convscope.engine.core.tasks import StepProgress, Task
from convscope.engine.graph.network import Network
from convscope.engine.graph.resources import get_cache_capacity
from convscope.engine.graph.topology import LayerError
from convscope.engine.ops.buffers import release_free_memory

LARGE_EDIT_BYTES = 100_000_000
_MIN_FREED_BYTES = 20_000  # a smaller array, such as the logits, may take a whole pass to recompute

type Steps[Result] = Generator[bool, None, Result]  # before each step: whether it is slow


class _CacheEntry:
    """One array of a large network. Several passes can share an entry."""

    _entries: ClassVar[weakref.WeakSet[_CacheEntry]] = weakref.WeakSet()
    _clock: ClassVar[float] = 0  # the priority of the last entry that was freed

    def __init__(self, array: Array, cost: int) -> None:
        self.get_array = weakref.ref(array)  # returns None once it is freed
        self._array: Array | None = array
        self._byte_count = array.nbytes
        self._cost_per_byte = cost / array.nbytes
        self.mark_used()
        self._entries.add(self)

    def mark_used(self) -> None:
        self._priority = _CacheEntry._clock + self._cost_per_byte

    @classmethod
    def count_bytes(cls) -> int:
        return sum(entry._byte_count for entry in cls._entries)

    @classmethod
    def free_bytes(cls, excess: int) -> None:
        """Free `excess` bytes, or all the arrays that are not in use if they are fewer."""
        for entry in sorted(cls._entries, key=attrgetter("_priority")) if excess > 0 else ():
            if entry._byte_count < _MIN_FREED_BYTES:
                continue
            entry._array = None
            entry._array = entry.get_array()  # it survives if it is referenced elsewhere
            if entry._array is None:
                cls._entries.remove(entry)
                cls._clock = max(cls._clock, entry._priority)
                if (excess := excess - entry._byte_count) <= 0:
                    break


def shrink_cache(byte_count: int | None = None) -> None:
    """Return `byte_count` bytes of cached arrays to the system, or by default all unused ones."""
    _CacheEntry.free_bytes(_CacheEntry.count_bytes() if byte_count is None else byte_count)
    release_free_memory()


def copy_for_edit(array: Array) -> Array:
    """Return a writable copy of `array`. A large one takes its memory from the cache."""
    if array.nbytes > LARGE_EDIT_BYTES:
        shrink_cache(array.nbytes)
    return array.copy()


class _Plan[Key]:
    """The missing arrays that one request needs, and references that keep their inputs cached."""

    def __init__(self) -> None:
        self.keys: list[Key] = []  # in execution order
        self.inputs: dict[Key, Array] = {}
        self.last_consumers: dict[Key, Key] = {}
        self.steps: Steps[Array] | None = None  # of the array that is being computed


class LazyArrays[Key](ABC):
    """Maps a key to a read-only array, which is computed on access unless it is cached."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self._cache_capacity = get_cache_capacity(network) if network.is_large else None
        self._permanent_arrays: dict[Key, Array] = {}
        self._entries: dict[Key, _CacheEntry] = {}
        self._errors: dict[Key, LayerError] = {}
        # Unfinished computations. A large network keeps only those that a plan refers to.
        self._pending_steps: MutableMapping[Key, Steps[Array]] = (
            {} if self._cache_capacity is None else weakref.WeakValueDictionary()
        )
        self._is_next_step_slow: dict[Key, bool] = {}
        self._latest_plan: _Plan[Key] | None = None  # lets an abandoned request resume
        self._latest_result: Array | None = None  # stays cached until the caller has read it

    @abstractmethod
    def _get_dependencies(self, key: Key) -> Sequence[Key]:
        """Return the keys of the arrays that `_compute_array(key)` reads."""

    @abstractmethod
    def _get_order(self, key: Key) -> int:
        """Return a number that is larger than that of each dependency."""

    @abstractmethod
    def _estimate_size_and_cost(self, key: Key) -> tuple[int, int]:
        """Return the array's size in bytes, and the time to compute it from its dependencies."""

    @abstractmethod
    def _compute_array(self, key: Key) -> Steps[Array]:
        """Compute one array from its dependencies, which are cached. May raise LayerError."""

    def _get_cached(self, key: Key) -> Array | None:
        entry = self._entries.get(key) if self._entries else None
        return entry.get_array() if entry else self._permanent_arrays.get(key)

    def __contains__(self, key: Key) -> bool:
        """Return whether the array can be read without computing anything."""
        return self._get_cached(key) is not None

    def __getitem__(self, key: Key) -> Array:
        array = self._get_cached(key)
        if array is None:
            return Task(self._evaluate(key)).wait()
        if self._entries and key in self._entries:
            self._entries[key].mark_used()
        return array

    def _create_plan(self, target: Key) -> _Plan[Key]:
        plan: _Plan[Key] = _Plan()
        visited = {target}
        stack = [target]
        while stack:
            key = stack.pop()
            if (array := self._get_cached(key)) is not None:
                plan.inputs[key] = array
            else:
                plan.keys.append(key)
                for dependency in self._get_dependencies(key):
                    if dependency not in visited:
                        visited.add(dependency)
                        stack.append(dependency)
        plan.keys.sort(key=self._get_order)
        plan.last_consumers = {
            dependency: key for key in plan.keys for dependency in self._get_dependencies(key)
        }
        return plan

    def _evaluate(self, target: Key) -> Generator[StepProgress, None, Array]:
        """Return the array of `target`, yielding before each step.

        The generator may be abandoned at any yield: a later call resumes from the same step.
        """
        plan = self._create_plan(target)
        for key in plan.keys:
            fraction = max(self._get_order(key) - 1, 0) / max(self._get_order(target), 1)
            while key not in self:  # another caller may complete it during a yield
                if key in self._errors:
                    raise self._errors[key]
                plan.steps = self._pending_steps.get(key)
                if plan.steps is None:
                    plan.steps = self._pending_steps[key] = self._compute_array(key)
                else:
                    yield StepProgress(fraction, self._is_next_step_slow[key])
                    if self._pending_steps.get(key) is not plan.steps:
                        continue
                    self._latest_plan = plan
                self._run_step(key, plan.steps)
            plan.inputs[key] = self[key]
            for dependency in self._get_dependencies(key):
                if plan.last_consumers[dependency] == key:
                    plan.inputs.pop(dependency, None)
        self._latest_result = plan.inputs.pop(target)
        return self._latest_result

    def _run_step(self, key: Key, steps: Steps[Array]) -> None:
        """Advance `steps`, which computes the array of `key`, and store its result if it ends."""
        del self._pending_steps[key]  # an exception ends the generator
        if self._cache_capacity is not None:
            byte_count = _CacheEntry.count_bytes() + self._estimate_size_and_cost(key)[0]
            _CacheEntry.free_bytes(byte_count - self._cache_capacity)
        try:
            self._is_next_step_slow[key] = next(steps)
            self._pending_steps[key] = steps
        except StopIteration as stop:
            self._store(key, stop.value)
        except LayerError as error:
            self._errors[key] = error.with_traceback(None)

    def _store(self, key: Key, array: Array) -> None:
        if self._cache_capacity is None:
            self._permanent_arrays[key] = array
        else:
            self._entries[key] = _CacheEntry(array, self._estimate_size_and_cost(key)[1])
