"""Errors that a user can fix. Each message is one line that names the cause and the fix."""

ESCAPING = "In a password, write @ / ? # % as %40 %2F %3F %23 %25"  # for a URL that is refused


class OnstreamError(Exception):
    """The base of every error that onstream raises on purpose."""


class SettingError(OnstreamError, ValueError):
    """A setting is unknown, out of range, or does not fit this machine."""


class NotInstalledError(OnstreamError, ImportError):
    """A library that the slim package leaves out is needed."""


class DataError(OnstreamError):
    """A data set is missing or cannot be read."""


class SampleError(OnstreamError, ValueError):
    """One image, label or record cannot be used."""


class TooLargeError(SampleError):
    """An upload or an image is over its limit."""


class NotFoundError(SampleError):
    """A correction names a sample or a class that was never taught."""


class ConflictError(SampleError):
    """A write contradicts an earlier one. `sample_id` names the sample that stands in its way."""

    def __init__(self, message: str, sample_id: str | None = None) -> None:
        super().__init__(message)
        self.sample_id = sample_id


class ChoiceError(OnstreamError, LookupError):
    """There is no such class or model."""


class StateError(OnstreamError):
    """Saved state is missing, damaged, in use, or does not fit the settings."""


class LibraryError(StateError):
    """The library cannot be read or written."""


class NoLibraryError(LibraryError):
    """The library is turned off, or has not been created yet."""


class LibraryFullError(StateError):
    """The library has reached its cap."""


class DamagedImageError(LibraryError):
    """The library has a sample, but cannot give its image."""


class BusError(OnstreamError):
    """The bus cannot be read or written."""


class BusDownError(BusError):
    """The bus cannot be reached for now. Trying again later may help."""


class BusFullError(BusDownError):
    """Unread samples have reached their cap."""


class DiskFullError(BusDownError):
    """The disk that holds the embedded log has no space left, or is over a quota."""


class OffsetError(BusError):
    """A topic does not hold the offset that was asked for."""


class UnreadableError(BusError):
    """The bus's client cannot parse the next record."""
