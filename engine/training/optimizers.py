"""SGD, SGD with momentum and Adam, as in `torch.optim`, on one flat parameter vector."""

import numpy as np

from convscope.engine.core.arrays import Array, Floats

# PyTorch's defaults for Adam.
_BETA_1 = 0.9
_BETA_2 = 0.999
_EPSILON = 1e-8


class Optimizer:
    def __init__(self, name: str, weights: Array) -> None:
        self._update_rule = {
            "sgd": self._compute_sgd_update,
            "momentum": self._compute_momentum_update,
            "adam": self._compute_adam_update,
        }[name]
        self.state = np.zeros((2, len(weights)), weights.dtype)
        self._velocity, self._squared_gradient_sum = self.state

    def compute_update(self, gradient: Array, learning_rate: float, step_number: int) -> Array:
        """Return the vector to subtract from the weights. `step_number` starts at 1."""
        if step_number % 200 == 0:  # flush to zero, because subnormal floats are slow
            self.state[abs(self.state) < 1e-28] = 0
        return self._update_rule(gradient, learning_rate, step_number)

    def _compute_sgd_update(
        self, gradient: Floats, learning_rate: float, step_number: int
    ) -> Array:
        return learning_rate * gradient

    def _compute_momentum_update(
        self, gradient: Floats, learning_rate: float, step_number: int
    ) -> Array:
        """velocity = 0.9 * velocity + gradient; update = learning_rate * velocity."""
        self._velocity *= _BETA_1
        self._velocity += gradient
        update: Floats = learning_rate * self._velocity
        return update

    def _compute_adam_update(
        self, gradient: Floats, learning_rate: float, step_number: int
    ) -> Array:
        """update = learning_rate * m / (sqrt(v) + epsilon).

        m and v are the bias-corrected exponential moving averages of the gradient and of its
        square. Each is stored as a decayed sum, and divided by (1 - beta^t) / (1 - beta).
        """
        self._velocity *= _BETA_1
        self._velocity += gradient
        self._squared_gradient_sum *= _BETA_2
        self._squared_gradient_sum += gradient * gradient
        m_correction = (1 - _BETA_1**step_number) / (1 - _BETA_1)
        sqrt_v_correction = ((1 - _BETA_2**step_number) / (1 - _BETA_2)) ** 0.5
        # The bias corrections are factored out as scalars, to save two vector divisions.
        update: Floats = self._velocity / (
            np.sqrt(self._squared_gradient_sum) + _EPSILON * sqrt_v_correction
        )
        update *= learning_rate * sqrt_v_correction / m_correction
        return update
