"""Application state: the scene, undo history, status messages, autosaves and preferences."""
