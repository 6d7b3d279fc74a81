"""The Layer view, which shows how one output element is computed."""
