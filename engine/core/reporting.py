"""Callback types through which a long operation reports notices and progress."""

from collections.abc import Callable

# receives a notice of what was skipped, changed or assumed
Notify = Callable[[str], object]
ReportProgress = Callable[[float], object]  # receives the completed fraction, from 0 to 1
