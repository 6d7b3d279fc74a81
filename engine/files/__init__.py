"""File readers and writers. A reader returns a value or raises ConvscopeError, and runs no code."""
