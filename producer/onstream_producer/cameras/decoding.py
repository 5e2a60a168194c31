"""Opens a source with FFmpeg, and decodes its video.

FFmpeg's errors quote the whole URL, so none leaves this module. PyAV keeps FFmpeg's own log off.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple, TypeAlias

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from onstream_core.errors import DataError
from onstream_producer.cameras import tls
from onstream_producer.cameras.sources import Source

Packet: TypeAlias = "av.Packet[VideoStream]"

TIMEOUT = 5.0  # seconds to connect, and between two packets
NO_FRAME = "it has no frame that can be decoded"
STREAM_OPTIONS = {
    "rtsp_flags": "prefer_tcp",  # Over UDP, each lost packet smears the picture.
    "allowed_media_types": "video",
    "analyzeduration": "100000",  # microseconds; the default delays the first frame by seconds
}


class VideoError(DataError):
    """A source cannot be opened or read. The message leaves it to the caller to name the source."""


class LoginError(VideoError):
    """A camera refused the user name or the password."""


class TimedFrame(NamedTuple):
    frame: av.VideoFrame
    seconds: float  # from the start of a recording, or by the monotonic clock for a live source


class Video(NamedTuple):
    container: InputContainer
    stream: VideoStream

    @property
    def is_recording(self) -> bool:
        """Whether a URL gives a whole video, and not a live stream or a camera's latest photo."""
        is_rtsp = self.container.format.name == "rtsp"
        return not is_rtsp and (self.container.duration or 0) > av.time_base

    def packets(self) -> Iterator[Packet]:
        # PyAV raises this after the last packet, if the source has added a stream since its start.
        with suppress(IndexError):
            yield from self.container.demux(self.stream)

    def decode(self, packet: Packet) -> Iterator[av.VideoFrame]:
        """Passes over damaged frames. The decoder recovers at the next key frame."""
        with suppress(av.InvalidDataError):
            yield from (frame for frame in self.stream.decode(packet) if not frame.is_corrupt)

    def recorded_frames(self) -> Iterator[TimedFrame]:
        """Every frame. Its time never goes back, even where two recordings were joined."""
        usual_step = 1 / float(self.stream.guessed_rate or 25)
        seconds, previous = None, None
        for packet in self.packets():
            for frame in self.decode(packet):
                step = 0 if frame.time is None or previous is None else frame.time - previous
                seconds = 0.0 if seconds is None else seconds + (step if step > 0 else usual_step)
                previous = frame.time
                yield TimedFrame(frame, seconds)
        if seconds is None:
            raise VideoError(NO_FRAME)


@contextmanager
def open_video(source: Source) -> Iterator[Video]:
    """Any of FFmpeg's errors inside the `with` block is raised as a `VideoError`."""
    try:
        with _open_container(source) as container:
            if not container.streams.video:
                raise VideoError("it has no video")
            yield Video(container, container.streams.video[0])
    except (av.HTTPUnauthorizedError, av.HTTPForbiddenError):
        raise LoginError("the login was refused: check the user name and password") from None
    except av.ExitError:
        raise VideoError(f"it sent nothing for {TIMEOUT:g} s") from None
    except av.FFmpegError as error:
        cause = tls.connection_fault(source, error, TIMEOUT) or _cause(source, error)
        raise VideoError(cause) from None


@contextmanager
def _open_container(source: Source) -> Iterator[InputContainer]:
    with ExitStack() as stack:
        address, options = source.address, {}
        if source.kind == "stream":
            address, tls_options = stack.enter_context(tls.checked_route(source, TIMEOUT))
            options = STREAM_OPTIONS | tls_options
        with av.open(
            address,
            format="v4l2" if source.kind == "device" else None,
            container_options=options,
            timeout=None if source.kind == "file" else TIMEOUT,
            metadata_errors="replace",
        ) as container:
            yield container


def _cause(source: Source, error: av.FFmpegError) -> str:
    if not isinstance(error, av.InvalidDataError):
        return str(error.strerror)
    if source.kind == "stream":  # FFmpeg says this of an RTSP server that is silent, too.
        return "it did not answer with a video: check the URL"
    return "it is not a video, or it is damaged"
