"""The producer's settings."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from onstream_core.bus import ServiceConfig
from onstream_core.config.settings import Job, Settings, setting
from onstream_core.errors import SettingError

Order = Literal[
    "gaussian",
    "periodic",
    "mixture",
    "periodic-mixture",
    "mixed-periods",
    "buckets",
    "disjoint",
    "iid",
    "files",
]
ClassLevel = Literal["top", "deepest"]

CROP = re.compile(r"\s*,\s*".join([r"(\d+)"] * 4))


class StreamSettings(Settings):
    """The stream"""

    data: str | None = setting(
        None,
        "A folder of photos, a label file, Parquet files, or demo, cifar10 or cifar100.",
        flag=True,
    )
    stream: Order = setting("gaussian", "Arrival order.", flag=True)
    sigma: float = setting(0.1, "Spread of a class's arrivals, in periods.", low=0, flag=True)
    periods: int = setting(5, "Periods of a periodic stream.", low=1, high=100_000, flag=True)
    tasks: int = setting(5, "Tasks of a disjoint stream.", low=1, flag=True)
    limit: int | None = setting(
        None, "Use this many training samples, and at most as many test samples.", low=1, flag=True
    )
    eval_split: Literal["test", "val"] = setting(
        "test", "The split to evaluate on. Tune on val.", flag=True
    )
    rate: float = setting(
        0.0,
        "Training samples to publish each second. 0 means no limit.",
        low=0,
        flag=Job.PUBLISH_DATA,
    )
    loop: bool = setting(
        False, "Repeat the training samples, or a video, without end.", flag=Job.PUBLISH_DATA
    )
    watch: bool = setting(
        False,
        "Keep learning new photos, and follow changes to their labels.",
        flag=Job.PUBLISH_DATA,
    )
    unlearn_deleted: bool = setting(
        False, "With --watch, remove the sample of a photo that is deleted from the folder."
    )
    seed: int = setting(0, "Seeds the stream and the learner.", low=0, flag=True)
    resend: bool = setting(
        False, "Publish from the start, even if it was sent before.", flag=Job.PUBLISH_DATA
    )
    class_level: ClassLevel | None = setting(
        None, "Take the classes from the top or the deepest folders, and not from a label file."
    )
    encoding: str | None = setting(
        None, "The text encoding of label files. By default, Unicode or else windows-1252."
    )
    label_column: str | None = setting(None, "The column of labels: its name, or its position.")
    path_column: str | None = setting(None, "The column of a label file's image paths.")
    split_column: str | None = setting(None, "The column that says train, val or test.")
    time_column: str | None = setting(None, "The column of times, for the stream `files`.")
    bucket_column: str = setting("bucket", "The column of time buckets, for the stream `buckets`.")

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            "a".encode(self.encoding or "ascii")
        except (LookupError, ValueError):
            raise SettingError(
                f"encoding must be a code page such as windows-1250, not {self.encoding!r}"
            ) from None


class CameraSettings(Settings):
    """Cameras"""

    camera: str | list[str] | None = setting(
        None,
        "An RTSP or HTTP stream, a device or a video file, whose frames are answered. Repeat it "
        "for more, and write NAME=SOURCE to name one.",
        flag=True,
        secret=True,
    )


class Crop(NamedTuple):
    x: int
    y: int
    width: int
    height: int

    def __str__(self) -> str:
        return ",".join(map(str, self))


class FrameSettings(Settings):
    """The frames of a camera or a video"""

    frame_crop: str | list[str] | None = setting(
        None,
        "The part of each frame to use, as X,Y,WIDTH,HEIGHT in pixels. Give one for all the "
        "sources, or one for each.",
        flag=True,
    )
    max_fps: float = setting(
        2.0, "Most frames a second from each source.", low=0.0001, high=100, flag=True
    )
    min_change: float = setting(
        0.01, "The share of a frame that must have changed. 0 takes every frame.", low=0, high=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._parsed_crops()

    def crops(self, sources: int) -> Sequence[Crop | None]:
        """The crop of each of this many sources."""
        crops = self._parsed_crops()
        if len(crops) <= 1:
            return [crops[0] if crops else None] * sources
        if len(crops) != sources:
            raise SettingError(f"there are {len(crops)} crops: give one, or one for each source")
        return crops

    def _parsed_crops(self) -> list[Crop]:
        text = (
            " ".join(self.frame_crop)
            if isinstance(self.frame_crop, list)
            else self.frame_crop or ""
        )
        crops = [Crop(*map(int, numbers)) for numbers in CROP.findall(text)]
        if CROP.sub("", text).strip(" ;\r\n") or not all(c.width and c.height for c in crops):
            raise SettingError(f"frame_crop must be X,Y,WIDTH,HEIGHT in pixels, not {text!r}")
        return crops


class ProducerConfig(ServiceConfig, does=(Job.PUBLISH_DATA,)):
    stream: StreamSettings
    cameras: CameraSettings
    frames: FrameSettings
