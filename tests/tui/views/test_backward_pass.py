"""The backward pass in the Layer view, its exports and `run --backward`."""

import json
import re

import numpy as np
import pytest

from convscope.engine import Scene
from convscope.engine.course.query_language import Query
from convscope.tui.cli import main
from convscope.tui.course.snapshots import apply_view_state, capture_snapshot, restore_snapshot
from convscope.tui.views.shared.gradients import get_selected_gradient
from tests.support.app_driver import AppDriver
from tests.support.networks import build_random_graph

WEIGHT_EQUATION = "dL/dW[0, 0, 1, 1] = (x[0, 1:5, 1:5] * dL/dy[0]).sum() = 4"


def open_gradient(address, scene="lecture", **options):
    app = AppDriver(scene, autosave=False, **options)
    apply_view_state(app.controller.switcher, {"gradient": address})
    app.draw()
    return app


def evaluate_query(app, name):
    return Query(name).evaluate(app.controller.switcher.view.get_query_providers())


def test_lecture_shows_every_gradient_and_its_terms():
    app = open_gradient("dL/dW[0, 0, 1, 1]")
    rows = [" ".join(re.sub("[▌▐]", " ", line).split()) for line in app.lines]
    assert rows[3] == "0 0 -2 0 0 0 3 0 1 1 0 0 0 1 1"
    assert rows[8].startswith("-1 -2 2 -2 1 -1 dL/dW[1, 0]")
    assert rows[12] == "0 1 0 1"
    assert WEIGHT_EQUATION in app.text and "L = pool1.sum() = 10" in app.text
    assert "[ 0 0 1 0]" in " ".join(app.marked_text.split())
    assert "= 4 for h = 1e-6" in app.press("do:check-gradient").text


def test_tall_screen_also_shows_forward_values():
    text = open_gradient("dL/dx[0, 2, 2]", size=(120, 34)).text
    assert text.index("Filter 2/2") < text.index("dL/dW[0, 0]")


def test_edits_update_the_gradient_and_can_be_undone():
    app = open_gradient("dL/dpool1[0, 0, 0]").type("5")
    assert "L = (upstream * pool1).sum() = 22" in app.text
    assert app.scene.get_gradient(1, "weight")[0, 0, 1, 1] == 8
    assert app.press("do:undo").scene.upstream is None
    app = open_gradient("dL/dW[0, 0, 1, 1]").type("3")
    assert app.scene.params(1)["weight"][0, 0, 1, 1] == 3


def test_sgd_step_reports_the_loss_and_can_be_undone():
    scene = Scene.build("conv 1 k=1 bias=no | relu", [[2]], {1: {"weight": [[3]]}}).with_target(5)
    app = open_gradient("dL/dW", scene)
    assert evaluate_query(app, "gradient") == pytest.approx(evaluate_query(app, "slope")) == 4
    assert "L went from 1 to 0.04" in app.press("do:sgd-step").text
    assert app.scene.params(1)["weight"].item() == pytest.approx(2.6)
    assert app.press("do:undo").scene.loss == 1


def test_large_network_defers_gradients_and_drops_no_sgd_step():
    scene = Scene.build("conv 8 | conv 8", np.ones((1, 48, 48)))
    app = AppDriver(scene, autosave=False)
    app.set_frame_timeout(0)
    assert "dL/dx[" in app.press("do:backward").lines[-2] and "=" not in app.lines[-2]
    app.press("do:sgd-step do:sgd-step").run_until_idle()
    assert app.scene.loss == scene.with_sgd_step(0.1).with_sgd_step(0.1).loss


def test_logit_gradient_is_p_minus_y_and_typing_sets_the_target():
    scene = Scene.build("flatten | softmax", [[0, 0, 0, 0]]).with_target(0)
    app = open_gradient("dL/dflatten1[2]", scene)
    assert "= p - y = 0.25 - 0 = 0.25" in app.text
    assert "= p - y = 0.25 - 1 = -0.75" in app.type("1").text
    assert app.scene.target == 2


def test_gradients_of_a_skip_add():
    scene = Scene.build("conv 1 k=1 bias=no | add input", [[1, 1]], {1: {"weight": [[3]]}})
    text = open_gradient("dL/dx", scene).normalized_text
    assert "used by conv1, add1" in text and "= 3 * 1 + 1 * 1 = 4" in text


def test_sweep_visits_gradients_from_the_output_to_the_input():
    app = AppDriver(autosave=False).press("do:backward")
    view = app.controller.switcher.view
    keys = []
    view.playback.step(1)
    while view.playback.is_sweeping:
        keys.append(tuple(get_selected_gradient(view.cursor).key))
        view.playback.step(1)
    assert keys == [(1, "")] * 16 + [(1, "weight")] * 9 + [(0, "")] * 36


def test_snapshot_restores_the_selected_gradient():
    snapshot = capture_snapshot(open_gradient("dL/dW[1, 0, 2, 1]").controller.switcher)
    app = AppDriver(autosave=False)
    restore_snapshot(app.controller.switcher, snapshot)
    app.draw()
    assert "dL/dW[1, 0, 2, 1] = 3" in app.text


@pytest.mark.parametrize("seed", range(4))
def test_address_selects_its_gradient_in_random_graphs(seed):
    scene = build_random_graph(seed)
    app = AppDriver(scene, autosave=False)
    switcher = app.controller.switcher
    rng = np.random.default_rng(seed)
    for layer_index, parameter in scene.backward_pass.all_keys:
        gradient = scene.get_gradient(layer_index, parameter)
        index = tuple(rng.integers(gradient.shape).tolist())
        name = scene.network.layer_names[layer_index] if layer_index else "x"
        apply_view_state(
            switcher, {"gradient": f"dL/d{name}.{parameter}".rstrip(".") + str([*index])}
        )
        app.draw()
        assert get_selected_gradient(switcher.cursor) == ((layer_index, parameter), index)
        assert evaluate_query(app, "gradient") == gradient[index]


def test_commands_include_the_backward_pass(tmp_path, capsys):
    main(["run", "lecture", "--backward", "--json"])
    document = json.loads(capsys.readouterr().out)
    assert document["input_grad"][0][3] == [1, -2, -1, -5, 4, -3]
    assert document["layers"][0]["weight_grad"][0][0] == [[3, 0, 1], [1, 4, 0], [0, 1, 3]]
    assert document["layers"][1].keys() == {"layer", "shape", "output", "grad"}
    main(["export", "lecture", str(tmp_path / "a.md"), "--cell", "dL/dW[0, 0, 1, 1]"])
    handout = (tmp_path / "a.md").read_text("utf-8").replace("\\", "")
    assert "(x[0, 1:5, 1:5] * dL/dconv1[0]).sum() = 4" in handout


def test_softmax_without_a_target_steps_toward_the_predicted_class():
    scene = Scene.build("linear 3 | softmax", [[1, 2]])
    expected = scene.with_target(int(scene.output.argmax())).with_sgd_step(0.1)
    app = AppDriver(scene, autosave=False).press("do:sgd-step")
    assert np.array_equal(app.scene.output, expected.output) and app.scene.target is None


@pytest.mark.parametrize("suffix", ["", " | flatten"])
def test_softmax_over_a_feature_map_sums_the_largest_probabilities(suffix):
    scene = Scene.build(f"conv 3 k=1 | softmax{suffix}", [[1, -2]])
    assert scene.loss == pytest.approx(scene.values[2].max(axis=0).sum())
    check = scene.check_gradient(0, (0, 0, 0))
    assert check.status == "match" and abs(check.slope) > 1e-3
    assert "L = softmax1.amax(0).sum()" in open_gradient("dL/dx", scene).text
