"""The layout of a deployment: its classifiers, its cameras, and the sensors that join the two."""

from typing import Annotated, NamedTuple

from msgspec import Meta, Struct, field

from onstream_core.errors import ChoiceError
from onstream_core.wire.messages import Message, Topic

DEFAULT = "default"  # the classifier that every deployment has
MAX_CLASSIFIERS = 32
MAX_SENSORS = 100

Id = Annotated[str, Meta(pattern=r"^[a-z0-9-]{1,32}\Z")]


class Region(NamedTuple):
    """A part of a picture, as shares of its width and height, from the top left."""

    x: float
    y: float
    width: float
    height: float


WHOLE = Region(0, 0, 1, 1)


class Sensor(Struct, frozen=True):
    camera: str
    classifier: str = DEFAULT
    region: Region = WHOLE
    hold_seconds: float | None = None  # None leaves it to the setting


class Camera(Struct, frozen=True):
    """One that a reader has been configured with. Its URL never leaves that reader."""

    host: str  # on which the reader runs
    own: Sensor  # the one that it has without any drawing, under its own name


class Layout(Message, frozen=True, kw_only=True):
    """The library keeps it, and the bus carries it to the services that have no library."""

    topic = Topic.LAYOUT

    edits: int = 0  # by people
    time: float = 0.0  # of the latest change of any kind
    # By name, the id that their folders and topics bear. No id is ever used again.
    classifiers: dict[str, Id] = field(default_factory=dict)
    # What people have chosen for a classifier, by its id. These win over the flags.
    normals: dict[str, str | None] = field(default_factory=dict)
    max_misses: dict[str, float | None] = field(default_factory=dict)
    deleted: tuple[Id, ...] = ()  # the ids whose data the learner has yet to delete
    drawn: dict[str, Sensor] = field(default_factory=dict)
    cameras: dict[str, Camera] = field(default_factory=dict)
    dismissed: tuple[str, ...] = ()  # the cameras whose own sensor has been deleted
    former_sensors: tuple[str, ...] = ()  # the latest, to take off an MQTT broker
    frames_asked_at: float = 0.0  # When it changes, readers send their frames again.
    pictures_asked_at: float = 0.0  # When it changes, they send whole pictures for a while.

    @property
    def sensors(self) -> dict[str, Sensor]:
        own = {name: camera.own for name, camera in self.cameras.items() if self.has_own(name)}
        return own | self.drawn

    def has_own(self, camera: str) -> bool:
        return camera not in self.dismissed and camera not in self.drawn

    def id_of(self, classifier: str) -> str:
        """That of `default` is empty."""
        if classifier != DEFAULT and classifier not in self.classifiers:
            known = ", ".join(map(repr, [DEFAULT, *self.classifiers]))
            raise ChoiceError(f"there is no classifier {classifier!r}: choose from {known}")
        return self.classifiers.get(classifier, "")


def newest(*layouts: Layout | None) -> Layout:
    """What a service has changed by itself never displaces what a person has."""
    return max(filter(None, layouts), key=lambda each: (each.edits, each.time), default=Layout())
