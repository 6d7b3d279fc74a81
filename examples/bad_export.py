"""Write checkpoint.pt, and a model.onnx that has a bug, in the current directory.

It needs torch and onnx. docs/debugging.md finds the bug with `convscope diff`.
"""

import warnings

import torch
from torch import nn


class Net(nn.Sequential):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, 8, 3)
        self.relu1 = nn.ReLU()
        self.conv2 = nn.Conv2d(8, 16, 3, bias=False)
        self.bn2 = nn.BatchNorm2d(16)
        self.relu2 = nn.ReLU()
        self.flatten = nn.Flatten()
        self.fc = nn.Linear(16 * 24 * 24, 10)


if __name__ == "__main__":
    torch.manual_seed(0)
    model = Net()
    torch.save(model.state_dict(), "checkpoint.pt")

    example = torch.randn(1, 1, 28, 28)
    model(example)  # the bug: in training mode, this updates bn2's running statistics
    with warnings.catch_warnings(action="ignore"):  # the deprecated exporter needs no onnxscript
        torch.onnx.export(model.eval(), (example,), "model.onnx", dynamo=False)
