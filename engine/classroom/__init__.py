"""Classroom file formats: slide decks, shared lectures, submissions and gradebooks."""
