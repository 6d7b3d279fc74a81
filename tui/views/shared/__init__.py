"""Code shared by the views: the cursor, editing, and the arithmetic of one element."""
