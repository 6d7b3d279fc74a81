"""Random scenes that mix every layer and option of the notation."""

from contextlib import suppress
from math import prod

import numpy as np
from hypothesis import strategies as st

from convscope.engine import ConvscopeError, Scene, parse_network
from convscope.engine.layers import LAYER_TYPES

MERGE_OP_TYPES = ("add", "mul", "concat")
OP_TYPES = [kind for kind in LAYER_TYPES if kind not in MERGE_OP_TYPES]
OP_TYPES += ["conv"] * 7 + ["convt", "maxpool", "avgpool"] * 2 + ["local", "dense", "batchnorm"]


def sample_layer_notation(rng, shape, op_type):
    def choose(*choices):
        return choices[rng.integers(len(choices))]

    def sample_size(low, high):
        return choose(str(low), f"{rng.integers(low, high + 1)}x{rng.integers(low, high + 1)}")

    def sample_flag():
        return choose("yes", "no")

    k = f"{rng.integers(1, 5)}x{rng.integers(1, 4)}"
    pad = choose("0", "same", sample_size(0, 2), ",".join(map(str, rng.integers(0, 3, 4))))
    groups = choose(*(g for g in (1, 2, 3, 4) if shape[0] % g == 0))
    stride_and_pad = f"stride={sample_size(1, 3)} pad={pad}"
    filters = f"{groups * rng.integers(1, 3)} k={k} {stride_and_pad} bias={sample_flag()}"
    conv_options = f"{filters} dilation={sample_size(1, 3)} groups={groups}"
    fill = choose("zeros", "reflect", "replicate", "circular")
    interpolation = choose(
        "", "mode=nearest-exact", f"mode={choose('bilinear', 'bicubic')} corners={sample_flag()}"
    )
    # A larger eps keeps the normalization of two almost equal values well conditioned.
    normalization = f"eps=0.01 train={choose('all', 'all', 'weight', 'none')}"
    return {
        "conv": f"conv {conv_options} flip={sample_flag()} fill={fill}",
        "convt": f"convt {conv_options} outpad={sample_size(0, 2)}",
        "local": f"local {filters}",
        "maxpool": f"maxpool {k} {stride_and_pad} dilation={sample_size(1, 2)} "
        f"ceil={sample_flag()}",
        "avgpool": f"avgpool {k} {stride_and_pad} ceil={sample_flag()} countpad={sample_flag()}",
        "geopool": f"sigmoid | geopool {k} stride={sample_size(1, 3)}",
        "dense": f"dense {rng.integers(1, 5)} bias={sample_flag()}",
        "reshape": choose(f"reshape 1x{shape[0]}x{prod(shape[1:])}", f"reshape {prod(shape)}x1x1"),
        "leakyrelu": "leakyrelu 0.2",
        "dropout": "dropout 0.3",
        "dropout2d": "dropout2d 0.3",
        "clip": choose("clip min=-0.3", "clip max=0.4", "clip min=-0.7 max=0.2"),
        "select": "select " + ",".join(map(str, rng.integers(0, shape[0], rng.integers(1, 5)))),
        "scale": choose("scale", "scale train=none", "scale train=weight", "scale train=bias"),
        "batchnorm": choose(
            "batchnorm", "batchnorm eps=0.01 momentum=0.3", "batchnorm momentum=none"
        ),
        "upsample": f"upsample {choose(sample_size(1, 3), '0.5', '2.5x2')} {interpolation}",
        "resize": f"resize {sample_size(3, 9)} {interpolation}",
        "crop": f"crop {','.join(map(str, rng.integers(0, 3, 4)))} stride={sample_size(1, 3)}",
        "layernorm": f"layernorm {normalization}",
        "groupnorm": f"groupnorm {groups} {normalization}",
        "instancenorm": "pad 1 | " * (prod(shape[1:]) == 1) + f"instancenorm {normalization}",
        "prelu": f"prelu channelwise={sample_flag()}",
        "pixelshuffle": choose("select 0*18 | scale | pixelshuffle 3", "pixelshuffle 2"),
        "pixelunshuffle": choose("resize 3x6 | pixelunshuffle 3", "pixelunshuffle 2"),
        "gelu": choose("gelu", "gelu approximate=tanh"),
        "elu": choose("elu", "elu alpha=0.5"),
        "pow": choose("pow 2", "tanh | pow 3", "sigmoid | pow 0.5", "tanh | exp | pow -1"),
        "exp": "tanh | exp",
        "log": "tanh | softplus | log",
        "adaptivepool": f"adaptivepool {sample_size(1, 5)}",
        "pad": f"pad {','.join(map(str, rng.integers(0, 3, 4)))} fill={fill}",
    }.get(op_type, op_type)


def build_random_scene(seed, depth=3, op_types=OP_TYPES):
    rng = np.random.default_rng(seed)
    image = rng.normal(size=(rng.integers(1, 5), *rng.integers(1, 9, 2)))
    layers = ()
    shape = image.shape
    for op_type in rng.choice(op_types, rng.integers(1, depth + 1)):
        while True:
            try:
                extended_layers = layers + parse_network(sample_layer_notation(rng, shape, op_type))
                scene = Scene.build(extended_layers, image)
            except ConvscopeError:
                continue
            layers = extended_layers
            shape = scene.network.shapes[-1]
            break
    return randomize_weights(scene, rng)


def randomize_weights(scene, rng):
    for layer_index, (layer, shape) in enumerate(scene.network, 1):
        arrays = {name: rng.normal(size=s) / 2 for name, s in layer.get_array_shapes(shape).items()}
        if "var" in arrays:
            arrays["var"] = abs(arrays["var"]) + 0.1
        if "num_batches_tracked" in arrays:
            arrays["num_batches_tracked"] = rng.integers(0, 4, 1)
        scene = scene.with_params(layer_index, **arrays)
    return scene


def build_random_graph(seed, op_types=OP_TYPES, shape=None, final_layers=""):
    """Return a scene whose layers read any earlier output. Unconsumed outputs are merged last."""
    rng = np.random.default_rng(seed)
    image = rng.normal(size=shape or (rng.integers(1, 4), *rng.integers(3, 8, 2)))
    parts = []
    shapes = {"input": image.shape}
    unconsumed = ["input"]

    def add(text, first, *others):
        inputs = [shapes[name] for name in (first, *others)]
        layers = parse_network(" ".join([text, *others]))
        for layer in layers:
            inputs = [layer.infer_output_shape(inputs)]
        if prod(inputs[0]) > 1500:
            raise ConvscopeError("the output has more than 1500 elements")
        name = f"n{len(shapes)}"
        source = "" if first == list(shapes)[-1] else f"from {first}"
        parts.append(" ".join([source, text, *others, "as", name]))
        shapes[name] = inputs[0]
        unconsumed[:] = [
            *(candidate for candidate in unconsumed if candidate not in (first, *others)),
            name,
        ]
        return name

    conv_names = {}  # the latest layer with each notation, for ties
    layer_count = rng.integers(3, 10)
    while len(parts) < layer_count:
        names = list(shapes)
        first = str(rng.choice(names)) if rng.random() < 0.25 else names[-1]
        shape = shapes[first]
        random_value = rng.random()
        with suppress(ConvscopeError):
            if random_value < 0.55 and parts:
                add(
                    str(rng.choice(MERGE_OP_TYPES)),
                    first,
                    *map(str, rng.choice(names, rng.integers(1, 3))),
                )
            elif random_value < 0.75:
                conv = f"conv {shape[0]} k={rng.integers(1, 4)} pad=same"
                owner = conv_names.get(conv)
                tie = rng.choice(["", f"tie={owner}", f"tie={owner}:weight"]) if owner else ""
                conv_names[conv] = add(f"{conv} {tie}", first)
            else:
                add(sample_layer_notation(rng, shape, str(rng.choice(op_types))), first)
    if len(unconsumed) > 1:
        add("concat", *[add("gap", name) for name in list(unconsumed)])
    return randomize_weights(Scene.build(" | ".join([*parts, final_layers]), image), rng)


def scene_strategy(depth=3, op_types=OP_TYPES):
    return st.integers(0, 2**31).map(lambda seed: build_random_scene(seed, depth, op_types))


def graph_strategy(op_types=OP_TYPES):
    return st.integers(0, 2**31).map(lambda seed: build_random_graph(seed, op_types))
