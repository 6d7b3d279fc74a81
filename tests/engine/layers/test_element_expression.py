"""The displayed expressions and addresses evaluate, in PyTorch, to the displayed values."""

import numpy as np
import pytest

from convscope import presets
from convscope.engine.core.addresses import format_address, parse_address
from convscope.engine.core.arrays import as_3d, as_chw
from convscope.engine.graph.element_addresses import format_parameter_address
from convscope.engine.interop.element_expression import format_element_assignment
from convscope.engine.interop.pytorch_code.identifiers import get_identifiers
from convscope.engine.layers import LAYER_TYPES, WeightedLayer
from tests.support.networks import MERGE_OP_TYPES, build_random_graph, build_random_scene
from tests.support.sampling import get_sample_count


def build_namespace(scene):
    """Return each layer's output as a tensor whose attributes are the layer's parameters."""
    torch = pytest.importorskip("torch")
    names = get_identifiers(scene.network)
    namespace = {
        name: torch.tensor(values) for name, values in zip(names, scene.values, strict=True)
    }
    for name, params in zip(names[1:], scene.all_params, strict=True):
        for array_name, array in params.items():
            attribute = f"running_{array_name}" if array_name in ("mean", "var") else array_name
            setattr(namespace[name], attribute, torch.tensor(array))
    return namespace | {"F": torch.nn.functional}


def test_expressions_and_weight_addresses_evaluate_to_the_engine_values():
    rng = np.random.default_rng(0)
    scenes = [
        *map(build_random_scene, range(get_sample_count(250))),
        *map(build_random_graph, range(30)),
    ]
    single_op_types = sorted(LAYER_TYPES.keys() - set(MERGE_OP_TYPES))
    scenes += [build_random_scene(0, 1, [op_type]) for op_type in single_op_types]
    for scene in scenes:
        namespace = build_namespace(scene)
        for layer_index, (layer, input_shape) in enumerate(scene.network, 1):
            shape = as_3d(scene.network.shapes[layer_index])
            corners = [(0, 0, 0), tuple(size - 1 for size in shape)]
            for index in [*corners, *map(tuple, rng.integers(0, shape, (2, 3)).tolist())]:
                terms = scene.terms(layer_index, index)
                assignment = format_element_assignment(scene.network, layer_index, index, terms)
                expected = as_chw(scene.values[layer_index])[index]
                for code in assignment.split(" = "):
                    actual = float(eval(code, namespace))
                    assert actual == pytest.approx(expected, rel=1e-9, abs=1e-12), assignment
            if isinstance(layer, WeightedLayer):
                kernel = layer.get_kernel(scene.params(layer_index)["weight"], index, input_shape)
                offset = tuple(rng.integers(0, kernel.shape).tolist())
                address = format_parameter_address(
                    scene.network, layer_index, "weight", index, offset
                )
                assert float(eval(address, namespace)) == kernel[offset], address
    assert {layer.keyword for scene in scenes for layer in scene.layers} == set(LAYER_TYPES)


def test_lecture_expression():
    scene = presets.load_preset_scene("lecture")
    assert (
        format_element_assignment(scene.network, 1, (0, 0, 1), scene.terms(1, (0, 0, 1)))
        == "conv1[0, 0, 1] = (x[0, 0:3, 1:4] * conv1.weight[0, 0]).sum()"
    )


@pytest.mark.parametrize("text", ["x[0, 1, 2]", "conv1.weight[0, :, 1:4, -1]", "a[0:5:2]"])
def test_address_round_trip(text):
    assert format_address(*parse_address(text)) == text
