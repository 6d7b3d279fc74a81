"""Exports a scene as a PyTorch script: its `nn.Module`, `load_model()`, a check and training.

Nothing that a user wrote reaches the script, except layer names as identifiers, and file names as
string literals. Arrays are stored beside it in NumPy archives, which hold no pickled objects.
"""

import textwrap
from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path

from convscope.engine.core.arrays import Array
from convscope.engine.files.scene_file import format_nested_lists
from convscope.engine.files.weights_file import WeightsFile
from convscope.engine.interop.pytorch_code import training_loop
from convscope.engine.interop.pytorch_code.arrays import build_state_dict
from convscope.engine.interop.pytorch_code.module import format_torch_imports, generate_module
from convscope.engine.interop.pytorch_code.training_loop import TrainingSetup
from convscope.engine.scene import Scene

_MAX_INLINE_ELEMENTS = 128
_MAX_INLINE_DENOMINATOR = 10_000
_DOCSTRING = '"""A network exported by convscope. Run this file to check its output{}."""\n'
_LOAD_TEMPLATE = '''\
def load_model():
    """Return the network with its weights, in eval mode."""
    model = Net()
{statements}    return model.eval()
'''
_LOAD_ARCHIVE_CODE = """\
    with np.load(WEIGHTS_PATH) as arrays:
        weights = {name: torch.from_numpy(arrays[name]) for name in arrays if "." in name}
    model.load_state_dict(weights)
"""
_READ_EXAMPLE_CODE = """\
    with np.load(WEIGHTS_PATH) as arrays:
        x = torch.from_numpy(arrays["input"]).double()
        expected = torch.from_numpy(arrays["output"]).double()
"""
_CHECK_TEMPLATE = '''\
def check_output():
    """Compare the network's output with convscope's, in float64."""
    torch.set_default_dtype(torch.float64)
{statements}    torch.testing.assert_close(load_model()(x), expected, rtol=1e-7, atol=1e-9)
    torch.set_default_dtype(torch.float32)
    print("PyTorch agrees with convscope.")
'''


def write_script(scene: Scene, path: Path, training: TrainingSetup | None = None) -> None:
    """Write the script to `path`, and beside it any arrays that it does not contain.

    With `training`, the script also trains the model, on a copy of the dataset beside it.
    """
    weights = build_state_dict(scene)
    example = {"input": scene.input[None], "output": scene.output[None]}
    archived = {} if _are_set_manually(weights) else weights
    if archived or not _are_set_manually(example):
        archived = archived | example
    weights_file = WeightsFile(path, archived, stores_all=True)
    constants = _format_path("WEIGHTS_PATH", weights_file) if archived else ""
    blocks = [
        "".join(f"{line.text}\n" for line in generate_module(scene.network, scene.preprocessing)),
        _format_load_function(weights, archived),
        _format_check_function(example, archived),
    ]
    main = 'if __name__ == "__main__":\n    check_output()\n'
    if training:
        dataset_arrays = training_loop.build_dataset_arrays(scene, training.dataset)
        data_file = WeightsFile(path, dataset_arrays, stores_all=True)
        data_file.write_archive()
        constants += _format_path("DATA_PATH", data_file)
        constants += "\n" + training_loop.format_hyperparameters(training.recipe)
        blocks += training_loop.format_training_functions(scene, training)
        main += "    train(load_model())\n"
    body = "\n\n".join([*blocks, main])
    imports = format_torch_imports(body)
    if training:
        imports += "from torch.utils.data import DataLoader, TensorDataset\n"
    if constants:
        imports = f"from pathlib import Path\n\nimport numpy as np\n{imports}\n{constants}"
    docstring = _DOCSTRING.format(" and train it" if training else "")
    weights_file.write_with_text(f"{docstring}\n{imports}\n\n{body}")


def _are_set_manually(arrays: Mapping[str, Array]) -> bool:
    """Return whether `arrays` hold only a few numbers, all as simple as -1, 0.25 or 1/9."""
    return sum(array.size for array in arrays.values()) <= _MAX_INLINE_ELEMENTS and all(
        float(Fraction(value).limit_denominator(_MAX_INLINE_DENOMINATOR)) == value
        for array in arrays.values()
        for value in array.ravel().tolist()
    )


def _format_path(constant: str, archive: WeightsFile) -> str:
    literal = repr(archive.name)
    if '"' not in literal and "\\" not in literal:
        literal = f'"{literal[1:-1]}"'
    return f"{constant} = Path(__file__).resolve().with_name({literal})\n"


def _format_tensor(target: str, array: Array) -> str:
    values = format_nested_lists(array) if array.ndim else repr(array.item())
    return textwrap.indent(f"{target} = torch.tensor({values}, dtype=torch.float64)\n", "    ")


def _format_load_function(weights: Mapping[str, Array], archived: Mapping[str, Array]) -> str:
    statements = ""
    if weights.keys() & archived.keys():
        statements = _LOAD_ARCHIVE_CODE
    elif weights:
        tensors = (_format_tensor(f'weights["{key}"]', array) for key, array in weights.items())
        statements = f"    weights = {{}}\n{''.join(tensors)}    model.load_state_dict(weights)\n"
    return _LOAD_TEMPLATE.format(statements=statements)


def _format_check_function(example: Mapping[str, Array], archived: Mapping[str, Array]) -> str:
    if archived:
        return _CHECK_TEMPLATE.format(statements=_READ_EXAMPLE_CODE)
    tensors = _format_tensor("x", example["input"]) + _format_tensor("expected", example["output"])
    return _CHECK_TEMPLATE.format(statements=tensors)
