"""Opens and closes lessons, practice problems, the contents and the glossary."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING

from convscope.engine.core.errors import ConvscopeError
from convscope.engine.core.i18n import _
from convscope.presets import course
from convscope.tui.bindings.commands import Command
from convscope.tui.dialogs import Dialog, Picker, PickerItem
from convscope.tui.state.workspace import Workspace
from convscope.tui.views.shared.actions import ActionResult, handles
from convscope.tui.views.switcher import ViewSwitcher

if TYPE_CHECKING:
    from convscope.engine.course.lesson import Lesson
    from convscope.tui.course.lesson_panel import LessonPanel
    from convscope.tui.course.panel import CoursePanel
    from convscope.tui.course.stores import ProgressStore, ScoreStore


class CourseNavigator:
    def __init__(
        self,
        switcher: ViewSwitcher,
        workspace: Workspace,
        confirm_leave: Callable[[Callable[[], object]], Dialog | None],
    ) -> None:
        """`confirm_leave` calls its argument, asking first if the document would be lost."""
        self._switcher = switcher
        self._workspace = workspace
        self._confirm_leave = confirm_leave
        self.panel: CoursePanel | None = None
        self.resume_factory: Callable[[], CoursePanel] | None = None  # reopens a closed lecture
        self._custom_lessons: dict[str, Lesson] = {}
        self._panel_class: type[LessonPanel] | None = None  # a presentation's
        self._is_persistent = True

    @cached_property
    def store(self) -> ProgressStore:
        from convscope.tui.course.stores import ProgressStore

        return ProgressStore(self._workspace, self._is_persistent)

    @cached_property
    def _scores(self) -> ScoreStore:
        from convscope.tui.course.stores import ScoreStore

        return ScoreStore(self._workspace, self._is_persistent)

    def update_panel(self) -> None:
        if self.panel:
            try:
                self.panel.update_state()
            except ConvscopeError as error:
                self._workspace.notices.show_error(error)
            self._workspace.autosaver.report_errors()

    def close_panel(self) -> None:
        if self.panel:
            self.resume_factory = self.panel.get_resume_factory() or self.resume_factory
        self.panel = None

    def open_panel(self, create_panel: Callable[[], CoursePanel]) -> ActionResult:
        from convscope.tui.course.lesson_panel import LessonPanel

        def proceed() -> None:
            closed_document = self._workspace.document
            was_in_course = self.panel is not None
            self.panel = create_panel()
            if not was_in_course:
                self._workspace.notify_changes_autosaved(closed_document)

        if isinstance(self.panel, LessonPanel):  # the store keeps its document in memory
            proceed()
            return None
        return self._confirm_leave(proceed)

    def start_lesson(self, lesson: Lesson | None = None, index: int | None = None) -> ActionResult:
        """Open step `index` of `lesson`. Each defaults to where the learner last stopped."""
        from convscope.tui.course.lesson_panel import LessonPanel

        if lesson is None:
            lesson_id, _step = self.store.progress.last_step or (course.FIRST_LESSON, "")
            try:
                return self.start_lesson(course.open_lesson(lesson_id))
            except ConvscopeError as error:  # the lesson file is missing or invalid
                self._workspace.autosaver.queue_error(error)
                return self.start_lesson(course.open_lesson(course.FIRST_LESSON), 0)
        self.register_lesson(lesson)
        if index is None:
            index = self.store.get_resume_step(lesson) or 0
        panel_class = self._panel_class or LessonPanel
        return self.open_panel(
            partial(panel_class, self._switcher, self._workspace, self.store, lesson, index)
        )

    def register_lesson(self, lesson: Lesson) -> Lesson:
        """Add a custom lesson to the contents, sync its progress, and return it."""
        if lesson.id not in course.get_lesson_paths():
            self._custom_lessons[lesson.id] = lesson
            self.store.sync_lesson(lesson)
        return lesson

    def start_presentation(self, lesson: Lesson, panel_class: type[LessonPanel]) -> object:
        """Open `lesson` in a `panel_class` panel, and stop reading and writing progress."""
        self._panel_class = panel_class
        self._is_persistent = False
        return self.start_lesson(lesson, 0)

    def start_practice(self, seed: int | None = None, topic: str | None = None) -> ActionResult:
        from convscope.tui.course.practice_panel import PracticePanel

        scores = self._scores
        return self.open_panel(
            partial(
                PracticePanel,
                self._switcher,
                self._workspace,
                scores.get_score(seed, topic),
                scores.save_score,
            )
        )

    def resume_practice(self) -> ActionResult:
        latest = self._scores.latest
        return self.start_practice(latest.seed, latest.topic) if latest else self.start_lesson()

    @handles(Command.START_PRACTICE)
    def action_start_practice(self) -> ActionResult:
        return self.start_practice()

    @handles(Command.OPEN_GLOSSARY)
    def action_open_glossary(self) -> Dialog:
        """List the glossary, with the terms that appear in the panel first."""
        from convscope.presets.glossary import load_glossary

        panel_text = (
            " ".join(paragraph.text for paragraph in self.panel.get_paragraphs())
            if self.panel
            else ""
        )
        items = [
            PickerItem(
                "  ".join(dict.fromkeys((_(term.title), term.title))),  # in English too
                partial(
                    self._workspace.notices.show_message, f"{_(term.title)}: {_(term.definition)}"
                ),
                _(term.definition),
                _("lesson {number}").format(number=term.lesson),
                search_name=" ".join([term.title, *term.synonyms]),
            )
            for term in sorted(
                load_glossary(),
                key=lambda term: (not term.occurs_in(panel_text), term.title.lower()),
            )
        ]
        return Picker(_("Glossary"), items)

    @handles(Command.OPEN_CONTENTS)
    def action_open_contents(self) -> Dialog:
        from convscope.engine.course.problems import ALL_TOPICS, TOPICS
        from convscope.tui.course.contents import ContentsDialog, ContentsEntry
        from convscope.tui.course.practice_panel import PracticePanel

        preset_lessons = list(map(course.load_preset_lesson, course.get_lesson_paths()))
        lessons = [*preset_lessons, *self._custom_lessons.values()]
        entries = [
            ContentsEntry(
                _(lesson.part) if index < len(preset_lessons) else _("From files"),
                ("*" if lesson.is_on_short_path else " ")
                + (" " if index < 10 else "")
                + course.format_lesson_title(lesson),
                self.store.get_outcomes(lesson),
                partial(self.start_lesson, lesson),
            )
            for index, lesson in enumerate(lessons)
        ]

        def build_topic_entry(topic: str | None, title: str) -> ContentsEntry:
            return ContentsEntry(
                _("Practice"), f"     {title}", (), lambda _step: self.start_practice(None, topic)
            )

        entries += [
            build_topic_entry(None, _("The first five topics")),
            build_topic_entry(ALL_TOPICS, _("All forward pass topics")),
        ]
        entries += [build_topic_entry(topic, _(title)) for topic, title in TOPICS.items()]
        if isinstance(self.panel, PracticePanel):
            return ContentsDialog(entries, len(lessons))
        for lesson_index, lesson in enumerate(lessons):
            if (step := self.store.get_resume_step(lesson)) is not None:
                return ContentsDialog(entries, lesson_index, step)
        return ContentsDialog(entries, 0)
