"""Makes a camera's video out of photos."""

from io import BytesIO
from pathlib import Path

import av
import numpy as np
from PIL import Image

from onstream_bench.live import Photo

FPS, BIT_RATE = 10, 4_000_000
NOISE = 6  # the standard deviation of each pixel, in levels of 255


def write_clip(path: Path, photos: list[Photo], height: int, seconds_each: float) -> Path:
    """Shows each photo in turn with sensor noise, as a camera encodes it: H.264 High."""
    rng, width = np.random.default_rng(0), height * 16 // 9
    with av.open(path, "w") as video:
        options = {"preset": "veryfast", "tune": "zerolatency", "sc_threshold": "0"}
        stream = video.add_stream("libx264", FPS, options, width=width, height=height)
        stream.bit_rate = BIT_RATE
        for photo in photos:
            scene = np.array(Image.open(BytesIO(photo.file)).convert("RGB").resize((width, height)))
            for _ in range(round(seconds_each * FPS)):
                noisy = scene + NOISE * rng.standard_normal(scene.shape, np.float32)
                frame = av.VideoFrame.from_ndarray(noisy.clip(0, 255).astype(np.uint8))
                video.mux(stream.encode(frame))
        video.mux(stream.encode())
    return path
