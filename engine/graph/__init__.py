"""The computation graph: networks, notation, weights, forward and backward passes, and losses."""
