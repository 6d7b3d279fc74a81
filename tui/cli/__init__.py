"""The command-line interface. NumPy is imported only after its thread count is set."""

import errno
import io
import os
import sys
from collections.abc import Sequence

from convscope.tui.terminal.process import suspend_garbage_collection


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments` (default: `sys.argv[1:]`) and return its exit status."""
    # The matrices are small and many students share one server, so more BLAS threads are slower.
    for name in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        os.environ.setdefault(name, "1")
    with suspend_garbage_collection():
        from convscope.engine.core.errors import ConvscopeError, get_out_of_memory_message
        from convscope.engine.core.i18n import _
        from convscope.engine.ops.buffers import use_single_heap
        from convscope.tui.cli.console import print_diagnostic
        from convscope.tui.cli.parsing import parse_arguments

    use_single_heap()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # titles may not be encodable
    try:
        options = parse_arguments(sys.argv[1:] if arguments is None else list(arguments))
        if sys.stdout is None and not getattr(options, "out", None):
            raise OSError(errno.EBADF, os.strerror(errno.EBADF))
        status = options.run(options) or 0
        if sys.stdout:
            sys.stdout.flush()
    except ConvscopeError as error:
        print_diagnostic(_append_hint(error), getattr(error, "__notes__", ()))
        return 2
    except KeyboardInterrupt:
        return 130
    except MemoryError:
        print_diagnostic(get_out_of_memory_message())
        return 2
    except OSError as error:  # file errors are ConvscopeErrors, so this one is from stdout
        if error.filename:
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or the flush at exit fails too
        if error.errno in (errno.EPIPE, errno.EIO):  # closed pipe or terminal
            return 0
        reason = _(error.strerror or str(error))
        print_diagnostic(_("the output cannot be written: {reason}.").format(reason=reason))
        return 2
    return status


def _append_hint(error: Exception) -> str:
    from convscope.engine.analysis.repair import suggest_repair
    from convscope.engine.core.i18n import _
    from convscope.engine.graph.network import ShapeMismatchError
    from convscope.engine.interop.finalization import PartlyReadError

    if isinstance(error, PartlyReadError):
        hint = _("Add --partial to open the {count} layers before it.")
        return f"{error} {hint.format(count=len(error.scene.layers))}"
    fix = suggest_repair(error) if isinstance(error, ShapeMismatchError) else None
    return f"{error} {fix.description}" if fix else str(error)
