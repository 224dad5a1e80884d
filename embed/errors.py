"""Errors that are the user's to fix. Their text names the cause, and is shown as it is."""


class LookalikeError(Exception):
    """Something that the caller can put right."""


class NotFoundError(LookalikeError):
    """No image or cluster has the given id."""


class NotReadyError(LookalikeError):
    """A model or collection is missing, and a command has to make it first."""


class UnreachableError(LookalikeError):
    """A collection's server does not answer, or has failed."""


class SetupError(LookalikeError):
    """The machine or what is stored on it is at fault, and not what was asked."""


class StorageError(SetupError):
    """A collection's database cannot be read or written."""


class DiskFullError(StorageError):
    """Nothing was changed."""


class CorruptError(StorageError):
    """Only a backup can put it right."""


class MissingExtraError(LookalikeError):
    def __init__(self, extra: str) -> None:
        super().__init__(f"this needs Lookalike's {extra} extra: `pip install '.[{extra}]'`")


class BrokenImageError(LookalikeError):
    """A file that should be an image cannot be decoded."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)

    def __str__(self) -> str:
        return "cannot read {}: {}".format(*self.args)


def first_line(error: BaseException) -> str:
    """The gist of a library's exception, fit for a one-line message."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
