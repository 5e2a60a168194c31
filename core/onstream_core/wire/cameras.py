"""The topic `cameras`: the readers' heartbeats and, as frames, each camera's whole picture."""

from msgspec import Struct

from onstream_core.wire.layout import Sensor
from onstream_core.wire.messages import Message, Topic

PICTURES_FOR = 10  # seconds after they were asked for


class Sent(Struct, frozen=True):
    """The frames that a sensor has had since its camera connected, by the stamps in their ids."""

    sensor: Sensor
    first: int
    last: int


class CameraStatus(Struct, frozen=True, kw_only=True):
    own: Sensor
    size: tuple[int, int] | None = None  # in pixels, while it is online
    error: str | None = None  # Without a size or an error, it is connecting.
    sent: dict[str, Sent] = {}  # by sensor

    @property
    def online(self) -> bool:
        return self.size is not None


class Heartbeat(Message, frozen=True, kw_only=True):
    """Lists every camera that one reader is configured with."""

    topic = Topic.CAMERAS

    host: str
    is_new: bool  # It has just started, and so replaces any reader of its host that is silent.
    cameras: dict[str, CameraStatus]
