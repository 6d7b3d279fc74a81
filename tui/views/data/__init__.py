"""The Data view: a model's predictions on every sample of a data set."""
