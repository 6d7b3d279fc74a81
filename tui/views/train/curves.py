"""The Curves page: loss and accuracy, first-layer filters and one image's feature maps."""

import numpy as np

from convscope.engine.analysis.prediction import predict
from convscope.engine.core.arrays import Array, as_chw
from convscope.engine.core.i18n import N_, _
from convscope.engine.core.number_format import format_number
from convscope.engine.core.tasks import Task
from convscope.engine.layers import BatchNorm
from convscope.engine.training.dataset import Dataset, Samples
from convscope.engine.training.evaluation import check_finite, evaluate_incrementally
from convscope.engine.training.inspection import TrainModeOutput, forward_in_train_mode
from convscope.engine.training.model import MICRO_BATCH_SIZE, create_evaluation_model
from convscope.tui.rendering.canvas import Canvas, get_text_width
from convscope.tui.rendering.chart import Series, draw_chart
from convscope.tui.rendering.flat_layout import FlatLayout
from convscope.tui.rendering.grid import draw_grid
from convscope.tui.rendering.grid_row import TitledGrid, build_grid, draw_grid_row
from convscope.tui.rendering.mosaic import draw_tiles
from convscope.tui.rendering.zoom import Zoom, find_fitting_zoom, iter_pixel_zooms
from convscope.tui.views.shared.frame import Area, Frame
from convscope.tui.views.shared.prediction_bars import format_prediction
from convscope.tui.views.train.gradients import draw_gradient_norms
from convscope.tui.views.train.page import Page, draw_accuracy, get_first_layer_filters

_MAX_EXAMPLE_HEIGHT = 14  # rows
_GRADIENT_PANEL_THRESHOLD = 110  # columns; only a wider page shows the gradient norms
_GRADIENT_PANEL_WIDTH = 38  # columns


def _get_chart_rows(area: Area) -> int:
    if not area.is_part_visible("filters"):
        return area.height
    return area.height // 2 + 1 if area.is_part_visible("loss") else 0


def _shows_gradients(area: Area) -> bool:
    return (
        area.width > _GRADIENT_PANEL_THRESHOLD
        and _get_chart_rows(area) > 0
        and area.is_part_visible("gradients")
    )


def _get_chart_width(area: Area) -> int:
    return area.width - _GRADIENT_PANEL_WIDTH - 2 if _shows_gradients(area) else area.width


def _fit_examples(area: Area, data: Dataset) -> tuple[Zoom, int]:
    """Return the zoom of an example image, and the columns from one example to the next."""
    row_count = max(min(_get_chart_rows(area), area.height) - 3, 0)
    row_count = min(row_count, _MAX_EXAMPLE_HEIGHT)
    zoom = find_fitting_zoom(data.shape[1:], 1, row_count, 2 * row_count + 1, iter_pixel_zooms())
    label_width = min(max(map(get_text_width, data.classes)) + 11, 22)
    return zoom, max(zoom.get_extent(data.shape[1:], 1)[1], label_width)


class CurvesPage(Page):
    title = N_("Curves")
    _gradient_norms: dict[int, float] | None = None  # None if they are hidden or pending
    _examples: Samples
    _predictions: Array  # a class index for each of `_examples`
    _training_mode: TrainModeOutput
    _filters: Array

    def get_hints(self) -> list[tuple[str, str]]:
        if self.cursor.first_layer.has_train_mode:
            return [("f", _("channel")), ("y", _("layer"))]
        return (
            [("y", _("layer"))] if any(layer.has_train_mode for layer in self.scene.layers) else []
        )

    def move_cursor(self, row_delta: int, column_delta: int) -> None:
        self.trainer.show_sample(self.trainer.sample_index + row_delta + column_delta)

    def update(self, frame: Frame) -> bool:
        scene = self.scene
        trainer = self.trainer
        layer_index = self.cursor.stage.start
        chart_rows = _get_chart_rows(frame)
        self._gradient_norms = (
            trainer.poll_gradient_norms(frame) if _shows_gradients(frame) else None
        )
        if chart_rows != frame.height:
            if not frame.compute_output(scene, max(scene.logits_index, layer_index)):
                return False
            if scene.layer(layer_index).has_train_mode:
                count = min(max(trainer.recipe.batch - 1, 1), MICRO_BATCH_SIZE)
                batch = trainer.data.train.subsample(count)
                self._training_mode = forward_in_train_mode(
                    scene, layer_index, batch, trainer.frozen_layers
                )
            else:
                self._filters = get_first_layer_filters(scene)
        if chart_rows and not (trainer.pinned_points or trainer.points):
            self._update_examples(frame)
        return True

    def _update_examples(self, frame: Frame) -> None:
        """Classify as many validation samples as fit, spread over the classes."""
        validation = self.trainer.data.validation
        _zoom, pitch = _fit_examples(frame, self.trainer.data)
        count = min(max(_get_chart_width(frame) // pitch, 1), len(validation))
        by_class = np.argsort(validation.labels, kind="stable")
        ranks = (np.arange(count) * len(by_class) // max(count - 0.5, 1)).astype(int)
        self._examples = validation.select(by_class[ranks])
        evaluation = Task(
            evaluate_incrementally(create_evaluation_model(self.scene), self._examples)
        ).wait()
        check_finite(evaluation.losses)
        self._predictions = evaluation.predictions

    def render(self, canvas: Canvas) -> None:
        scene = self.scene
        half_width = canvas.width // 2
        rows = _get_chart_rows(canvas)
        layer_index = self.cursor.stage.start
        if self._gradient_norms is not None:
            area = canvas.get_region(canvas.width - _GRADIENT_PANEL_WIDTH, 0, height=rows)
            draw_gradient_norms(area, scene, self._gradient_norms, layer_index)
        charts = canvas.get_region(0, 0, _get_chart_width(canvas), rows)
        if self.trainer.pinned_points or self.trainer.points:
            self._draw_charts(charts, charts.width // 2)
        elif rows:
            self._draw_examples(charts, *_fit_examples(canvas, self.trainer.data))
        if rows == canvas.height:
            return
        below = canvas.get_region(0, rows + 1 if canvas.height > 24 else rows)
        prediction = predict(scene).best_name
        image_grid = TitledGrid(
            format_prediction(prediction),
            build_grid(scene.input, is_image=True),
            allows_numbers=False,
        )
        _rows, x = draw_grid_row(
            below.get_region(
                0,
                0,
                max(
                    canvas.width // 5 + 1,
                    min(get_text_width(image_grid.title), canvas.width // 4 + 2),
                ),
            ),
            [image_grid],
        )
        left = below.get_region(x, 0, half_width - x - 2)
        right = below.get_region(half_width, 0)
        values = scene.outputs[layer_index]
        if scene.layer(layer_index).has_train_mode:
            self._draw_train_and_eval_modes(below.get_region(x, 0), layer_index)
            return
        if not canvas.is_part_visible("maps"):
            left = below.get_region(x, 0)
        left.draw_line(0, _("First-layer weights"))
        draw_tiles(left.get_region(0, 1), self._filters)
        if not canvas.is_part_visible("maps"):
            return
        right.draw_line(
            0, _("Output of {layer}").format(layer=scene.network.layer_names[layer_index])
        )
        if values.ndim == 3:
            draw_tiles(right.get_region(0, 1), as_chw(values)[:, None], min_count=4)
        else:
            draw_grid_row(right, [TitledGrid("", build_grid(values))])

    def _draw_train_and_eval_modes(self, canvas: Canvas, layer_index: int) -> None:
        """Draw one channel of a batch norm's or dropout's output in train and eval mode."""
        scene = self.scene
        layout = FlatLayout(self.scene.network.shapes[layer_index])
        channel = self.cursor.element_indices[layer_index][0]
        train_mode = self._training_mode
        outputs = np.stack(
            [
                layout.to_grids(y)[layout.get_grid_index((channel, 0, 0))]
                for y in (train_mode.output, scene.outputs[layer_index])
            ]
        )
        grids = [build_grid(outputs, index) for index in (0, 1)]
        titles = _("Train mode"), _("Eval mode")
        half_width = min(canvas.width // 2, 60)
        draw_grid_row(
            canvas.get_region(0, 0, 2 * half_width, canvas.height - 1),
            list(map(TitledGrid, titles, grids)),
            True,
        )
        layer = scene.layer(layer_index)
        params = scene.params(layer_index)
        notes = (
            _("{fraction:.0%} dropped at random").format(fraction=layer.settings.get("chance", 0)),
            _("nothing dropped"),
        )
        if isinstance(layer, BatchNorm):
            running_stats = {
                name: format_number(params[name][channel], 5) for name in ("mean", "var")
            }
            batch_stats = {
                "mean": format_number(train_mode.mean[channel], 5),
                "var": format_number(train_mode.var[channel], 5),
            }
            running = _("running mean {mean}, var {var}").format(**running_stats)
            is_frozen = layer_index in self.trainer.frozen_layers
            notes = (
                running if is_frozen else _("batch mean {mean}, var {var}").format(**batch_stats),
                running,
            )
        for x, note in zip((0, half_width), notes, strict=True):
            canvas.get_region(x, canvas.height - 1, half_width).draw_line(
                0, note, canvas.palette.muted
            )

    def _draw_charts(self, canvas: Canvas, half_width: int) -> None:
        pinned = np.array(self.trainer.pinned_points).reshape(-1, 5).T
        epoch, loss, accuracy, validation_loss, validation_accuracy = (
            np.array(self.trainer.points).reshape(-1, 5).T
        )

        def build_series(
            train_values: Array, validation: Array, pinned_values: Array
        ) -> list[Series]:
            series = [
                Series(_("train"), epoch, train_values),
                Series(_("validation"), epoch, validation),
            ]
            if len(pinned_values):
                series.append(Series(_("pinned"), pinned[0], pinned_values))
            return series

        losses = build_series(loss, validation_loss, pinned[3])
        epoch_count = self.trainer.recipe.epochs
        loss_area = canvas.get_region(0, 0, half_width - 2)
        draw_chart(loss_area, _("Loss"), losses, _("epoch"), x_range=(0, epoch_count))
        percent = build_series(100 * accuracy, 100 * validation_accuracy, 100 * pinned[4])
        # The status bar normally shows this value.
        if len(validation_accuracy) and not canvas.is_part_visible("status"):
            percent[1] = percent[1]._replace(
                name=f"{_('validation')} {validation_accuracy[-1]:.1%}"
            )
        draw_accuracy(
            canvas.get_region(half_width, 0, half_width - 1),
            percent,
            _("Accuracy (%)"),
            epoch_count,
        )

    def _draw_examples(self, canvas: Canvas, zoom: Zoom, pitch: int) -> None:
        """Draw validation images and their predictions, until there is a curve to plot."""
        data = self.trainer.data
        palette = canvas.palette
        run = self.trainer.run
        title = (
            _("Predictions on validation images. The curves appear after the first epoch.")
            if run and run.step
            else _("Predictions on validation images, before this run. Space starts training.")
        )
        canvas.draw_line(0, title)
        height = zoom.get_extent(data.shape[1:], 1)[0]
        samples = self._examples
        for slot, (label, prediction) in enumerate(
            zip(samples.labels, self._predictions, strict=True)
        ):
            column = canvas.get_region(slot * pitch, 1, pitch - 1)
            draw_grid(column, build_grid(samples.get_image(slot), is_image=True), zoom)
            is_correct = label == prediction
            caption = _("predicted {name}").format(name=data.classes[prediction])
            column.draw_line(height, caption, palette.success if is_correct else palette.error)
            column.draw_line(
                height + 1,
                "" if is_correct else _("label {name}").format(name=data.classes[label]),
                palette.muted,
            )
