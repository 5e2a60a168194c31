"""The API's settings. Importing them does not import the web stack."""

from onstream_core.settings import Settings, setting


class ServerSettings(Settings):
    """The API"""

    host: str = setting("127.0.0.1", "Address to listen on.", flag=True)
    port: int = setting(
        8000, "Port to listen on. 0 picks a free one.", low=0, high=65535, flag=True
    )
    max_connections: int = setting(256, "Requests beyond this many connections get 503.", low=2)
    decoders: int = setting(2, "Images being decoded at one time.", low=1)
    max_metric_classes: int = setting(100, "Classes that get their own metric series.", low=0)
    shown_samples: int = setting(
        12, "Newest samples that the page and /samples show. 0 shows none.", low=0, high=100
    )
    learner_timeout: float = setting(
        30.0, "Seconds without a report before the learner counts as down.", low=6
    )
