class InputError(ValueError):
    """An argument or a file cannot be used. The message names the cause and the remedy."""


class SimulationError(RuntimeError):
    """A run stopped being finite."""
