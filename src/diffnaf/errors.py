"""The one exception that users are meant to see."""


class InputError(ValueError):
    """A file or value cannot be used. The message names it and says what to do."""
