"""Running NumPy work on other threads, which it can share because it releases the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from itertools import islice
from typing import Any

_MAX_THREADS = 4  # each needs memory for a batch, and a shared server has other users
_POLL_INTERVAL = 0.002  # seconds


@cache
def _get_blas_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def limit_blas_threads() -> AbstractContextManager[object]:
    """Limit BLAS to one thread. More would compete with ours for the cores."""
    controller = _get_blas_controller()
    if all(library.num_threads == 1 for library in controller.lib_controllers):
        return nullcontext()  # setting a limit costs 3% of a small training step
    limit: AbstractContextManager[object] = controller.limit(limits=1)
    return limit


def count_threads() -> int:
    return min(os.process_cpu_count() or 1, _MAX_THREADS)


def iterate_in_threads[Result](
    functions: Iterable[Callable[[], Result]], thread_count: int
) -> Iterator[Result | None]:
    """Yield each function's result in order, and None every few milliseconds while waiting.

    The functions run at most `thread_count` + 1 calls ahead.
    """
    executor = ThreadPoolExecutor(thread_count)
    submissions = (executor.submit(function) for function in functions)
    futures: deque[Future[Result]] = deque()
    try:
        with limit_blas_threads():
            futures.extend(islice(submissions, thread_count + 1))
            while futures:
                while not wait([futures[0]], _POLL_INTERVAL).done:
                    yield None
                result = futures.popleft().result()
                futures.extend(islice(submissions, 1))
                yield result
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
