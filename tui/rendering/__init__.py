"""Rendering onto a character canvas, independent of Textual."""
