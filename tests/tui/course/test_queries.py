"""The lesson queries that the built-in lessons do not check."""

import re
from dataclasses import replace

import numpy as np
import pytest

from convscope.engine import Scene
from convscope.engine.course.query_language import Query
from convscope.engine.course.scene_queries import SceneQueries
from convscope.engine.inference import evaluate
from tests.support.app_driver import AppDriver


def evaluate_query(app, name, *arguments):
    return Query(name, arguments).evaluate(app.controller.switcher.view.get_query_providers())


@pytest.mark.parametrize(
    ("scene", "keys", "query", "expected"),
    [
        ("lecture", "do:view-wiring", ["wiring"], "shared"),
        ("lecture", "do:view-wiring do:wiring", ["wiring"], "full"),
        ("lecture", "do:view-field", ["averaged"], "nothing"),
        ("lecture", "do:view-field do:average", ["averaged"], "inputs"),
        ("lecture", "do:view-field", ["pinned"], 0),
        ("lecture", "do:view-field do:pin", ["pinned"], 3),
        ("lecture", "do:view-shift down down right", ["down"], 2),
        ("lecture", "do:view-shift down do:first-cell", ["down"], 0),
        ("lecture", "do:view-shift down do:put-back", ["down"], 0),
        ("digits-cnn", "do:view-train do:page-weights", ["page"], "weights"),
        ("digits-cnn", "do:view-train do:compare escape", ["page"], "compare"),
        ("digits-cnn", "do:view-train", ["frozen", 1], 0),
        ("digits-cnn", "do:view-train do:freeze", ["frozen", 1], 1),
    ],
)
def test_view_query_reflects_actions(scene, keys, query, expected):
    app = AppDriver(scene, autosave=False).press(keys)
    assert evaluate_query(app, *query) == expected


def test_dilation_query_reads_the_width_axis():
    scene = Scene.build("conv 1 k=2 dilation=2x3", [[0] * 6] * 6)
    assert Query("dilation", (1,)).evaluate([SceneQueries(scene, scene)]) == 3


def test_comparison_queries_match_the_table():
    app = AppDriver("digits-cnn", autosave=False).press("do:view-train do:recipe").type("epochs=1")
    app.press("do:page-compare enter").type("your own")
    for notation in ("linear 10", "avgpool 4 | linear 10", ""):
        app.press("ctrl+u").type(notation)
    app.run_until_idle()
    assert [evaluate_query(app, "rival-parameters", row) for row in (1, 2)] == [650, 50]
    table = re.findall(r"([\d.]+)% \([\d.-]+\) +([\d.]+)%", app.text)
    (accuracy, shifted_accuracy), (other_accuracy, _shifted) = np.array(table, float) / 100
    for query, expected in [
        (["moved-score", 1], shifted_accuracy),
        (["drop", 1], accuracy - shifted_accuracy),
        (["lead", 1, 2], accuracy - other_accuracy),
    ]:
        assert evaluate_query(app, *query) == pytest.approx(expected, abs=0.001), query
    app.send_pointer(*app.find_text(f"{100 * other_accuracy:.1f}% ("))
    assert "avgpool 4" in app.lines[1]


def test_train_accuracy_query_uses_the_training_set():
    app = AppDriver("digits-cnn", autosave=False).press("do:view-train")
    data = app.controller.switcher.view.trainer.data
    expected = evaluate(app.scene, replace(data, validation=data.train)).accuracy
    assert evaluate_query(app, "train-accuracy") == expected != evaluate_query(app, "accuracy")
