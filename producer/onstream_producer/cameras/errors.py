"""Why a source gives no frames. Each message leaves it to the caller to name the source."""

from onstream_core.config.limits import Limits
from onstream_core.errors import DataError

NO_FRAME = "it has no frame that can be decoded"


class VideoError(DataError):
    """A source cannot be opened or read."""


class LoginError(VideoError):
    """A camera refused the login, or may have. Trying again soon could lock the account."""


class DamagedFrameError(VideoError):
    """One frame cannot be decoded. The next may be whole."""


def too_many_pixels(limits: Limits) -> VideoError:
    return VideoError(
        f"its frames have more than {limits.max_megapixels:g} megapixels: "
        "lower its resolution, or raise max_megapixels"
    )
