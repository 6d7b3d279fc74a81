"""Training and evaluation on batches, with the same layer implementations as a scene."""
