"""L for a network that ends in softmax, and has neither a target nor an upstream gradient.

The sum of a softmax is constant, so its gradients would be only rounding error. These objectives
use the predicted class instead. They read it on first use, so creating one runs no forward pass.
"""

from functools import cached_property

import numpy as np

from convscope.engine.core.arrays import Array
from convscope.engine.graph.network import Network
from convscope.engine.graph.objective import Loss, Objective, OutputLookup, OutputSum
from convscope.engine.graph.task_type import (
    TaskType,
    count_outputs,
    find_last_operation,
    get_last_operation,
)


class PredictedClassLoss(Loss):
    """L = cross_entropy(logits, target=logits.argmax())."""

    _outputs: OutputLookup

    def __init__(self, network: Network, outputs: OutputLookup) -> None:
        vars(self).update(network=network, task=TaskType.CLASSIFICATION, _outputs=outputs)

    @cached_property
    def target(self) -> int:
        return int(self._outputs[self.logits_index].argmax())


class PredictedProbabilitySum(OutputSum):
    """L = probabilities.amax(0).sum(), for a softmax over the channels of each pixel."""

    _outputs: OutputLookup

    def __init__(self, network: Network, outputs: OutputLookup) -> None:
        vars(self).update(network=network, _outputs=outputs)

    @property
    def softmax_index(self) -> int:
        return find_last_operation(self.network)

    @cached_property
    def upstream(self) -> Array:
        """1 for each pixel's predicted class and 0 for the others, in the output's shape."""
        probabilities = self._outputs[self.softmax_index]
        one_hot = np.equal.outer(np.arange(len(probabilities)), probabilities.argmax(axis=0))
        return np.asarray(one_hot, float).reshape(self.network.shapes[-1])


def replace_constant_objective(objective: Objective, outputs: OutputLookup) -> Objective:
    """Return `objective`, unless it is the default sum of the outputs of a softmax."""
    network = objective.network
    is_default_sum = isinstance(objective, OutputSum) and objective.is_default
    if not is_default_sum or get_last_operation(network) != "softmax":
        return objective
    if count_outputs(network) == network.shapes[find_last_operation(network)][0]:
        return PredictedClassLoss(network, outputs)
    return PredictedProbabilitySum(network, outputs)
