"""Small ONNX graphs for importer tests: built by hand or at random, and run by onnxruntime."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

DYNAMIC_SHAPE = ("n", 2, "h", "w")


class GraphBuilder:
    """Each `add` appends a node. Its array arguments become initializers."""

    def __init__(self, shape=DYNAMIC_SHAPE, opset=19, input_type=TensorProto.FLOAT):
        self.opset = opset
        self.input_info = helper.make_tensor_value_info("x", input_type, shape)
        self.nodes = []
        self.initializers = []

    def add_initializer(self, value):
        name = f"c{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def add(self, op_type, *inputs, output_count=1, **attributes):
        """Return the output's name, or a list of names. Attributes that are None are omitted."""
        names = [name if isinstance(name, str) else self.add_initializer(name) for name in inputs]
        outputs = [f"t{len(self.nodes)}_{index}" for index in range(output_count)]
        node = helper.make_node(op_type, names, outputs)
        for name, value in attributes.items():
            if value is not None:
                attribute_type = onnx.AttributeProto.INTS if value == [] else None
                node.attribute.append(helper.make_attribute(name, value, attr_type=attribute_type))
        self.nodes.append(node)
        return outputs[0] if output_count == 1 else outputs

    def add_with_arguments(self, op_type, x, input_opset, arguments, **attributes):
        """Pass integer `arguments` as inputs from `input_opset` on, and before it as attributes."""
        if self.opset < input_opset:
            return self.add(op_type, x, **arguments, **attributes)
        return self.add(op_type, x, *map(np.int64, arguments.values()), **attributes)

    def save(self, output=None, path="m.onnx"):
        output_info = onnx.ValueInfoProto(name=output or self.nodes[-1].output[0])
        graph = helper.make_graph(
            self.nodes, "test", [self.input_info], [output_info], self.initializers
        )
        opsets = [helper.make_opsetid("", self.opset)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
        return path


def create_session(model):
    """Return an onnxruntime session for a path or bytes. Skip the test if it is not installed."""
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options)


def run_onnxruntime(model, tensor):
    """Return the model's output for one sample, without the batch axis."""
    session = create_session(model)
    return session.run(None, {session.get_inputs()[0].name: tensor[None]})[0][0]


class RandomGraph(GraphBuilder):
    """A chain of random operators on an NCHW input of dynamic height and width.

    Some attribute values are unsupported by convscope, and a few are invalid at some input sizes.
    """

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.channel_count = self.choose(1, 2, 3, 4)
        super().__init__(
            ("n", self.channel_count, "h", "w"), self.choose(9, 10, 11, 13, 18, 19, 22)
        )
        x = "x"
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        for _ in range(self.choose(1, 2, 3)):
            x = self.choose(*steps)(x)
        heads = self.add_global_pool, self.add_reduction, self.add_classifier, self.add_flatten
        if self.choose(False, True):
            x = self.choose(*heads)(x)
        self.output = x

    def choose(self, *options):
        return options[self.rng.integers(len(options))]

    def draw_integers(self, low, high, count=2):
        return self.rng.integers(low, high + 1, count).tolist()

    def draw_floats(self, *shape):
        return self.rng.normal(size=shape).astype(np.float32)

    def choose_from_opset(self, opset, *options):
        """Return one of `options`, or None if the attribute does not exist at this opset."""
        return self.choose(*options) if self.opset >= opset else None

    def draw_padding(self, max_pad):
        mode = self.choose(None, None, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
        pads = self.draw_integers(0, max_pad, 4) if mode in (None, "NOTSET") else None
        return {"auto_pad": mode, "pads": pads}

    def draw_dilations(self, padding):
        """onnxruntime rejects or ignores dilations together with SAME padding."""
        return None if "SAME" in str(padding["auto_pad"]) else self.draw_integers(1, 2)

    def step_conv(self, x):
        groups = self.choose(1, self.channel_count)
        shape = groups * self.choose(1, 2), self.channel_count // groups, *self.draw_integers(1, 4)
        self.channel_count = shape[0]
        bias = self.choose([], [self.draw_floats(shape[0])])
        padding = self.draw_padding(2)
        attributes = {"strides": self.draw_integers(1, 3), "group": groups, **padding}
        dilations = self.draw_dilations(padding)
        return self.add(
            "Conv", x, self.draw_floats(*shape), *bias, dilations=dilations, **attributes
        )

    def step_conv_transpose(self, x):
        weight = self.draw_floats(self.channel_count, self.choose(1, 2), *self.draw_integers(2, 4))
        self.channel_count = weight.shape[1]
        strides = self.draw_integers(1, 3)
        attributes = {
            "strides": strides,
            "dilations": self.choose(None, self.draw_integers(1, 2)),
            "output_padding": self.choose(None, [stride - 1 for stride in strides]),
            **self.draw_padding(1),
        }
        return self.add("ConvTranspose", x, weight, **attributes)

    def step_pool(self, x):
        padding = self.draw_padding(1)
        attributes = {"kernel_shape": self.draw_integers(2, 3), **padding}
        attributes["strides"] = self.choose(None, self.draw_integers(1, 3))
        attributes["ceil_mode"] = self.choose_from_opset(10, None, 0, 1)
        if self.choose(False, True):
            dilations = self.choose_from_opset(10, None, self.draw_dilations(padding))
            return self.add("MaxPool", x, dilations=dilations, **attributes)
        return self.add("AveragePool", x, count_include_pad=self.choose(None, 0, 1), **attributes)

    def step_pad(self, x):
        top, left, bottom, right = self.draw_integers(self.choose(0, 0, 0, -1), 2, 4)
        pads = [0, 0, top, left, 0, 0, bottom, right]
        mode = self.choose(None, "constant", "reflect", "edge", self.choose_from_opset(19, "wrap"))
        value = self.choose(0.0, 0.0, 0.0, 1.5)
        if self.opset < 11:
            return self.add("Pad", x, pads=pads, mode=mode, value=value)
        if self.choose_from_opset(18, False, True):
            pads = np.int64([left, top, right, bottom])
            return self.add("Pad", x, pads, np.float32(value), np.int64([-1, 2]), mode=mode)
        return self.add("Pad", x, np.int64(pads), np.float32(value), mode=mode)

    def step_computed_pad(self, x):
        """Pad to a multiple of a stride, from the input's shape, as timm's Conv2dSame does."""
        if self.opset < 11:
            return self.step_pad(x)
        size = self.add("Gather", self.add("Shape", x), np.int64([2, 3]))
        remainder = self.add("Mod", self.add("Neg", size), np.int64(self.choose(2, 3, 4)))
        return self.add("Pad", x, self.add("Concat", np.zeros(6, np.int64), remainder, axis=0))

    def step_resize(self, x):
        factors = [self.choose(1, 2, 2, 3, 1.5, 1.3, 0.5) for _ in range(2)]
        scales = np.float32([1, 1, *factors])
        mode = self.choose(None, "nearest", "linear", self.choose_from_opset(11, "cubic"))
        if self.opset < 11:
            return self.add("Resize" if self.opset == 10 else "Upsample", x, scales, mode=mode)
        transforms = None, "half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"
        roundings = None, None, "floor", "ceil", "round_prefer_ceil"
        attributes = {
            "mode": mode,
            "coordinate_transformation_mode": self.choose(
                *transforms, self.choose_from_opset(19, "half_pixel_symmetric")
            ),
            "nearest_mode": self.choose(*roundings),
        }
        empty = np.float32([])
        if self.choose(False, True):
            return self.add("Resize", x, empty, scales, **attributes)
        sizes = self.add("Mul", self.add("Shape", x), np.int64(scales))
        if self.choose_from_opset(18, False, True):
            sizes = self.add("Gather", sizes, np.int64([3, 2]))
            policy = self.choose(None, "not_larger", "not_smaller")
            attributes |= {"axes": [3, 2], "keep_aspect_ratio_policy": policy}
        return self.add("Resize", x, empty, empty, sizes, **attributes)

    def step_activation(self, x):
        op_type, attributes = self.choose(
            (self.choose("Relu", "Tanh", "Sigmoid", "Neg", "Identity", "Dropout"), {}),
            (self.choose_from_opset(14, "HardSwish") or "Relu", {}),
            (self.choose("Abs", "Erf", "Softplus", "Selu"), {}),
            (self.choose_from_opset(18, "Mish") or "Elu", {}),
            ("Elu", {"alpha": self.choose(None, 0.3)}),
            ("LeakyRelu", {"alpha": self.choose(None, 0.3)}),
            ("HardSigmoid", {"alpha": self.choose(None, 1 / 6), "beta": self.choose(None, 0.1)}),
            (self.choose("Softmax", "LogSoftmax"), {"axis": self.choose(None, 1, 1, -3, 2)}),
        )
        return self.add(op_type, x, **attributes)

    def step_clip(self, x):
        low = self.choose(None, 0.0, -0.3)
        high = self.choose(None, 0.4, 6.0)
        if self.choose(False, True):
            bounds = self.draw_floats(self.choose(1, 2)) / 4
            return self.add(self.choose("Max", "Min"), bounds[0], x, *bounds[1:])
        if self.opset < 11:
            return self.add("Clip", x, min=low, max=high)
        return self.add("Clip", x, *("" if end is None else np.float32(end) for end in (low, high)))

    def step_constant_arithmetic(self, x):
        shape = self.choose((), (1,), (self.channel_count, 1, 1), (1, self.channel_count, 1, 1))
        operands = self.choose(1, -1, 1)
        op_type = self.choose("Add", "Sub", "Mul", "Div", "Sum", "Mean")
        return self.add(op_type, *[x, self.draw_floats(*shape)][::operands])

    def step_size_arithmetic(self, x):
        size = self.add("Gather", self.add("Shape", x), np.int64(self.choose(1, 2, -1)))
        return self.add("Div", x, self.add("Cast", size, to=TensorProto.FLOAT))

    def step_merge(self, x):
        branch = self.add("Tanh", x)
        op_type = self.choose("Add", "Sub", "Mul", "Sum", "Mean", "Concat")
        if op_type == "Concat":
            self.channel_count *= 2
            return self.add(op_type, x, branch, axis=self.choose(1, -3))
        if self.choose(False, True):
            branch = self.add_global_pool(branch)
        return self.add(op_type, branch, x, *([x] if op_type in ("Sum", "Mean") else []))

    def step_batch_norm(self, x):
        scale, bias, mean, deviation = self.draw_floats(4, self.channel_count)
        epsilon = self.choose(None, 0.1)
        return self.add("BatchNormalization", x, scale, bias, mean, deviation**2, epsilon=epsilon)

    def step_sample_norm(self, x):
        scale, bias = self.draw_floats(2, self.channel_count)
        if self.choose_from_opset(21, False, True):
            groups = self.choose(1, self.channel_count)
            return self.add("GroupNormalization", x, scale, bias, num_groups=groups, epsilon=0.1)
        if self.choose_from_opset(17, False, True):
            x = self.add("Transpose", self.add("Identity", self.add("Tanh", x)), perm=[0, 2, 3, 1])
            x = self.add("LayerNormalization", x, scale, *self.choose([], [bias]), epsilon=0.1)
            return self.add("Transpose", x, perm=[0, 3, 1, 2])
        return self.add("InstanceNormalization", x, scale, bias, epsilon=0.1)

    def step_prelu(self, x):
        return self.add(
            "PRelu", x, self.draw_floats(*self.choose((1,), (self.channel_count, 1, 1)))
        )

    def step_pixel_shuffle(self, x):
        x = self.add("SpaceToDepth", self.add("MaxPool", x, kernel_shape=[1, 1]), blocksize=2)
        mode = self.choose_from_opset(11, None, "DCR", "CRD")
        return self.add("DepthToSpace", x, blocksize=2, mode=mode)

    def step_divide_by_reduction(self, x):
        op_type = self.choose("ReduceMean", "ReduceMax", "ReduceMin", "ReduceSum", "ReduceL2")
        arguments = {"axes": self.choose([1], [2, 3], [3], [1, 2, 3])}
        reduced = self.add_with_arguments(op_type, x, 13 if "Sum" in op_type else 18, arguments)
        square = self.add("Add", self.add("Pow", reduced, np.float32(2)), np.float32(1))
        return self.add("Div", x, self.add("Sqrt", square))

    def step_slice(self, x):
        """Select channels, or slice rows with an end that only some inputs exceed."""
        if self.choose(False, False, True):
            arguments = {"starts": [0], "ends": [self.choose(12, 64, 2**62)], "axes": [2]}
            return self.add_with_arguments("Slice", x, 10, arguments)
        indices = self.draw_integers(-self.channel_count, self.channel_count - 1, self.choose(1, 3))
        self.channel_count = len(indices)
        return self.add("Gather", x, np.int64(indices), axis=1)

    def step_split(self, x):
        if self.channel_count == 1:
            return self.step_merge(x)
        arguments = {"split": [1, self.channel_count - 1]}
        first, rest = self.add_with_arguments("Split", x, 13, arguments, axis=1, output_count=2)
        return self.add("Concat", rest, self.choose(first, self.add("Relu", first)), axis=1)

    def step_channels_last(self, x):
        x = self.add("Identity", self.add("MaxPool", x, kernel_shape=[1, 1]))
        x = self.add("Transpose", x, perm=[0, 2, 3, 1])
        weight = self.draw_floats(self.channel_count, self.choose(1, 3))
        self.channel_count = weight.shape[1]
        x = self.add("Add", self.add("MatMul", x, weight), self.draw_floats(self.channel_count))
        return self.add("Transpose", x, perm=self.choose([0, 3, 1, 2], [0, 3, 1, 2], [0, 3, 2, 1]))

    def step_reshape(self, x):
        x = self.add("MaxPool", x, kernel_shape=[1, 1])
        rows = self.add("Sigmoid", self.add("Reshape", x, np.int64([0, 0, -1])))
        shape = self.add(
            "Gather", self.add("Shape", x), np.int64(self.choose([0, 1, 2, 3], [0, 1, 3, 2]))
        )
        return self.add("Reshape", rows, shape)

    def add_global_pool(self, x):
        return self.add(self.choose("GlobalAveragePool", "GlobalMaxPool"), x)

    def add_reduction(self, x):
        axes = self.choose([2, 3], [-1, -2], [3, 2], [2, 3], [1], [])
        op_type = self.choose("ReduceMean", "ReduceMax")
        attributes = {
            "keepdims": self.choose(None, 0, 1),
            "noop_with_empty_axes": self.choose_from_opset(18, None, 1),
        }
        return self.add_with_arguments(op_type, x, 18, {"axes": axes}, **attributes)

    def add_flatten(self, x):
        if self.choose(False, True):
            return self.add("Flatten", x, axis=self.choose(None, 1, 1, 2))
        batch_size = self.add("Gather", self.add("Shape", x), np.int64([0]))
        return self.add("Reshape", x, self.add("Concat", batch_size, np.int64([-1]), axis=0))

    def add_classifier(self, x):
        x = self.add_with_arguments("Squeeze", self.add_global_pool(x), 13, {"axes": [2, 3]})
        is_transposed = self.choose(0, 1)
        weight = self.draw_floats(self.channel_count, 3)
        bias = self.draw_floats(*self.choose((), (3,), (1, 3)))
        attributes = {"alpha": self.choose(None, 0.5), "beta": self.choose(None, -2.0)}
        weight = weight.T if is_transposed else weight
        x = self.add("Gemm", x, weight, bias, transB=is_transposed, **attributes)
        return self.add(self.choose("Softmax", "Identity"), x)
