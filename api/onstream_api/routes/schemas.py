"""The JSON bodies of requests and replies."""

import base64
from typing import Annotated, Any, Literal

from fastapi import Query, Response
from msgspec import Struct
from pydantic import BaseModel, BeforeValidator, Field

from onstream_core.doubt.accuracy import Accuracy
from onstream_core.doubt.verdicts import Verdict
from onstream_core.library.rows import Kind
from onstream_core.networks.model import Floats
from onstream_core.wire.feedback import Reason
from onstream_core.wire.records import Split

SplitName = Annotated[
    Split | None,
    BeforeValidator(lambda text: text.strip().lower() or None),
    Query(description="`train` is always learned, `test` is held out, and `val` is neither."),
]

JPEG_ROUTE: dict[str, Any] = {
    "response_class": Response,
    "responses": {200: {"content": {"image/jpeg": {}}}},
}


class Label(Struct):
    label: str | int


class Feedback(Label):
    id: str | int
    reviewer: str | None = None  # who gave it through the review queue


class Merge(Label):
    into: str | int


class Guess(BaseModel):
    label: str
    probability: float


class Prediction(BaseModel):
    id: str
    label: str
    confidence: float
    verdict: Verdict
    novelty: float = Field(description="From 0 to 1. Above 0.5, the verdict is `unknown`.")
    top: list[Guess]
    model_version: int
    samples_seen: int = Field(description="Samples learned by the model that answered.")
    abnormal: bool | None = Field(
        default=None, description="Only with a normal class. Null until that has enough photos."
    )
    abnormality: float | None = Field(default=None, description="From 0 to 1; abnormal above 0.5.")
    advice: str | None = Field(default=None, description="If the image is too large to inspect.")
    map: list[list[float]] | None = Field(default=None, description="As from /maps/{id}.")


class HeatMap(BaseModel):
    map: list[list[float]] = Field(description="Rows from 0 to 1, over the whole upright image.")
    shows: Literal["abnormality", "evidence"] = Field(description="Evidence is for the label.")


class ReviewItem(BaseModel):
    id: str
    image: str | None = Field(description="A data URL, or null if the image cannot be shown.")
    top: list[Guess] = Field(description="Empty if there was no model to guess.")
    reason: Reason
    similar: list[str] = Field(description="The ids of its near-copies.")
    verdict: Verdict
    abnormal: bool | None = Field(description="Null without a normal class.")
    time: float = Field(description="When it was predicted, in Unix seconds.")


class Accepted(BaseModel):
    id: str


class WaitedFor(BaseModel):
    """The fields of a write's reply."""

    action: str = Field(description="Its id, for /actions/{id}/undo.")
    outcome: str | None = Field(
        default=None,
        description="`learned`, `held_out`, `repeated`, `corrected` or, with 202, `queued`.",
    )
    label: str | None = Field(
        default=None, description="The sample's label, or the class merged into."
    )
    detail: str | None = Field(
        default=None, description="Anything else that the writer should know."
    )


class Written(WaitedFor, Accepted):
    pass


class Done(WaitedFor):
    status: str = "ok"


class Merged(Done):
    kind: Kind | None = Field(description="`merge` or `rename`, if the library has acted.")


class ChangedSince(BaseModel):
    id: str | None = Field(description="Null for a class.")
    label: str | None
    detail: str


class Undone(WaitedFor):
    restored: int = Field(description="Photos that were put back.")
    changed: list[ChangedSince] = Field(description="What was changed again, and is left as it is.")


class Refused(BaseModel):
    id: str | None
    detail: str


class ActionInfo(BaseModel):
    id: str
    kind: Kind
    time: float
    state: Literal["queued", "done", "refused"] = Field(description="As the learner has it.")
    photos: int
    label: str | None = Field(description="The one given to every photo, or the class acted on.")
    into: str | None
    undoes: str | None
    undone_by: str | None
    undoable: bool
    refused: list[Refused]


class ActionSample(BaseModel):
    id: str
    label: str
    split: Split


class ActionDetails(ActionInfo):
    samples: list[ActionSample]


class Unmerged(Done):
    samples: int = Field(description="Samples that go back to the class.")


class Thumbnail(BaseModel):
    id: str
    label: str
    image: str | None = Field(description="A data URL, or null if the image cannot be shown.")
    split: Split
    time: float = Field(description="When it was taught, in Unix seconds.")
    suggested: str | None = Field(default=None, description="Only in a list of suspects.")


class PastLabel(BaseModel):
    label: str
    until: float = Field(description="When it was replaced, in Unix seconds.")


class SampleDetails(BaseModel):
    id: str
    label: str
    split: Split
    time: float = Field(description="When it was taught, in Unix seconds.")
    group: str | None = Field(description="Shared by the photos that show the same thing.")
    retired: bool = Field(description="Whether its class has been retired.")
    confirmed: bool = Field(description="Whether a person has confirmed its label.")
    past_labels: list[PastLabel] = Field(description="Oldest first.")


class Status(BaseModel):
    samples_seen: int
    samples: int | None = Field(description="Those that the library has now, if it can be read.")
    library_version: int | None = Field(description="It rises with every change to the library.")
    classes: list[str]
    model_version: int | None
    pinned: int | None
    accuracy: float | None = Field(description="On held-out samples of the classes seen so far.")
    held_out: Accuracy | None = Field(description="The same, with its count and interval.")
    estimate: Accuracy | None = Field(description="The served model's accuracy, as in /report.")
    shifted: bool = Field(description="Whether a camera's recent photos are unlike those taught.")
    labels_needed: int | None = Field(description="From /review, until `estimate` has a value.")
    can_find_unknown: bool | None = Field(description="False for a network that trains.")
    samples_needed: int | None = Field(description="Roughly, until `accuracy` has a value.")
    review_waiting: int = Field(description="Predictions in the review queue.")
    lag: int | None = Field(
        description="Records yet to be learned; null if the bus cannot be read."
    )
    learner_alive: bool
    learner_starting: bool = Field(description="Whether this API expects it to be back soon.")
    bus_alive: bool = Field(description="Whether the bus can be read and written.")


class ClassInfo(BaseModel):
    name: str
    samples_seen: int
    samples_in_memory: int
    samples_in_fifo: int = Field(description="Samples in the short-term tier of memory.")
    recall: float | None = Field(description="On held-out samples, at the latest evaluation.")


class MergedLabel(BaseModel):
    label: str
    into: str = Field(description="The class that it now stands for.")


class Stretch(BaseModel):
    samples_seen: int = Field(description="Samples learned by the end of this stretch.")
    arrivals: dict[str, int] = Field(description="Samples that arrived, for the commonest classes.")
    accuracy: float | None
    a_auc: float | None
    klr: float | None
    kgr: float | None


class Served(BaseModel):
    accuracy: float | None = Field(description="Over the most recently labelled predictions.")
    estimate: Accuracy | None = Field(description="The same, with its count and interval.")
    median_delay_seconds: float | None = Field(description="From a prediction to its label.")
    right: int
    wrong: int
    repeated: int
    changed: int
    rejected: int
    reviewed: int = Field(description="Labels that were asked for out of doubt, and score nothing.")
    join_alive: bool


class ModelInfo(BaseModel):
    version: int
    samples_seen: int
    time: float
    accuracy: float | None = Field(description="On held-out samples.")
    scored: int = Field(description="The samples behind `accuracy`.")
    evaluated: bool = Field(description="Whether this snapshot itself was evaluated.")
    withheld: bool
    pinned: bool
    serving: bool = Field(description="Whether this replica is serving it.")


class Pinned(BaseModel):
    pinned: int | None


class Probe(BaseModel):
    status: str = "ok"


class Problem(BaseModel):
    detail: str = Field(description="One line that names the cause and the fix.")


def as_rows(heat: Floats) -> list[list[float]]:
    rows: list[list[float]] = heat.astype(float).round(4).tolist()
    return rows


def data_url(jpeg: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"


def jpeg_reply(jpeg: bytes) -> Response:
    return Response(jpeg, media_type="image/jpeg", headers={"Cache-Control": "no-store"})


def write_route(reply: type[WaitedFor], body: dict[str, Any] | None = None) -> dict[str, Any]:
    """The options of a route that replies 202 or, with `?wait=true`, 200."""
    return {
        "status_code": 202,
        "responses": {200: {"model": reply, "description": "The learner has acted."}},
        "response_model_exclude_none": True,
        "openapi_extra": body,
    }
