"""Cache results computed from an array for the lifetime of that array.

This makes moving the cursor as fast on a photo as on a 6x6 grid.
"""

import weakref
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, cast

import numpy as np

from convscope.engine.core.arrays import Array


def cache_per_array[**Arguments, Result](
    function: Callable[Concatenate[Array, Arguments], Result],
) -> Callable[Concatenate[Array, Arguments], Result]:
    """Memoize `function` by its first argument's memory layout and its other arguments.

    The array must not be mutated. The result must not be a view of it, which would keep it alive.
    """
    caches_by_base_id: dict[int, dict[Any, Result]] = {}

    @wraps(function)
    def wrapper(array: Array, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        base = array.base if isinstance(array.base, np.ndarray) else array
        cache = caches_by_base_id.get(id(base))
        if cache is None:
            cache = caches_by_base_id[id(base)] = {}
            weakref.finalize(base, caches_by_base_id.pop, id(base))
        data_address = None if array is base else array.__array_interface__["data"][0]
        key = (data_address, array.shape, array.strides, args, *kwargs.items())
        if key not in cache:
            cache[key] = function(array, *args, **kwargs)
        return cache[key]

    return cast("Callable[Concatenate[Array, Arguments], Result]", wrapper)
