"""`check`: tests hypotheses about why a model is inaccurate, and reports its other problems."""
