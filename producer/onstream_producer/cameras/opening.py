"""Chooses who reads a source. Only a URL's reply tells photos from video."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from onstream_core.config.limits import Limits
from onstream_producer.cameras import decoding, logins
from onstream_producer.cameras.decoding import Video, open_video
from onstream_producer.cameras.errors import LoginError
from onstream_producer.cameras.fetching import HttpCamera, Photos
from onstream_producer.cameras.sources import Source


class Opener(ExitStack):
    """Opens one source, as often as needed."""

    def __init__(self, source: Source, limits: Limits, stop: threading.Event) -> None:
        super().__init__()
        self._source, self._limits = source, limits
        self._http = None
        if source.address.startswith("http"):
            self._http = self.enter_context(HttpCamera(source, limits, decoding.TIMEOUT, stop))

    @contextmanager
    def open(self) -> Iterator[Video | Photos]:
        source, http = self._source, self._http
        if http:
            with http.fetch() as photos:
                if photos:
                    yield photos
                    return
        try:
            with open_video(source, self._limits) as video:
                yield video
        except LoginError:
            asked = http.challenges if http else logins.rtsp_challenges(source, decoding.TIMEOUT)
            raise logins.ffmpeg_refusal(source, asked) from None
