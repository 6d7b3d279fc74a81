"""Generates PyTorch source code from a scene, for the screen and for `export model.py`."""
