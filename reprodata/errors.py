"""One exception tree, and the warning for when the guarantee cannot hold."""


class ReprodataError(Exception):
    """The base of every error that reprodata raises."""


class UsageError(ReprodataError, ValueError, TypeError):
    """An argument or input that cannot be honoured. The message names the fix."""


class ReproducibilityWarning(UserWarning):
    """Something happened that the guarantee does not cover."""
