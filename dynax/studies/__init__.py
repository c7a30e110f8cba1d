"""Published experiments, and the demonstration."""
