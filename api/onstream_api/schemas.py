"""The API's replies."""

from pydantic import BaseModel, Field


class Guess(BaseModel):
    label: str
    probability: float


class Prediction(BaseModel):
    id: str
    label: str
    confidence: float
    top: list[Guess]
    model_version: int
    samples_seen: int = Field(description="By the model that answered.")


class Accepted(BaseModel):
    id: str


class Status(BaseModel):
    samples_seen: int
    classes: list[str]
    model_version: int | None
    accuracy: float | None = Field(description="On held-out samples of the classes seen so far.")
    lag: int | None = Field(description="Records yet to be learned; null while the bus is down.")
    learner_alive: bool
    bus_alive: bool


class ClassInfo(BaseModel):
    name: str
    samples_seen: int
    samples_in_memory: int
    recall: float | None = Field(description="On held-out samples, at the latest evaluation.")


class Probe(BaseModel):
    status: str = "ok"


class Problem(BaseModel):
    detail: str = Field(description="One line that names the cause and the fix.")
