"""`convscope diff`: its sources, exit status and JSON."""

import json

import pytest

from convscope.tui.cli import main

MODEL = """
from torch import nn

class Net(nn.Sequential):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 2, 3)
        self.norm = nn.BatchNorm2d(2)
        self.flatten = nn.Flatten()
        self.head = nn.Linear(72, 3)
"""


def run_diff(capsys, command):
    status = main(["diff", *command.split()])
    return status, *capsys.readouterr()


def test_presets(capsys):
    assert run_diff(capsys, "lecture lecture")[0] == 0
    status, output, _errors = run_diff(
        capsys, "figures-unet figures-unet --data figures --samples 2"
    )
    assert (status, "Input: 2 images" in output) == (0, True)
    status, output, _errors = run_diff(capsys, "lecture residual --json")
    assert (status, json.loads(output)["first_divergence"]) == (1, "conv1")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("a.pt b.pt", "--model model.py:Net"),
        ("m.py m.py --weights a.pt --weights b.pt", "--model model.py:Net"),
        ("lecture lecture --weights a.pt", "neither A nor B is a PyTorch module"),
        ("lecture lecture --model m.py", "neither A nor B is a checkpoint"),
        ("lecture missing.onnx", "B: "),
        ("chelsea lecture", "is an input, not a model"),
    ],
)
def test_bad_arguments(capsys, command, message):
    status, _output, errors = run_diff(capsys, command)
    assert status == 2
    assert message in errors


def test_checkpoints_and_an_export(capsys, tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnx")
    from tests.support.model_pairs import export_module

    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_text(MODEL)
    variables = {}
    exec(MODEL, variables)
    torch.manual_seed(0)
    module = variables["Net"]().eval()
    torch.save(module.state_dict(), "a.pt")
    export_module(module, torch.zeros(1, 1, 8, 8), "a.onnx", "folded")
    module.norm.running_mean += 1
    torch.save(module.state_dict(), "b.pt")
    module.head.bias.data[1] = torch.nan
    torch.save(module.state_dict(), "nan.pt")
    assert run_diff(capsys, "model.py:Net a.onnx --weights a.pt --mean 0.5 --std 0.2")[0] == 0
    status, output, _errors = run_diff(
        capsys, "a.pt b.pt --model model.py:Net --shape 1x8x8 --json"
    )
    result = json.loads(output)
    assert (status, result["first_divergence"]) == (1, "norm")
    errors = [layer["max_abs_error"] for layer in result["layers"]]
    assert errors[:2] == [0, pytest.approx(1, abs=1e-4)]
    status, _output, errors = run_diff(capsys, "a.onnx nan.pt --model model.py:Net")
    assert status == 2
    assert "B: head.bias[1] is NaN" in errors
