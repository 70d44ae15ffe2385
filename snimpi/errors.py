"""The failures that snimpi explains in one message, without a traceback."""


class InputError(Exception):
    """Bad input or usage. The message names the file, the place and the cure."""


class RunError(Exception):
    """A run that cannot go on, for a reason that the message gives in full."""
