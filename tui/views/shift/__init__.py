"""The Shift view: equivariance and invariance under transforms of the input."""
