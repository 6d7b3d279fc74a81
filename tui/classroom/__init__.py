"""Presenting and following lectures, and submitting and grading homework."""
