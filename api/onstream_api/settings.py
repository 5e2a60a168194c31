"""The API's settings. Importing them does not import the web stack."""

import re

from onstream_core.config.settings import Job, Names, Settings, setting
from onstream_core.doubt.settings import VerdictSettings
from onstream_core.errors import SettingError
from onstream_core.library.settings import LibraryConfig

TOKEN_FORMAT = re.compile(r"[!-~]+")
NO_TOKEN = "off"


class ServerSettings(Settings):
    """The API"""

    host: str = setting("127.0.0.1", "Address to listen on.", flag=True)
    port: int = setting(
        8000, "Port to listen on. 0 picks a free one.", low=0, high=65535, flag=True
    )
    token: str | None = setting(
        None,
        "Bearer token to change anything or see images, or `off`. Default: made, beyond loopback.",
        flag=True,
        secret=True,
    )
    allowed_hosts: Names | None = setting(None, "Domain names at which browsers use the API.")
    record_predictions: bool = setting(True, "Record each prediction for a late label.")
    max_waiting: int = setting(
        128, "Predictions in progress, beyond which /predict gives 429.", low=1
    )
    max_connections: int = setting(256, "Requests beyond this many connections get 503.", low=2)
    decoders: int = setting(2, "Images being decoded at one time.", low=1)
    max_metric_classes: int = setting(100, "Classes that get their own metric series.", low=0)
    shown_samples: int = setting(
        12, "Newest samples that the page and /samples show. 0 shows none.", low=0, high=100
    )
    learner_timeout: float = setting(
        30.0, "Seconds without a heartbeat before the learner counts as down.", low=6
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.token is not None and not TOKEN_FORMAT.fullmatch(self.token):
            raise SettingError("the token must be ASCII, with no spaces, and not empty")


class ApiConfig(LibraryConfig, does=(Job.CHECK_LABELS, Job.USE_SNAPSHOTS)):
    server: ServerSettings
    verdicts: VerdictSettings
