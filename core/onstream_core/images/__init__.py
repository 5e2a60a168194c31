"""Turns image files into pixels, the same way for training and for prediction."""

from onstream_core.images.decoding import (
    QUICK_TO_DECODE,
    RECORD_BYTES,
    decode,
    decode_small,
    dimensions,
    encode,
    fit_record,
    load,
    sample,
    shrink,
)
from onstream_core.images.depth import from_samples
from onstream_core.images.formats import SUFFIXES
from onstream_core.images.resizing import Pixels

__all__ = [
    "QUICK_TO_DECODE",
    "RECORD_BYTES",
    "SUFFIXES",
    "Pixels",
    "decode",
    "decode_small",
    "dimensions",
    "encode",
    "fit_record",
    "from_samples",
    "load",
    "sample",
    "shrink",
]
