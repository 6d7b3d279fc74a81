"""Shared utilities: arrays, errors, size limits, number formatting and internationalization."""
