"""A practice problem: its question, worked solution and diagnosis of wrong answers."""

from dataclasses import dataclass

from convscope.engine.analysis.receptive_field import compute_receptive_field_geometries
from convscope.engine.core.addresses import format_address
from convscope.engine.core.arrays import Array, ElementIndex, format_shape
from convscope.engine.core.i18n import N_, _
from convscope.engine.core.number_format import format_equals, format_sum
from convscope.engine.course.common_errors import CommonError, format_diagnosis, match_common_errors
from convscope.engine.course.gradient_queries import compute_query_terms
from convscope.engine.course.query_language import Query, QueryValue
from convscope.engine.scene import Scene

TOPICS = {
    "cell": N_("Convolution output"),
    "size": N_("Output size"),
    "parameters": N_("Parameter count"),
    "pooling": N_("Pooling"),
    "field": N_("Receptive field"),
    "residual": N_("Residual block shape"),
    "separable": N_("Separable convolution"),
    "batchnorm": N_("Batch norm"),
    "transposed": N_("Transposed convolution"),
    "weight-gradient": N_("Weight gradient"),
    "pooling-gradient": N_("Gradient through pooling"),
}
# Stored scores regenerate their problems from a seed, so these two sequences must never change.
BASIC_TOPICS = tuple(TOPICS)[:5]  # cycled through if no topic is given
FORWARD_TOPICS = tuple(TOPICS)[:9]  # cycled through for ALL_TOPICS
_BATCH_NORM_ARRAYS = {"mean": "mean", "var": "var", "weight": "gamma", "bias": "beta"}  # captions
ALL_TOPICS = "all"
CONVENTIONS = N_(
    "Shapes are channels x height x width, and indices start at 0. conv 4 k=3 is four 3x3 "
    "filters, and maxpool 2 a 2x2 window. Unless it says otherwise, a convolution has stride 1, "
    "no padding and a bias, and pooling's stride is its window size."
)
TOPIC_HINTS = {
    "cell": N_(
        "Multiply the window by the kernel element-wise, sum the products of all channels, "
        "and add the bias."
    ),
    "size": N_("floor((input + 2*pad - span) / stride) + 1, where span = dilation*(k - 1) + 1"),
    "parameters": N_("Each filter has k*k weights for each input channel, and one bias."),
    "pooling": N_("Find the window first. The stride equals the window size, unless it is given."),
    "field": N_(
        "Start from 1. Each layer adds (span - 1) * jump, and then multiplies the jump by its "
        "stride."
    ),
    "residual": N_(
        "Find each branch's shape. add keeps their common shape, and concat adds their "
        "channel counts."
    ),
    "separable": N_(
        "With as many groups as channels, each filter has k*k weights. A 1x1 filter has one "
        "weight for each channel."
    ),
    "batchnorm": N_("(x - mean) / sqrt(var) * gamma + beta. You can leave out eps, which is tiny."),
    "transposed": N_("(input - 1)*stride - 2*pad + k + outpad"),
    "weight-gradient": N_(
        "For each output, multiply dL/dy by the input under this weight. Then sum."
    ),
    "pooling-gradient": N_(
        "Max pooling gives dL/dy to the argmax; a mean divides it. Overlaps add."
    ),
}


@dataclass(frozen=True, eq=False)
class Problem:
    topic: str
    scene: Scene
    element: ElementIndex  # of the last layer
    answer_query: Query
    answer: QueryValue
    common_errors: tuple[CommonError, ...]
    # the set's seed and topic, and the index in the set
    origin: tuple[int, str | None, int]

    @property
    def is_backward(self) -> bool:
        return self.topic not in FORWARD_TOPICS

    @property
    def gradient_address(self) -> str:
        """For a problem on the backward pass, the gradient's element, such as dL/dx[0, 1, 2]."""
        layer_index, *indices = self.answer_query.arguments
        return format_address("dL/dW" if layer_index else "dL/dx", [index - 1 for index in indices])

    @property
    def statement(self) -> str:
        text = _("The input is {shape}, and the network is `{network}`.")
        return text.format(
            shape=format_shape(self.scene.input.shape), network=self.scene.network.display_text
        )

    @property
    def question(self) -> str:
        if self.is_backward:
            text = _("What is {address}, in row {row} and column {column} from 0?")
            row, column = self.answer_query.arguments[-2:]
            return text.format(address=self.gradient_address, row=row - 1, column=column - 1)
        if self.shows_grids:
            text = _("What is the output {address}, in row {row} and column {column} from 0?")
            address = format_address(self.scene.network.layer_names[-1], self.element)
            return text.format(address=address, row=self.element[1], column=self.element[2])
        if self.topic == "transposed":
            return _("What is the output's width? Any outpad (output padding) adds to one side.")
        if self.topic == "size":
            return _("What is the output's width?")
        if self.topic in ("parameters", "separable"):
            return _("How many parameters does the network have?")
        if self.topic == "residual":
            return _("What is the output's shape? Write it like 2x4x4.")
        return _("How many pixels wide is the receptive field of one output?")

    @property
    def view(self) -> str:
        """The name of the view that shows the problem best."""
        views = {"field": "field", "residual": "network", "separable": "network"}
        return views.get(self.topic, "layer")

    @property
    def view_state(self) -> dict[str, bool | str]:
        """The settings with which `view` shows the answer."""
        if self.is_backward:
            return {"gradient": self.gradient_address}
        return {"table": True} if self.topic == "separable" else {}

    @property
    def shows_grids(self) -> bool:
        return self.is_backward or self.topic in ("cell", "pooling", "batchnorm")

    @property
    def grids(self) -> list[tuple[str, Array]]:
        """The (caption, (H, W) array) pairs that are needed to solve the problem."""
        params = self.scene.params(1) if self.shows_grids else {}
        stacks = [(_("Input"), self.scene.input)] if self.shows_grids else []
        if self.topic == "batchnorm":
            stacks += [
                (caption, params[name][:, None, None])
                for name, caption in _BATCH_NORM_ARRAYS.items()
            ]
        elif params:
            stacks.append((_("Kernel"), params["weight"][0]))
            if "bias" in params:
                stacks.append((_("Bias"), params["bias"][:, None, None]))
        if self.is_backward:
            stacks.append((_("Upstream gradient dL/dy"), self.scene.get_gradient(1)))
        return [
            (format_address(name, (index,)) if len(stack) > 1 else name, grid)
            for name, stack in stacks
            for index, grid in enumerate(stack)
        ]

    @property
    def worked_solution(self) -> str:
        network = self.scene.network
        if self.is_backward:
            return self._format_chain_rule()
        if self.topic == "field":
            return "; ".join(
                geometry.formula for geometry in compute_receptive_field_geometries(network)[1:]
            )
        if self.topic == "residual":
            steps = zip(network.layers, network.shapes[1:], strict=True)
            return "; ".join(
                f"{layer.display_keyword}: {format_shape(shape)}" for layer, shape in steps
            )
        if self.topic in ("size", "transposed"):
            return network.layers[0].format_size_formula(network.input_shape)
        if self.topic in ("parameters", "separable"):
            weighted_layers = [
                (layer, shape) for layer, shape in network if layer.count_parameters(shape)
            ]
            formulas = [layer.format_parameter_formula(shape) for layer, shape in weighted_layers]
            total = " + ".join(
                f"{layer.count_parameters(shape):,}" for layer, shape in weighted_layers
            )
            if len(weighted_layers) > 1:
                formulas.append(f"{total} = {network.parameter_count:,}")
            return "; ".join(formulas)
        terms = self.scene.terms(1, self.element)
        if terms.products is None or self.topic == "batchnorm":
            return terms.working
        bias = "" if terms.bias is None else f" + {terms.bias:g} ({_('bias')})".replace("+ -", "- ")
        return f"{format_sum(terms.products.ravel().tolist())}{bias} {format_equals(terms.result)}"

    def _format_chain_rule(self) -> str:
        (path,) = compute_query_terms(self.answer_query, self.scene).paths
        products = " + ".join(
            f"{local:g}*({upstream:g})" if upstream < 0 else f"{local:g}*{upstream:g}"
            for local, upstream in zip(path.local.flat, path.upstream.flat, strict=True)
        )
        return _("Local gradient times upstream gradient: {equation}").format(
            equation=f"{products} {format_equals(path.products.sum())}"
        )

    def diagnose_answer(self, submitted: QueryValue) -> str:
        return format_diagnosis(match_common_errors(self.common_errors, submitted))
