"""The Field view: the theoretical and effective receptive field of one element."""
