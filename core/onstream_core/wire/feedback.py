"""The records of the `predictions` and `labels` topics, and the sample that a pair makes."""

import math
import re
from contextlib import suppress
from enum import StrEnum
from typing import Annotated, Self

import msgspec

from onstream_core.wire.records import Entry, Record, Sample, Split, header, id_of

ROUTED = "routed"  # a header that says this label is already in the partition of its id
TAUGHT = "taught"  # a header that says the API has already carried this label out
IMAGE_NOT_RECORDED = "its image was not recorded: set record_predictions=true"
GUESSES = 5  # that are recorded with a prediction

Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Scores = tuple[Share, Share, str]  # an answer's margin, distance and space


class Details(msgspec.Struct, frozen=True):
    """What the review queue and the audits need to know of a prediction, besides its answer."""

    verdict: str
    novelty: Share
    margin: Share
    distance: Share
    top: list[tuple[str, Share]]  # empty if there was no model to guess
    space: str  # names the space of the features
    features: bytes  # little-endian float16
    abnormality: Share | None = None

    @property
    def abnormal(self) -> bool | None:
        return None if self.abnormality is None else self.abnormality > 0.5

    @classmethod
    def of(cls, record: Record) -> Self | None:
        with suppress(KeyError, msgspec.DecodeError, UnicodeDecodeError):
            return msgspec.json.decode(record.headers["details"], type=cls)
        return None


class Prediction(msgspec.Struct, frozen=True):
    """What the review queue and the join keep of a record of `predictions`."""

    id: str
    time: float
    answer: str  # empty if there was no model
    details: Details | None
    # If the image was shrunk to be recorded, the SHA-256 and the `content_id` of the file:
    original: tuple[str, ...] = ()
    camera: str = ""

    @classmethod
    def of(cls, entry: Entry, now: float) -> Self:
        """Raises `SampleError` for a record with no id or no answer."""
        record = entry.record
        original = re.findall(r"[0-9a-f]+", record.headers.get("original", b"").decode("latin-1"))
        answer, details = header(record, "answer"), Details.of(record)
        camera = record.headers.get("camera", b"").decode(errors="replace")
        return cls(id_of(record), time_of(entry, now), answer, details, tuple(original[:2]), camera)

    @property
    def scores(self) -> Scores | None:
        given = self.details
        return (round(given.margin, 4), round(given.distance, 6), given.space) if given else None


class Served(msgspec.Struct, frozen=True):
    """The header `served` of a sample that a late label made. The library scores it."""

    answer: str
    delay: Annotated[float, msgspec.Meta(ge=0)]  # until the label, in seconds
    scores: Scores | None
    # Whether the review queue chose the photo for being a hard one. It then scores nothing.
    was_doubted: bool

    @classmethod
    def of(cls, record: Record) -> Self | None:
        with suppress(KeyError, msgspec.DecodeError, UnicodeDecodeError):
            return msgspec.json.decode(record.headers["served"], type=cls)
        return None

    def sample(self, name: str, image: bytes, label: str) -> Record:
        # Holding a doubted photo out would waste its lesson, and bias the held-out accuracy.
        record = Sample(name, image, label, Split.TRAIN if self.was_doubted else None).record()
        record.headers["served"] = msgspec.json.encode(self)
        return record


class Answer(msgspec.Struct, frozen=True, kw_only=True):
    """A record of `predictions`, without its image. The model's fields are None if it had none."""

    id: str
    label: str | None
    confidence: float | None = None
    verdict: str | None = None
    novelty: float | None = None
    abnormal: bool | None = None
    abnormality: float | None = None
    model_version: int | None = None
    camera: str | None
    sensor: str | None = None
    taken: float  # when the frame was taken, or else `time`
    time: float  # when it was answered

    @classmethod
    def of(cls, entry: Entry, now: float) -> Self:
        """Raises `SampleError` for a record with no id or no answer."""
        record, time = entry.record, time_of(entry, now)
        label, version = header(record, "answer"), record.headers.get("model_version", b"")
        details = Details.of(record) if label else None
        return cls(
            id=id_of(record),
            label=label or None,
            confidence=details.top[0][1] if details and details.top else None,
            verdict=details.verdict if details else None,
            novelty=details.novelty if details else None,
            abnormal=details.abnormal if details else None,
            abnormality=details.abnormality if details else None,
            model_version=int(version) if label and re.fullmatch(rb"\d{1,18}", version) else None,
            camera=record.headers.get("camera", b"").decode(errors="replace") or None,
            sensor=record.headers.get("sensor", b"").decode(errors="replace") or None,
            taken=time_of(entry, time, "taken") if "taken" in record.headers else time,
            time=time,
        )


class Reason(StrEnum):
    """Why the review queue asks for a label."""

    NEW = "new"
    DOUBT = "doubt"
    AUDIT = "audit"


def prediction(
    name: str,
    image: bytes,
    answer: str,
    model_version: int,
    time: float,
    details: Details | None = None,
) -> Record:
    texts = {"answer": answer, "model_version": str(model_version), "time": str(time)}
    if details:
        texts |= {"verdict": details.verdict, "novelty": f"{details.novelty:.4f}"}
    if details and details.abnormality is not None:
        texts["abnormal"] = str(details.abnormal).lower()
        texts["abnormality"] = f"{details.abnormality:.4f}"
    headers = {key: text.encode() for key, text in texts.items()}
    if details:
        headers["details"] = msgspec.json.encode(details)
    return Record(image, name.encode(), headers)


def label(name: str, truth: str, time: float, reviewer: str = "", action: str = "") -> Record:
    texts = {"label": truth, "time": str(time), ROUTED: "1", "reviewer": reviewer, "action": action}
    return Record(b"", name.encode(), {key: text.encode() for key, text in texts.items() if text})


def time_of(entry: Entry, now: float, name: str = "time") -> float:
    """The header `name`, or else Kafka's timestamp, in Unix seconds up to `now`."""
    with suppress(KeyError, ValueError):
        if math.isfinite(time := float(entry.record.headers[name])):
            return min(max(time, 0), now)
    return min(entry.stamp / 1000, now) if entry.stamp and entry.stamp > 0 else now
