"""The one kind of error that is shown to people as a single line, without a traceback."""


class EbbtideError(Exception):
    """Something a user can act on. The message names the cause and holds no secret."""
