"""The exceptions whose messages are shown to users."""


class TidegateError(Exception):
    """An error that is displayed as its message, without a traceback."""


class InputError(TidegateError, ValueError):
    """Invalid usage or definitions. The message names the cause and, if there is one, the likely fix."""
