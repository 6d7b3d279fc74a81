"""Analyses of a whole network: costs, connectivity, receptive fields, attribution, equivariance."""
