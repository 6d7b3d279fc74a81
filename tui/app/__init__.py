"""The application: the Textual host, the input controller and the chrome around a view."""
