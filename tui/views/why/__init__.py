"""The Why view: attribution maps, activation maximization and adversarial examples."""
