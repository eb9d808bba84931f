"""The one exception that users are meant to see."""


class InputError(ValueError):
    """A file or value cannot be used. The message names it and says what to do."""


OUT_OF_MEMORY = "The machine ran out of memory. Use a smaller --size or fewer --views."
