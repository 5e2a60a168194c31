"""Reads a video file as fast as it decodes."""

from collections.abc import Generator

from onstream_core.config.limits import Limits
from onstream_producer.cameras.changes import FrameSelector
from onstream_producer.cameras.decoding import open_video
from onstream_producer.cameras.errors import VideoError
from onstream_producer.cameras.pictures import region_of
from onstream_producer.cameras.sources import Source
from onstream_producer.settings import Crop, FrameSettings


def selected_frames(
    source: Source, settings: FrameSettings, crop: Crop | None, limits: Limits
) -> Generator[tuple[float, bytes]]:
    """The frames that `--camera` would publish, each with its time in the video."""
    selector = FrameSelector[None](settings)
    try:
        with open_video(source, limits) as video:
            for timed in video.recorded_frames():
                for image in selector.select(timed, {None: region_of(crop, timed.frame)}).values():
                    yield timed.seconds, image
    except VideoError as error:
        raise VideoError(f"cannot use {source.name}: {error}") from None
