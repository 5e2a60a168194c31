"""Opens a source with FFmpeg, and decodes its video.

FFmpeg's errors quote the whole URL, so none leaves this module. PyAV keeps FFmpeg's own log off.
"""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple, TypeAlias

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from onstream_core.config.limits import Limits
from onstream_producer.cameras import logins, tls
from onstream_producer.cameras.display import DisplayedFrame
from onstream_producer.cameras.errors import NO_FRAME, LoginError, VideoError, too_many_pixels
from onstream_producer.cameras.pictures import TimedFrame
from onstream_producer.cameras.sources import Source

Packet: TypeAlias = "av.Packet[VideoStream]"

TIMEOUT = 5.0  # seconds to connect, and between two packets
SPARE_PIXELS = 2_000_000  # FFmpeg's own limit also counts its padding and its scratch buffers.
OPTIONS = {
    "codec_whitelist": "none",  # Opening would decode some frames, whatever their size.
    "pattern_type": "none",  # It would take %d in a URL that ends in .jpg for a frame's number.
}
STREAM_OPTIONS = {
    "rtsp_flags": "prefer_tcp",  # Over UDP, each lost packet smears the picture.
    "allowed_media_types": "video",
    "analyzeduration": "100000",  # microseconds; the default delays the first frame by seconds
}


class Video(NamedTuple):
    container: InputContainer
    stream: VideoStream
    limits: Limits

    @property
    def is_recording(self) -> bool:
        """Whether a URL gives a whole video, and not a live stream or a camera's latest photo."""
        is_rtsp = self.container.format.name == "rtsp"
        return not is_rtsp and (self.container.duration or 0) > av.time_base

    def packets(self) -> Iterator[Packet]:
        # PyAV raises this after the last packet, if the source has added a stream since its start.
        with suppress(IndexError):
            yield from self.container.demux(self.stream)

    def decode(self, packet: Packet) -> Iterator[DisplayedFrame]:
        return map(self._displayed, self._decoded(packet))

    def _decoded(self, packet: Packet) -> list[av.VideoFrame]:
        """Passes over damaged frames. The decoder recovers at the next key frame."""
        codec = self.stream.codec_context
        self._check_size(codec.width, codec.height)
        try:
            return [frame for frame in self.stream.decode(packet) if not frame.is_corrupt]
        except av.FFmpegError as error:
            # At `max_pixels`, a decoder keeps the size, or clears it, or says that it overflows.
            self._check_size(codec.width, codec.height)
            if error.errno == errno.ERANGE or (error.errno == errno.EINVAL and not codec.width):
                raise too_many_pixels(self.limits) from None
            if not isinstance(error, av.InvalidDataError):
                raise
            return []

    def _displayed(self, frame: av.VideoFrame) -> DisplayedFrame:
        """The container's ratio overrides the codec's, as in a player."""
        ratio = self.stream.sample_aspect_ratio or self.stream.codec_context.sample_aspect_ratio
        displayed = DisplayedFrame(frame, float(ratio or 1))
        self._check_size(frame.width, frame.height)
        self._check_size(*displayed.size)
        return displayed

    def _check_size(self, width: int, height: int) -> None:
        if width * height > self.limits.max_megapixels * 1e6:
            raise too_many_pixels(self.limits)

    def recorded_frames(self) -> Iterator[TimedFrame]:
        """Every frame. Its time never goes back, even where two recordings were joined."""
        usual_step = 1 / float(self.stream.guessed_rate or 25)
        seconds, previous = None, None
        for packet in self.packets():
            for frame in self._decoded(packet):
                step = 0 if frame.time is None or previous is None else frame.time - previous
                seconds = 0.0 if seconds is None else seconds + (step if step > 0 else usual_step)
                previous = frame.time
                yield TimedFrame(self._displayed(frame), seconds)
        if seconds is None:
            raise VideoError(NO_FRAME)


@contextmanager
def open_video(source: Source, limits: Limits) -> Iterator[Video]:
    """Any of FFmpeg's errors inside the `with` block is raised as a `VideoError`."""
    try:
        with _open_container(source) as container:
            if not container.streams.video:
                raise VideoError("it has no video")
            stream = container.streams.video[0]
            if not stream.codec_context:
                raise VideoError("FFmpeg has no decoder for its video: use H.264 or H.265")
            most = round(limits.max_megapixels * 1e6) + SPARE_PIXELS
            stream.codec_context.options = {"max_pixels": str(most)}
            yield Video(container, stream, limits)
    except (av.HTTPUnauthorizedError, av.HTTPForbiddenError):
        raise LoginError(logins.REFUSED) from None
    except av.ExitError:
        raise VideoError(f"it sent nothing for {TIMEOUT:g} s") from None
    except av.FFmpegError as error:
        is_playlist = error.errno == errno.EINVAL  # from `format_whitelist`
        fault = tls.connection_fault(source, TIMEOUT, is_playlist=is_playlist)
        raise VideoError(fault or _cause(source, error)) from None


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
            container_options=OPTIONS | options,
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
