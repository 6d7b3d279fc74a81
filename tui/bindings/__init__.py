"""Key bindings, and the commands that they invoke."""
