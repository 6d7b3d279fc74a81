"""Any sequence of edits can be undone completely, and round-trips exactly through a file."""

import math
from pathlib import Path

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from convscope import presets
from tests.support.app_driver import AppDriver
from tests.support.networks import scene_strategy
from tests.support.sampling import get_sample_count

MOVES = "left right up down tab f c y Y".split()
EDITS = ["x", ">", "<", "d right down d", "m x", "m L", "m l", "a enter", "w down enter"]
EDITS += [f"g {key} enter" for key in "t c r i h v o left down".split()]
EDITS += [f"e {key} enter" for key in "kKsSpPmidDfFgxbtczaoOwW"]
NUMBERS = st.floats(-1e6, 1e6) | st.sampled_from([5e-324, 1e300, 0.1, 1 / 3, -0.0])


def get_scene_state(scene):
    """Return every user-visible property of `scene`, with arrays as bytes."""
    arrays = [
        *scene.values,
        *(params[name] for params in scene.all_params for name in sorted(params)),
    ]
    return (
        scene.notation,
        scene.labels,
        scene.target,
        [(array.shape, (array + 0.0).tobytes()) for array in arrays],
    )


class EditingStateMachine(RuleBasedStateMachine):
    """The reference model is a list of all states and an index into it."""

    @initialize(scene=scene_strategy() | st.sampled_from(["lecture", "rgb", "pooling"]))
    def open_scene(self, scene):
        self.app = AppDriver(scene).set_frame_timeout(math.inf)
        self.states = [get_scene_state(self.app.scene)]
        self.state_index = 0

    def press(self, keys):
        """Send `keys`, record each new state, and redraw once."""
        for key in [*keys, "y" if self.app.controller.dialog else "escape", "escape"]:
            previous_scene = self.app.scene
            self.app.controller.handle_key(key)
            scene = self.app.scene
            if scene is not previous_scene and not scene.is_equal_to(previous_scene):
                self.state_index += 1
                self.states[self.state_index :] = [get_scene_state(self.app.scene)]
            if key == keys[0] and key in "ge" and not self.app.controller.switcher.menu:
                # The menu did not open, so the remaining keys would run other actions.
                break
        self.app.draw()

    @rule(keys=st.sampled_from(MOVES + EDITS))
    def edit(self, keys):
        self.press(keys.split())

    @rule(number=NUMBERS)
    def enter_number(self, number):
        if (
            self.app.controller.switcher.cursor.pane.kind != "values"
            or not self.app.controller.switcher.cursor.pane.layer_index
        ):
            self.press([*repr(number), "enter"])

    @rule(size=st.integers(1, 12))
    def rescale(self, size):
        self.press(["m", "i", *str(size), "enter"])

    @rule(step=st.sampled_from([-1, 1]))
    def undo_or_redo(self, step):
        self.app.press("u" if step < 0 else "U")
        self.state_index = min(max(self.state_index + step, 0), len(self.states) - 1)

    @rule()
    def save_and_open(self):
        workspace = self.app.workspace
        workspace.save(Path("saved.toml"))
        workspace.autosaver.writer.flush()
        assert get_scene_state(presets.open_scene("saved.toml")) == self.states[self.state_index]
        assert (
            get_scene_state(workspace.autosaver.directory.load(workspace.autosaver.file.path).scene)
            == self.states[self.state_index]
        )

    @invariant()
    def check_scene_matches_model(self):
        assert get_scene_state(self.app.scene) == self.states[self.state_index]

    def teardown(self):
        if hasattr(self, "app"):
            assert get_scene_state(self.app.press("u " * self.state_index).scene) == self.states[0]
            assert "nothing to undo" in self.app.press("u").text
            assert get_scene_state(self.app.press("U " * len(self.states)).scene) == self.states[-1]


TestEditing = EditingStateMachine.TestCase
TestEditing.settings = settings(
    max_examples=get_sample_count(16), stateful_step_count=30, phases=[Phase.generate]
)
