"""The one error that users are meant to see."""


class InputError(ValueError):
    """A mistake in what the user gave. The message names the cause and the mend.

    The command line prints it without a traceback and exits with status 2.
    """


def first_line(error: Exception) -> str:
    """Of another library's error, for quoting in ours."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
