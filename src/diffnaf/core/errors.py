"""The exceptions that users are meant to see."""


class InputError(ValueError):
    """A file or value cannot be used. The message names it and says what to do."""


class GeometryError(InputError):
    """A scan's geometry cannot explain its views."""


def described(error: Exception) -> str:
    """In one line. NumPy's own `MemoryError` is a subclass, and says nothing of what to do."""
    if isinstance(error, MemoryError) and not (type(error) is MemoryError and error.args):
        return "The machine ran out of memory. Use a smaller `size` or fewer `views`."
    return str(error) or type(error).__name__
