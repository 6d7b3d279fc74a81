"""Application startup and shutdown, including the final autosave and crash reports."""

import gc
import os
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.engine.files.autosave import AutosaveDirectory
from convscope.engine.files.autosave_file import Document
from convscope.engine.files.disk import atomic_write, get_mtime_ns
from convscope.engine.interop.finalization import PartlyReadError
from convscope.engine.interop.outputs import OutputChoiceError
from convscope.engine.loading.request import SceneRequest
from convscope.engine.scene import Scene
from convscope.presets import open_scene
from convscope.presets.languages import set_language
from convscope.tui.app.controller import Controller
from convscope.tui.dialogs.base import MessageDialog, as_next_dialog
from convscope.tui.state.autosaver import get_default_autosaves
from convscope.tui.state.editor import validate_forward_pass
from convscope.tui.state.preferences import (
    Preferences,
    get_default_language,
    get_progress_path,
    get_scores_path,
    get_state_directory,
    quarantine_corrupt_preferences,
)
from convscope.tui.state.workspace import Workspace, get_document_name, load_document
from convscope.tui.terminal import process

_FIRST_EXAMPLE = "lecture"


def launch_app(request: SceneRequest | None, preferences: Preferences) -> int:
    """Open `request`, or resume the last session if it is None. Return the exit status."""
    autosaves = get_default_autosaves()
    if request is None:
        latest = autosaves.load_latest()
        other_mtimes = [get_mtime_ns(get_progress_path()), latest and get_mtime_ns(latest[1])]
        if (get_mtime_ns(get_scores_path()) or 0) > max(mtime_ns or 0 for mtime_ns in other_mtimes):
            return launch_course(
                lambda app: app.navigator.resume_practice(), preferences, autosaves
            )
        if latest is None and get_mtime_ns(get_progress_path()) is None:
            return launch_course(_show_start_options, preferences, autosaves)
        if latest is None or _is_course_more_recent(latest[1]):
            return launch_course(lambda app: app.navigator.start_lesson(), preferences, autosaves)
        _require_terminal()
        workspace = Workspace(autosaves, *latest)
        workspace.notices.show_message(
            _("Resumed your last work. o lists the examples, and r lists earlier work.")
        )

        def resume(controller: Controller) -> object:
            controller.start_options.is_enabled = workspace.document.name == _FIRST_EXAMPLE
            return controller.file_actions.prompt_reload_file()

        return run_app(workspace, preferences, resume)
    return _launch_request(request, preferences, autosaves)


def _launch_request(
    request: SceneRequest, preferences: Preferences, autosaves: AutosaveDirectory
) -> int:
    """Open `request`. A model that fails opens up to the failure, and a dialog says why."""
    messages: list[str] = []
    problem_dialog = None
    try:
        document = load_document(request, messages.append)
    except OutputChoiceError as error:
        if not _has_terminal():
            raise
        choice_error = error
        return launch_course(
            lambda app: app.file_actions.pick_output(request, choice_error), preferences, autosaves
        )
    except PartlyReadError as error:
        if not _has_terminal():
            raise
        validate_forward_pass(error.scene)
        document = Document(error.scene, get_document_name(request.source))
        text = _("{problem} The layers before it are open.").format(problem=error)
        problem_dialog = MessageDialog(_("Partial import"), text)
    if document.unsaved and sys.stdout.isatty() and sys.platform != "win32":
        # The array was piped to stdin, so reopen stdin on the terminal to read keys.
        os.dup2(os.open(os.ttyname(sys.stdout.fileno()), os.O_RDWR), sys.stdin.fileno())
    if not _has_terminal():
        document.scene.network.check_size()
    _require_terminal()
    workspace = Workspace(autosaves, document)
    for message in messages:
        workspace.notices.show_message(message)

    def open_first_dialog(controller: Controller) -> object:
        file_actions = controller.file_actions
        file_actions.remember_request(request)
        if request.has_only_source and request.source.lower().endswith(".safetensors"):
            return file_actions.open_kernel_gallery(request.source)
        return problem_dialog or file_actions.prompt_recover_autosave()

    return run_app(workspace, preferences, open_first_dialog)


def launch_document(
    document: Document, preferences: Preferences, on_start: Callable[[Controller], object]
) -> int:
    """Run the app on `document`, calling `on_start` first. Return the exit status."""
    validate_forward_pass(document.scene)
    _require_terminal()
    return run_app(Workspace(get_default_autosaves(), document), preferences, on_start)


def launch_scene(scene: Scene, name: str) -> Scene:
    """Run the app inside the caller's process, and return the edited scene.

    Signal handlers, thread limits and the garbage collector are restored afterward.
    """
    from threadpoolctl import threadpool_limits

    _require_terminal()
    validate_forward_pass(scene)
    set_language(get_default_language())
    workspace = Workspace(get_default_autosaves(), Document(scene, name))
    handlers = {
        signal_number: signal.getsignal(signal_number) for signal_number in signal.valid_signals()
    }
    try:
        with threadpool_limits(1):
            preferences = Preferences.load(None, None, False, None)
            run_app(workspace, preferences, lambda app: app.switcher.action_open_view("Network"))
    finally:
        gc.unfreeze()
        for signal_number, handler in handlers.items():
            if handler is not None and signal.getsignal(signal_number) != handler:
                signal.signal(signal_number, handler)
    return workspace.editor.scene


def _show_start_options(controller: Controller) -> None:
    controller.start_options.is_enabled = True


def _is_course_more_recent(autosave_path: Path) -> bool:
    with suppress(OSError, ValueError):
        path = get_progress_path()
        is_newer = path.stat().st_mtime_ns >= autosave_path.stat().st_mtime_ns
        return is_newer or autosave_path.name in path.read_text("utf-8")
    return False


def launch_course(
    on_start: Callable[[Controller], object],
    preferences: Preferences,
    autosaves: AutosaveDirectory | None = None,
) -> int:
    """Run the app on the lecture scene, calling `on_start` first. Return the exit status."""
    _require_terminal()
    workspace = Workspace(
        autosaves or get_default_autosaves(),
        Document(open_scene(_FIRST_EXAMPLE), _FIRST_EXAMPLE),
        is_lesson_scene=True,
    )
    return run_app(workspace, preferences, on_start)


def _has_terminal() -> bool:
    # Textual reads keys from standard input and draws on standard error.
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr))


def _require_terminal() -> None:
    if not _has_terminal():
        raise ConvscopeError(
            _(
                "the app needs a terminal. `convscope run SCENE` prints the grids without one; "
                "over SSH, use `ssh -t`."
            )
        )


def resume_autosave(autosaves: AutosaveDirectory, path: Path, preferences: Preferences) -> int:
    _require_terminal()
    workspace = Workspace(autosaves, autosaves.load(path), path)
    return run_app(workspace, preferences, lambda app: app.file_actions.prompt_reload_file())


def run_app(
    workspace: Workspace,
    preferences: Preferences,
    on_start: Callable[[Controller], object] | None = None,
) -> int:
    """Run the app until it exits, and return the exit status.

    `on_start` is called before the first frame, and may return a dialog to open.
    """
    controller = Controller(workspace, preferences)
    if on_start:
        controller.dialog = as_next_dialog(on_start(controller))
        controller.navigator.update_panel()
    workspace.autosaver.report_errors()
    try:
        quarantine_corrupt_preferences()
    except ConvscopeError as error:
        workspace.notices.show_error(error)
    workspace.autosaver.writer.stop_timer()  # its thread would delay the first frame
    process.configure_textual()
    with process.suspend_garbage_collection():
        from convscope.tui.app.host import ConvscopeApp

        app = ConvscopeApp(controller)
    gc.freeze()  # exclude imported objects from collections, which would delay input
    with process.handle_hangup(controller.flush_and_stop_sharing):
        try:
            app.run()
        finally:
            is_persisted = workspace.close()
            controller.flush_and_stop_sharing()
    workspace.autosaver.directory.prune()
    if app.fatal_error:
        _report_crash(app.fatal_error, is_persisted)
    return 1 if app.fatal_error else app.return_code or 0


def _report_crash(error: Exception, is_persisted: bool) -> None:
    report = "".join(traceback.format_exception(error))
    path = get_state_directory() / "crash.txt"
    with suppress(OSError, ConvscopeError):
        with atomic_write(path, private=True) as file:
            file.write(report.encode(errors="replace"))
        report = _("The report is in {path}.").format(path=path)
    print(_("convscope stopped because of an internal error."), report, file=sys.stderr)
    if is_persisted:
        print(_("Your work is saved: `convscope` resumes it."), file=sys.stderr)
