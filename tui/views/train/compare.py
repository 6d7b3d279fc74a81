"""The Compare page: train several networks and compare their accuracy and first-layer filters."""

from collections.abc import Callable
from functools import partial
from statistics import fmean
from typing import Any

from convscope import presets
from convscope.engine.core.i18n import N_, _
from convscope.engine.core.tasks import Task
from convscope.engine.course.query_language import QueryPendingError
from convscope.engine.graph.network import Network
from convscope.engine.loading.datasets import build_default_layers, build_default_recipe
from convscope.engine.loading.networks import load_network
from convscope.engine.loading.request import SceneRequest
from convscope.engine.training.run import CurvePoint
from convscope.presets import datasets
from convscope.presets.comparisons import SEED_COUNT, ComparedNetwork, Comparison
from convscope.presets.datasets import get_dataset_registry
from convscope.presets.registry import get_registry
from convscope.tui.dialogs import Dialog, Picker, PickerItem, Prompt
from convscope.tui.dialogs.progress import run_with_progress
from convscope.tui.rendering.canvas import Canvas
from convscope.tui.rendering.chart import Series, draw_chart, get_series_marker
from convscope.tui.rendering.mosaic import draw_tiles
from convscope.tui.rendering.table import align_columns, draw_table
from convscope.tui.views.shared.view_state import ViewState
from convscope.tui.views.train.page import Page, draw_accuracy, get_first_layer_filters

_NETWORK_NAMES = "ABC"
_MIN_THREE_PANEL_WIDTH = 120  # columns


def _build_metric_series(
    networks: list[ComparedNetwork], get_metric: Callable[[CurvePoint], float]
) -> list[Series]:
    """Return each network's metric in percent by epoch: the mean and range over the seeds.

    Negative means are dropped. Training accuracy is averaged over an epoch's batches, so the
    generalization gap starts below zero.
    """
    series = []
    for compared in networks:
        points_by_seed = (run.curve_points for run in compared.stable_runs)
        values_by_epoch = {
            points[0].epoch: [100 * get_metric(point) for point in points]
            for points in zip(*points_by_seed, strict=False)
        }
        values_by_epoch = {
            epoch: values for epoch, values in values_by_epoch.items() if fmean(values) >= 0
        }
        value_range = ([*map(min, values_by_epoch.values())], [*map(max, values_by_epoch.values())])
        series.append(
            Series(
                "",
                list(values_by_epoch),
                [*map(fmean, values_by_epoch.values())],
                error_band=value_range,
            )
        )
    return series


def _format_accuracies(compared: ComparedNetwork) -> list[str]:
    """Format the mean training, validation (with its range) and shifted-input accuracy."""
    last_points = next(
        reversed([*zip(*(run.curve_points for run in compared.stable_runs), strict=False)]), ()
    )
    columns = (
        [point.accuracy for point in last_points],
        [point.validation_accuracy for point in last_points],
        compared.shifted_accuracies,
    )
    texts = [f"{fmean(values):.1%}" if values else "" for values in columns]
    if len(last_points) > 1:
        texts[1] += f" ({100 * min(columns[1]):.1f}-{100 * max(columns[1]):.1f})"
    return texts


class ComparePage(Page):
    title = N_("Compare")
    needs_data = False
    _comparison: Comparison | None = None
    _selected_index = 0
    _comparison_name = ""

    def get_hints(self) -> list[tuple[str, str]]:
        start = [("space", _("train"))] if self.is_waiting else []
        return [*start, ("enter", _("pick a comparison")), (_("up down"), _("network"))]

    def get_view_state(self) -> dict[str, Any]:
        return {"comparison": self._comparison_name}

    def restore_view_state(self, state: ViewState) -> None:
        """Select the comparison but do not start it: a shared state must not start training."""
        names = {name: name for name in ("", *presets.get_catalog()["comparisons"])}
        if (name := state.get_choice("comparison", names)) != self._comparison_name:
            self._comparison = Comparison.from_preset(name) if name else None
            self._comparison_name = name
            self._selected_index = 0
            self.task = None

    @property
    def is_waiting(self) -> bool:
        return self._comparison is not None and self.task is None

    def start(self, comparison: Comparison | None = None) -> None:
        self.trainer.pause()
        self._comparison = comparison or self._comparison
        self._selected_index = 0
        self.task = Task(self._comparison.train()) if self._comparison else None

    def create_picker(self) -> Dialog:
        def start(name: str) -> Dialog | None:
            def start_comparison(comparison: Comparison) -> None:
                self._comparison_name = name
                self.start(comparison)

            create_comparison = partial(Comparison.from_preset, name)
            title = _("Initializing weights")
            return run_with_progress(
                title, create_comparison, start_comparison, self.editor.timeout
            )

        entries = presets.get_catalog()["comparisons"].items()
        items = [
            PickerItem(_(entry["title"]), partial(start, key), _(entry["about"]), search_name=key)
            for key, entry in entries
        ]
        description = _(
            "Two or three networks, each trained from {count} seeds, to show the variance."
        )
        custom_item = PickerItem(
            _("Your own networks"),
            partial(self._prompt_for_network, []),
            description.format(count=SEED_COUNT),
            search_name="own",
        )
        return Picker(_("Comparisons"), [*items, custom_item])

    def _prompt_for_network(self, previous_networks: list[ComparedNetwork]) -> Dialog:
        """Prompt for the next network. All train on the view's dataset, or else on digits."""
        trainer = self.trainer
        name = _NETWORK_NAMES[len(previous_networks)]
        data = trainer.selected_dataset or datasets.load_preset_dataset("digits")
        recipe = (
            trainer.recipe
            if trainer.selected_dataset
            else build_default_recipe(get_dataset_registry(), data)
        )

        def on_submit(text: str) -> Dialog | None:
            networks = list(previous_networks)
            if text.strip() or len(previous_networks) < 2:
                request = SceneRequest(text.strip(), shape=data.shape)
                layers = load_network(get_registry(), request, self.notices.show_message).layers
                networks.append(ComparedNetwork.from_layers(name, layers, data, recipe))
            if len(previous_networks) < 2:
                return self._prompt_for_network(networks)
            self._comparison_name = ""
            self.start(Comparison.from_networks(networks))
            return None

        help_text = _(
            "Notation, or a scene's name or file. It trains on {data} from random weights."
        )
        help_text = help_text.format(data=data.name)
        text = ""
        if len(previous_networks) == 2:
            help_text += " " + _("Leave it empty to compare just two.")
        elif previous_networks or trainer.selected_dataset:
            text = (previous_networks[0] if previous_networks else self.scene).network.display_text
        else:
            layers = build_default_layers(get_dataset_registry(), data)
            text = Network(layers, data.shape).display_text
        return Prompt(
            _("Network {name}").format(name=name), on_submit, text, help_text, line_break=" | "
        )

    def get_finished_network(self, row: int) -> ComparedNetwork:
        """Return the network in the 1-based `row`. Raise QueryPendingError until it is trained."""
        networks = (
            self._comparison.networks if self._comparison and self._comparison.is_finished else []
        )
        if not 1 <= row <= len(networks) or not networks[row - 1].stable_runs:
            raise QueryPendingError(
                _("No comparison with a row {row} has finished.").format(row=row)
            )
        return networks[row - 1]

    @property
    def network(self) -> Network:
        if self._comparison is None:
            return super().network
        return self._comparison.networks[self._selected_index].network

    def _select_network(self, index: int) -> None:
        self._selected_index = index

    def accept(self) -> Dialog:
        return self.create_picker()

    def move_cursor(self, row_delta: int, column_delta: int) -> None:
        if self._comparison:
            self._selected_index = (self._selected_index + row_delta + column_delta) % len(
                self._comparison.networks
            )

    def render(self, canvas: Canvas) -> None:
        if self._comparison is None:
            y = canvas.draw_paragraph(
                1,
                _("Press Enter to train several networks side by side. Your scene is not changed."),
            )
            titles = [entry["title"] for entry in presets.get_catalog()["comparisons"].values()]
            for row, title in enumerate([*titles, "Your own networks"], y + 1):
                canvas.draw_text(2, row, _(title), canvas.palette.muted)
            return
        networks = self._comparison.networks
        state = " " + _("(training...)") if self.task and not self.task.is_done else ""
        title = _(self._comparison.title)
        first_runs = networks[0].runs
        title += ", " + _("on {data}").format(data=first_runs[0].data.name)
        canvas.draw_line(
            0, (self.task and self.task.error_message) or title + state, canvas.palette.strong
        )
        validation_header = _("validation ({count} seeds)").format(count=SEED_COUNT)
        table = [["", _("parameters"), _("train"), validation_header, _("shifted 1 px")]]
        for compared in networks:
            name = _(compared.name)
            if compared.diverged_runs:
                name += " " + _("({count} diverged)").format(count=len(compared.diverged_runs))
            table.append(
                [name, f"{compared.network.parameter_count:,}", *_format_accuracies(compared)]
            )
        table = table if canvas.is_part_visible("moved") else [row[:-1] for row in table]
        draw_table(
            canvas.get_region(2, 1),
            align_columns(table),
            self._selected_index,
            self._select_network,
        )
        for index in range(len(networks)):
            canvas.draw_text(0, 2 + index, *get_series_marker(index, canvas.palette))
        below = canvas.get_region(0, len(table) + 1 + (1 if canvas.height > 24 else 0))
        if self.is_waiting:
            y = 0
            for compared in networks:
                y = below.draw_paragraph(y + 1, f"{_(compared.name)}: {compared.short_notation}")
            return
        epoch_count = first_runs[0].recipe.epochs
        # With little data, overfitting matters more than the weights if only one of them fits.
        shows_gap = self._comparison.has_little_data and canvas.is_part_visible("gap")
        panel_width = canvas.width // (
            3 if shows_gap and canvas.width >= _MIN_THREE_PANEL_WIDTH else 2
        )
        if not (shows_gap or canvas.is_part_visible("filters")):
            panel_width = canvas.width
        draw_accuracy(
            below.get_region(0, 0, panel_width - 2),
            _build_metric_series(networks, lambda point: point.validation_accuracy),
            _("Validation accuracy (%)"),
            epoch_count,
        )
        if shows_gap:
            title = _("Train minus validation accuracy (%)")
            draw_chart(
                below.get_region(panel_width, 0, panel_width - 2),
                title,
                _build_metric_series(networks, lambda point: point.generalization_gap),
                _("epoch"),
                x_range=(0, epoch_count),
            )
        below = below.get_region(panel_width * (2 if shows_gap else 1) + 1, 0)
        if below.width < panel_width // 2 or not canvas.is_part_visible("filters"):
            return
        compared = networks[self._selected_index]
        below.draw_line(0, _("First-layer weights: {name}").format(name=_(compared.name)))
        draw_tiles(
            below.get_region(0, 1),
            get_first_layer_filters(compared.runs[0].model.scene()),
            min_count=6,
        )
