"""The Wiring view: a layer as fully connected, locally connected or weight-sharing neurons."""
