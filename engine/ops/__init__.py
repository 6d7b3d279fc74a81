"""Convolution and pooling operations. `reference.py` defines them; the rest is optimized."""
