"""The failures that snimpi explains in one message, without a traceback."""


class InputError(Exception):
    """Bad input or usage. The message names the file, the place and the cure."""

    status = 2


class NotInSourceError(InputError):
    """A graph's source has no use for a reading `setting`, or lacks a `column` that one names."""

    def __init__(self, text: str, setting: str = "", column: str = "") -> None:
        super().__init__(text)
        self.setting, self.column = setting, column


class RunError(Exception):
    """A run that cannot go on, for a reason that the message gives in full."""

    status = 1


class StoppedError(RunError):
    """A signal ended the run, which has saved a checkpoint to resume from."""

    status = 75  # EX_TEMPFAIL: try again later


def message(error: InputError | RunError) -> str:
    label = "stopped: " if isinstance(error, StoppedError) else "error: "
    return label + str(error).replace("\n", "\n" + " " * len(label))
