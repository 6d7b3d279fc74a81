"""`Task`, and the cache that decides when a task is out of date."""

import threading

import pytest

from convscope.engine.core.caching import SingleEntryCache
from convscope.engine.core.cancellation import (
    CancelledError,
    check_cancellation,
    use_progress_listener,
)
from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.tasks import StepProgress, Task, run_in_thread
from convscope.engine.files.disk import convert_parser_errors


def count_steps(completed_steps, is_long=False):
    for index in range(4):
        yield StepProgress(index / 4, is_long)
        completed_steps.append(index)
    return "finished"


def raise_cancelled(fraction):
    raise CancelledError


@pytest.mark.parametrize(("deadline", "is_long"), [(0, False), (1e18, True)])
def test_task_suspends_at_deadline_or_long_step_and_resumes(deadline, is_long):
    completed_steps = []
    task = Task(count_steps(completed_steps, is_long))
    assert not task.run_until(deadline) and not task.run_until(deadline)
    assert completed_steps == []
    task.run_step()
    assert task.progress == 0.25
    assert task.advance(60) and task.result == task.wait() == "finished"
    assert completed_steps == [0, 1, 2, 3]


@pytest.mark.parametrize("error", [ConvscopeError("bad input"), ZeroDivisionError("bug")])
def test_failed_task_raises_its_own_error_every_time(error):
    def fail():
        yield
        raise error

    task = Task(fail())
    for _attempt in range(2):
        with pytest.raises(type(error)) as raised:
            task.wait()
        assert raised.value is error is task.error


def test_task_resumes_after_cancellation_at_a_checkpoint():
    task = Task(count_steps([]))
    with use_progress_listener(raise_cancelled), pytest.raises(CancelledError):
        task.wait()
    assert task.wait() == "finished"


def test_cancel_stops_the_thread_at_its_next_progress_report():
    cancelled = threading.Event()
    stopped = threading.Event()

    def read_file(report_progress):
        cancelled.wait()
        try:
            report_progress(0.5)
        except CancelledError:
            stopped.set()

    task = Task(run_in_thread(read_file))
    task.run_step()
    task.cancel()
    cancelled.set()
    assert stopped.wait(10)
    with pytest.raises(CancelledError):
        task.wait()


def test_reader_does_not_report_cancellation_as_a_corrupt_file():
    reader = convert_parser_errors(lambda: ConvscopeError("corrupt"))
    with pytest.raises(CancelledError), use_progress_listener(raise_cancelled), reader:
        check_cancellation(0)


def test_cache_recomputes_only_when_the_key_changes():
    cache = SingleEntryCache()
    counter = iter(range(9))
    assert [cache.get([key], counter.__next__) for key in "aaba"] == [0, 0, 1, 2]
    cache.clear()
    assert cache.value is None
