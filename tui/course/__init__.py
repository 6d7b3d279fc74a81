"""The course UI: lessons and practice problems, in a panel below the live view."""
