"""The Train view: train the scene's network on a dataset and inspect the result."""
