"""The Network view, which shows every layer's output for one input."""
