"""A data-parallel worker that processes half of each batch on a second core.

Threads lose most of their speedup to the GIL, so on Linux the worker is a forked process and arrays
pass through shared memory. Elsewhere it is a thread. The order of floating-point operations is the
same either way, on any number of cores.
"""

import gc
import json
import mmap
import os
import select
import signal
import socket
import sys
import threading
import time
import traceback
import warnings
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import prod

import numpy as np
from numpy.typing import DTypeLike

from convscope.engine.core.arrays import Array, Shape
from convscope.engine.core.errors import ConvscopeError

AllReduce = Callable[[Array], Array]  # returns the sum of an array over both ranks

_SPIN_SECONDS = 0.0005  # busy-wait this long before blocking, to avoid wake-up latency
_READY = b"."
_FAILED = b"!"  # followed by the exception, as one line of JSON


class WorkerKilledError(Exception):
    """The worker ended without reporting an exception."""


def allocate_shared_zeros(shape: Shape, dtype: DTypeLike = np.float32) -> Array:
    """Return a zero array in memory that is shared with any process forked later."""
    return np.ndarray(shape, dtype, mmap.mmap(-1, prod(shape) * np.dtype(dtype).itemsize + 1))


def can_fork() -> bool:
    return sys.platform == "linux" and len(os.sched_getaffinity(0)) > 1


class _Endpoint:
    """One rank's end of the channel. The socket only signals that shared memory is ready."""

    def __init__(self, connection: socket.socket, slots: Array, rank: int, can_spin: bool) -> None:
        self._socket = connection
        self._slots = slots
        self._rank = rank
        self._can_spin = can_spin
        self._last_wait_seconds = 0.0
        self._slot_index = 0

    def notify(self) -> None:
        self._socket.send(_READY)

    def wait(self) -> None:
        """Wait for the peer's `notify`, or raise the exception that it reports."""
        start_time = time.perf_counter()
        # After a long wait the cores are probably shared, and spinning would waste others' time.
        if self._can_spin and self._last_wait_seconds < _SPIN_SECONDS:
            self._spin_until_readable()
        message = self._socket.recv(1)
        self._last_wait_seconds = time.perf_counter() - start_time
        if message == _FAILED:
            with self._socket.makefile("rb") as stream:
                kind, text = json.loads(stream.readline())
            raise {"user": ConvscopeError, "memory": MemoryError, "bug": RuntimeError}[kind](text)
        if not message:
            raise ConnectionResetError

    def report_exception(self, error: Exception) -> None:
        """Send `error` to the peer, and wait until it disconnects."""
        if isinstance(error, ConvscopeError):
            report = "user", str(error)
        else:
            kind = "memory" if isinstance(error, MemoryError) else "bug"
            report = kind, "The worker failed:\n" + "".join(traceback.format_exception(error))
        self._socket.sendall(_FAILED + json.dumps(report).encode() + b"\n")
        while self._socket.recv(1):
            pass

    def _spin_until_readable(self) -> None:
        poller = select.poll()  # select.select() rejects file descriptors of 1,024 and above
        poller.register(self._socket, select.POLLIN)
        deadline = time.perf_counter() + _SPIN_SECONDS
        while time.perf_counter() < deadline and not poller.poll(0):
            os.sched_yield()

    def all_reduce(self, values: Array) -> Array:
        # double buffering: the peer may still read the last slot
        self._slot_index = 1 - self._slot_index
        pair = self._slots[self._slot_index, :, : values.size]
        pair[self._rank] = values.ravel()
        self.notify()
        self.wait()
        total: Array = pair[0] + pair[1]
        return total.reshape(values.shape)


class DataParallelWorker:
    def __init__(
        self, run_shard: Callable[[AllReduce], object], max_reduce_size: int, use_fork: bool
    ) -> None:
        """Start a worker that calls the bound method `run_shard` on each `run_in_parallel`.

        `max_reduce_size` is the largest element count that is passed to all-reduce.
        """
        main_socket, worker_socket = socket.socketpair()
        slots = allocate_shared_zeros((2, 2, max_reduce_size))
        self._endpoint = _Endpoint(main_socket, slots, 0, use_fork)
        worker_endpoint = _Endpoint(worker_socket, slots, 1, use_fork)
        method = weakref.WeakMethod(run_shard)  # freeing the owner stops the worker

        def serve() -> None:
            with suppress(ConnectionError), worker_socket:  # it ends when its owner disconnects
                while True:
                    worker_endpoint.wait()
                    try:
                        method()(worker_endpoint.all_reduce)  # type: ignore[misc]
                    except Exception as error:
                        worker_endpoint.report_exception(error)
                    worker_endpoint.notify()

        join = _start_process(serve, worker_socket) if use_fork else _start_thread(serve)
        self.close = weakref.finalize(self, _shut_down, main_socket, join)

    def run_in_parallel[Result](self, run_shard: Callable[[AllReduce], Result]) -> Result:
        """Call `run_shard` here while the worker runs its shard, and return the local result.

        Both ranks must call all-reduce in the same order. An exception on either rank is raised
        here, and closes the worker.
        """
        try:
            self._endpoint.notify()
            result = run_shard(self._endpoint.all_reduce)
            self._endpoint.wait()
        except BaseException as error:
            self.close()
            raise WorkerKilledError if isinstance(error, ConnectionError) else error from None
        return result


def _shut_down(connection: socket.socket, join: Callable[[], object]) -> None:
    connection.close()
    with suppress(ChildProcessError):
        join()


def _start_thread(serve: Callable[[], None]) -> Callable[[], object]:
    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    return lambda: None if threading.current_thread() is thread else thread.join()


def _start_process(serve: Callable[[], None], connection: socket.socket) -> Callable[[], object]:
    # the child takes no other thread's locks
    with warnings.catch_warnings(action="ignore"):
        pid = os.fork()
    if pid:
        connection.close()
        return partial(_kill_process, pid)
    try:
        gc.disable()  # do not run finalizers of the parent's objects
        signal.set_wakeup_fd(-1)
        for signal_number in (signal.SIGINT, signal.SIGHUP, signal.SIGTERM):
            signal.signal(signal_number, signal.SIG_IGN)  # it ends when its parent's socket closes
        os.closerange(0, connection.fileno())
        os.closerange(connection.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
        serve()
    finally:
        os._exit(0)


def _kill_process(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
