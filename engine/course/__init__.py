"""The course: lesson files, scene queries, practice problems and stored progress."""
