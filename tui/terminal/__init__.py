"""Workarounds for Textual and for terminals, each documented with its reason.

Only this package uses Textual's private API.
"""
