"""Compare two models, A and B, layer by layer.

`alignment.py` pairs their tensors, and `blocks.py` cuts both graphs at those pairs. `causes.py`
decides from weights and settings which blocks differ, so an error that a block only inherits is
never blamed on it. `measurement.py` then runs both models, and `api.py` has `diff`.
"""
