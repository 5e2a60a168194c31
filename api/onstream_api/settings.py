"""The API's settings. Importing them does not import the web stack."""

import re
from contextlib import suppress
from urllib.parse import urlsplit

from onstream_core.config.settings import Job, Names, Settings, setting
from onstream_core.doubt.settings import VerdictSettings
from onstream_core.errors import ESCAPING, SettingError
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


class SensorSettings(Settings):
    """Sensors, and where their states go"""

    hold_seconds: float = setting(
        2.0, "How long an answer must hold, for a sensor that has no time of its own.", low=0
    )
    mqtt: str | None = setting(
        None,
        "Publish the states to mqtt://USER:PASSWORD@HOST:PORT, or mqtts://, for Home Assistant.",
        flag=True,
        secret=True,
    )
    mqtt_ca_file: str | None = setting(None, "Authorities to trust (PEM). Default: the system's.")
    webhook: str | list[str] | None = setting(
        None, "Post each change of a state to this URL. Repeat it for more.", flag=True, secret=True
    )
    webhook_secret: str | None = setting(
        None, "Signs each webhook. Default: made, and kept in the state folder.", secret=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mqtt:
            _check_url(self.mqtt, "--mqtt", "mqtt")
        for url in self.webhooks:
            _check_url(url, "--webhook", "http")
        if self.mqtt_ca_file and not (self.mqtt or "").lower().startswith("mqtts"):
            raise SettingError("mqtt_ca_file needs an mqtts:// URL")

    @property
    def webhooks(self) -> list[str]:
        return self.webhook.split() if isinstance(self.webhook, str) else self.webhook or []


def _check_url(url: str, flag: str, scheme: str) -> None:
    """The message never quotes it, since it may hold a password anywhere."""
    with suppress(ValueError):
        parts = urlsplit(url)
        is_plain = scheme == "http" or re.fullmatch(r"(/[\w-]+)*/?", parts.path + parts.query)
        has_host = parts.hostname and parts.port != 0 and not parts.fragment
        if parts.scheme in (scheme, f"{scheme}s") and has_host and is_plain:
            return
    raise SettingError(
        f"{flag} takes {scheme}://USER:PASSWORD@HOST:PORT/PATH or {scheme}s://, where only HOST is "
        f"needed. {ESCAPING}"
    )


class ApiConfig(LibraryConfig, does=(Job.CHECK_LABELS, Job.USE_SNAPSHOTS, Job.GIVE_VERDICTS)):
    server: ServerSettings
    verdicts: VerdictSettings
    sensors: SensorSettings
