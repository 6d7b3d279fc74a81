"""The memory budget, which decides whether a model, an input or a file is too large."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

from convscope.engine.core.errors import ConvscopeError, TooLargeError, quote_text
from convscope.engine.core.i18n import _

ENVIRONMENT_VARIABLE = "CONVSCOPE_MEMORY"
MEGABYTE = 10**6
_BYTES_BY_UNIT = {"": MEGABYTE, "m": MEGABYTE, "g": 10**9, "mi": 2**20, "gi": 2**30}
_MIN_DEFAULT_BUDGET = 64 * MEGABYTE  # a smaller request is granted without querying the machine

# The budget also bounds the arithmetic of a forward pass. The default budget counts only up to a
# cap, so that a file cannot occupy a large server for more than about a minute.
_OPERATIONS_PER_BYTE = 250
_MAX_DEFAULT_OPERATION_BUDGET = 4000 * MEGABYTE
_SHARED_FILE_BUDGET = 2000 * MEGABYTE

_budget_override: int | None = None


def set_memory_budget(size: float | str | None) -> None:
    """Set this process's memory budget, to a number of MB or to text such as "8GB".

    None restores the default: $CONVSCOPE_MEMORY, or else half of the machine's memory.
    """
    global _budget_override
    _budget_override = None if size is None else parse_memory_size(str(size), "size")


def limit_budget_for_shared_files() -> None:
    """Lower the default budget, for a command that runs other people's scenes unattended."""
    if not get_explicit_budget():
        set_memory_budget(min(_get_default_budget(), _SHARED_FILE_BUDGET) // MEGABYTE)


def get_memory_budget() -> int:
    """Return the memory budget in bytes."""
    return get_explicit_budget() or _get_default_budget()


def get_explicit_budget() -> int | None:
    """Return the budget in bytes that the user has set, or None."""
    text = os.environ.get(ENVIRONMENT_VARIABLE)
    return _budget_override or (parse_memory_size(text, ENVIRONMENT_VARIABLE) if text else None)


@lru_cache(maxsize=4)
def parse_memory_size(text: str, name: str) -> int:
    """Return the bytes in `text`, such as "500" (MB) or "1.5GB". An error cites `name`."""
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?(?:([mg]i?)b?)?", text.strip().lower())
    byte_count = round(float(match[1]) * _BYTES_BY_UNIT[match[2] or ""]) if match else 0
    if byte_count < MEGABYTE:
        message = _("{name} is {value}, but must be at least 1 MB, written like 500MB or 8GB.")
        raise ConvscopeError(message.format(name=name, value=quote_text(text)))
    return byte_count


@cache
def _get_default_budget() -> int:
    """Return half of the physical memory, or of a cgroup or `ulimit` limit if that is lower."""
    import psutil

    sizes = [psutil.virtual_memory().total, *read_cgroup_limits(Path("/"))]
    if sys.platform != "win32":
        import resource

        sizes += [resource.getrlimit(key)[0] for key in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return max(min(int(size) for size in sizes if size > 0) // 2, _MIN_DEFAULT_BUDGET)


def read_cgroup_limits(root: Path) -> Iterator[int]:
    """Yield the memory limits, in bytes, of this process's Linux cgroup and of its ancestors."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _hierarchy, controllers, name = line.split(":", 2)
            if controllers not in ("", "memory"):  # version 2, version 1
                continue
            file_names = ["memory.limit_in_bytes"] if controllers else ["memory.max", "memory.high"]
            group = Path(name.lstrip("/"))
            for directory in (group, *group.parents):
                for file_name in file_names:
                    path = root / "sys/fs/cgroup" / controllers / directory / file_name
                    with suppress(OSError, ValueError):  # it is absent, or contains "max"
                        yield int(path.read_text())


def fits_in_budget(byte_count: int) -> bool:
    if explicit_budget := get_explicit_budget():
        return byte_count <= explicit_budget
    return byte_count <= _MIN_DEFAULT_BUDGET or byte_count <= _get_default_budget()


def check_memory(byte_count: int, problem: str) -> None:
    """Raise TooLargeError if `byte_count` exceeds the budget.

    `problem` is the message's first sentence, which says what is too large.
    """
    if not fits_in_budget(byte_count):
        message = _("{problem} It needs {size:,} MB of memory, and the limit is {budget:,} MB.")
        message = message.format(
            problem=problem,
            size=_round_up_to_megabytes(byte_count),
            budget=get_memory_budget() // MEGABYTE,
        )
        raise TooLargeError(f"{message} {_format_remedy(byte_count)}")


def check_operations(operation_count: int, subject: str) -> None:
    """Raise TooLargeError if the budget does not allow `operation_count` MACs in one pass."""
    byte_count = operation_count // _OPERATIONS_PER_BYTE
    is_capped = byte_count > _MAX_DEFAULT_OPERATION_BUDGET and not get_explicit_budget()
    if is_capped or not fits_in_budget(byte_count):
        budget = get_explicit_budget() or min(get_memory_budget(), _MAX_DEFAULT_OPERATION_BUDGET)
        message = _(
            "{subject} That much arithmetic needs a memory budget of {size:,} MB, and the limit "
            "is {budget:,} MB."
        ).format(
            subject=subject, size=_round_up_to_megabytes(byte_count), budget=budget // MEGABYTE
        )
        raise TooLargeError(f"{message} {_format_remedy(byte_count)}")


def _round_up_to_megabytes(byte_count: int) -> int:
    return -(-byte_count // MEGABYTE)


def _format_remedy(byte_count: int) -> str:
    """The suggested budget has a margin, because `byte_count` may cover only the weights."""
    return _("Use a smaller size, or raise the limit with --memory {size}MB or {variable}.").format(
        size=_round_up_to_megabytes(byte_count * 3 // 2), variable=ENVIRONMENT_VARIABLE
    )
