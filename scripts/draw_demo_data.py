"""Draw the bundled demo images from Debian's `dataset-fashion-mnist` package."""

import gzip
import io
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from onstream_producer.stream import DEMO

SOURCE = Path("/usr/share/datasets/fashion-mnist")
NAMES = "t-shirt,trouser,pullover,dress,coat,sandal,shirt,sneaker,bag,ankle boot".split(",")  # noqa: SIM905


def read_idx(name: str, header_bytes: int) -> np.ndarray:
    data = gzip.decompress((SOURCE / name).read_bytes())
    return np.frombuffer(data, np.uint8, offset=header_bytes)


def png(pixels: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", optimize=True)
    return file.getvalue()


def draw(source: str, split: str, per_class: int) -> None:
    """Write the first `per_class` images of each class."""
    images = read_idx(f"{source}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    labels = read_idx(f"{source}-labels-idx1-ubyte.gz", 8)
    rows = np.sort([np.flatnonzero(labels == n)[:per_class] for n in range(len(NAMES))], axis=None)
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": NAMES}}
    table = pa.table(
        {"image": [{"bytes": png(images[row])} for row in rows], "label": labels[rows].tolist()},
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    pq.write_table(table, DEMO / f"{split}.parquet", compression="zstd", use_dictionary=False)


if __name__ == "__main__":
    draw("train", "train", 600)
    draw("t10k", "test", 100)
