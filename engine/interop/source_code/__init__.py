"""The importer of a pasted PyTorch or Keras `Sequential`. The code is parsed and never run.

`parser.py` reduces the code to a list of layer calls. `torch_layers.py` and `keras_layers.py` pass
each call to the model builder, and `importer.py` returns the builder's layers. Every statement,
layer and argument is either consumed or refused.
"""
