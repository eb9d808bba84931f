"""The exceptions that users are meant to see."""


class InputError(ValueError):
    """A file or value cannot be used. The message names it and says what to do."""


class GeometryError(InputError):
    """A scan's geometry cannot explain its views."""


OUT_OF_MEMORY = "The machine ran out of memory. Use a smaller `size` or fewer `views`."
