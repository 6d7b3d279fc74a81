"""Actions that change a view's layout or cursor."""

from convscope.engine import Scene
from convscope.tui.state.preferences import get_state_directory
from tests.support.app_driver import AppDriver


def test_zoom_to_fit_restores_the_initial_zoom():
    app = AppDriver()
    initial_lines = app.lines[:-2]
    assert app.press("do:zoom-out").lines[:-2] != initial_lines
    assert app.press("do:zoom-to-fit").lines[:-2] == initial_lines


def test_maximized_pane_hides_the_others_until_it_is_restored():
    app = AppDriver()
    assert "Feature map" not in app.press("do:alone").text
    assert "Feature map" in app.press("do:alone").text


def test_resizing_a_kernel_keeps_its_center():
    app = AppDriver().press("tab do:resize ctrl+u").type("1x3")
    assert app.scene.params(1)["weight"][:, 0].tolist() == [[[-1, 1, -1]], [[-1, 1, -1]]]


def test_why_moves_to_the_corners_of_the_input():
    app = AppDriver().press("do:view-why")
    assert "attribution[5, 5]" in app.press("do:last-cell").text
    assert "attribution[0, 0]" in app.press("do:first-cell").text


def test_train_runs_diagnostics_on_the_selected_data_set():
    view = AppDriver("digits-cnn").press("do:view-train").controller.switcher.view
    assert len(view.diagnostic_samples) == 355


def test_network_marks_the_receptive_field_on_an_rgb_image():
    app = AppDriver("photo").press("do:view-network tab right")
    input_styles = app.canvas.styles[3:15, :20].copy()
    assert (app.press("J J L L").canvas.styles[3:15, :20] != input_styles).any()


def test_wiring_draws_its_connections_as_a_bitmap():
    canvas = AppDriver(Scene.build("linear 2", [[1, 2, 3]])).press("do:view-wiring").canvas
    (bitmap,) = canvas.metadata.bitmaps
    pixels = bitmap.render(8, 16)
    is_line = pixels != canvas.palette.get_background_rgb(canvas.palette.text)
    assert pixels.shape == (16 * bitmap.height, 8 * bitmap.width)
    assert is_line.any(axis=0).all() and is_line.mean() < 0.5


def test_ascii_action_toggles_and_stores_the_preference():
    app = AppDriver()
    assert not app.text.isascii() and app.press("do:ascii").text.isascii()
    assert "ascii = true" in (get_state_directory() / "preferences.toml").read_text()
    assert not app.press("do:ascii").text.isascii()


def test_enter_on_the_weights_page_changes_nothing():
    app = AppDriver("digits-cnn").press("do:view-train do:page-weights")
    assert app.text == app.press("enter").text
