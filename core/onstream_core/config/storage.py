"""The settings that locate the state folder, the bus and the snapshots."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Self

from onstream_core.config.settings import Job, Settings, setting
from onstream_core.errors import SettingError

EXAMPLE_IMAGE = "example-image"  # in the state folder
CLASSIFIERS = "classifiers"  # in the state folder, and in any that is given for a part of it
BROKER = r"([\w.-]+|\[[\w:.]+\])(:\d{1,5})?"
KAFKA_URL = rf"kafka://(?P<brokers>{BROKER}(, ?{BROKER})*)/?"


class Storage(Settings):
    """The state folder and the bus"""

    state: str = setting(
        "onstream-state", "Folder for checkpoints and snapshots.", flag=Job.USE_BUS
    )
    bus: str | None = setting(
        None,
        "kafka://HOST:PORT[,…], or a folder for the embedded log. Default: STATE/bus.",
        flag=Job.USE_BUS,
    )
    snapshots: str | None = setting(
        None,
        "A folder or an fsspec URL for the models. Default: STATE/snapshots.",
        flag=Job.USE_SNAPSHOTS,
    )
    topic_prefix: str = setting("onstream", "Topics are named PREFIX.samples and so on.")
    max_unread_mb: float = setting(
        2000.0,
        "The embedded log refuses writers at this much unread. On Kafka, it caps a new `frames`.",
        low=0.001,
    )
    retain_mb: float = setting(
        100.0, "Old records that the embedded log keeps in each topic.", low=0
    )
    max_predictions_mb: float = setting(
        1000.0, "Recorded predictions to keep. On Kafka, for each partition of a new topic.", low=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,200}", self.topic_prefix):
            raise SettingError("topic_prefix may hold only letters, digits, '.', '_' and '-'")
        if re.search(r"://|:\d+(,|$)", self.bus or "") and not self.brokers:
            raise SettingError(
                "--bus takes a folder or kafka://HOST:PORT[,HOST:PORT…], "
                "and a login goes in kafka.username and kafka.password"
            )

    def of_classifier(self, its_id: str) -> Self:
        """A classifier's folder is a state folder like any other."""
        is_folder = self.bus and not self.brokers
        return replace(
            self,
            state=str(self.state_folder / CLASSIFIERS / its_id),
            bus=str(self.bus_folder / CLASSIFIERS / its_id) if is_folder else self.bus,
            topic_prefix=self.topic(its_id),
        )

    @property
    def classifier_id(self) -> str:
        """Empty for `default`."""
        folder, its_id = self.state_folder, self.topic_prefix.rpartition(".")[2]
        return its_id if folder.parts[-2:] == (CLASSIFIERS, its_id) else ""

    def topic(self, name: str) -> str:
        return f"{self.topic_prefix}.{name}"

    @property
    def brokers(self) -> str | None:
        """The Kafka brokers' addresses, or None if the bus is the embedded log."""
        match = re.fullmatch(KAFKA_URL, self.bus or "")
        return match["brokers"].replace(" ", "") if match else None

    @property
    def state_folder(self) -> Path:
        return Path(self.state).expanduser()

    @property
    def bus_folder(self) -> Path:
        return Path(self.bus).expanduser() if self.bus else self.state_folder / "bus"
