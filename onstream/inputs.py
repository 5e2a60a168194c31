"""Converts the images and labels that Python programs pass in."""

import numbers
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from onstream_core import images
from onstream_core.config.limits import Limits
from onstream_core.errors import SampleError
from onstream_core.wire.records import clean_group


class ArrayLike(Protocol):
    """Such as a torch tensor."""

    def __array__(self) -> NDArray[Any]: ...


ImageLike = Image.Image | ArrayLike | bytes | str | os.PathLike[str] | Mapping[Any, Any]
Label = str | int

CHANNELS = (1, 3, 4)
FILE_OR_PICTURE = (str, os.PathLike, bytes, bytearray, memoryview, Image.Image)


def to_pixels(image: ImageLike, size: int, limits: Limits) -> images.Pixels:
    if isinstance(image, Mapping):
        return to_pixels(_image_in(image), size, limits)
    if isinstance(image, str | os.PathLike):
        try:
            return images.decode(Path(image).expanduser().read_bytes(), size, limits)
        except OSError as error:
            raise SampleError(f"cannot read {image!s:.200}: {error.strerror}") from None
        except SampleError as error:
            raise SampleError(f"{image}: {error}") from None
    if isinstance(image, bytes | bytearray | memoryview):
        return images.decode(bytes(image), size, limits)
    if not isinstance(image, Image.Image):
        image = _from_array(image, limits.bit_depth)
    return images.decode(image, size, limits)


def to_list(images: Iterable[ImageLike]) -> list[ImageLike]:
    """Refuses a single image, which must not be iterated as many."""
    shape = tuple(getattr(images, "shape", ()))
    is_colour_array = len(shape) == 3 and shape[2] in CHANNELS
    if is_colour_array or isinstance(images, (*FILE_OR_PICTURE, Mapping)):
        raise SampleError("one image was given where many are expected: put it in a list")
    return [*images]


def to_label(label: object, what: str = "label") -> Label:
    """Returns the plain `str`, `int` or `bool` that equals the label."""
    if hasattr(label, "item") and getattr(label, "ndim", None) == 0:
        label = label.item()
    if isinstance(label, str):
        return str.__str__(label)  # `str` would give an enum's name.
    if isinstance(label, numbers.Integral):
        return label if isinstance(label, bool) else int(label)
    raise SampleError(f"a {what} is text or a whole number, not {label!r:.40}")


def to_groups(groups: object, count: int, limits: Limits) -> list[str]:
    """Returns the name of each of `count` images' groups, or "" where there is none."""
    if groups is None:
        return [""] * count
    given = [*groups] if isinstance(groups, Iterable) and not isinstance(groups, str) else None
    if given is None or len(given) != count:
        raise SampleError("learn_many needs a group for each image: give it a list of them")
    return ["" if g is None else clean_group(str(to_label(g, "group")), limits) for g in given]


def _image_in(sample: Mapping[Any, Any]) -> Any:
    """A sample of River's may have other fields, such as its time."""
    if "image" in sample:
        return sample["image"]
    found = [
        value
        for value in sample.values()
        if isinstance(value, FILE_OR_PICTURE) or getattr(value, "ndim", 0) > 1
    ]
    if len(found) != 1:
        raise SampleError(
            f"cannot tell which of the keys {[*sample]!r:.200} holds the image: name it 'image'"
        )
    return found[0]


def _from_array(image: object, bit_depth: int | None) -> Image.Image:
    if not hasattr(image, "__array__"):
        raise SampleError(
            f"{type(image).__name__} is not an image: give a PIL image, an array, bytes or a path"
        )
    if hasattr(tensor := cast(Any, image), "detach"):
        image = (tensor.float() if tensor.is_floating_point() else tensor).numpy(force=True)
    array = np.asarray(image)
    if array.ndim == 3 and array.shape[2] not in CHANNELS and array.shape[0] in CHANNELS:
        array = array.transpose(1, 2, 0)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    is_picture = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in CHANNELS)
    if not is_picture or not array.size or array.dtype.kind not in "buif":
        raise SampleError(
            f"an array of shape {array.shape} and type {array.dtype} is not an image: "
            "give numbers in height × width, with 1, 3 or 4 channels"
        )
    if array.dtype.kind == "b":
        array = array * np.uint8(255)
    # NumPy makes int64 of any list of numbers, so only uint16 is a sign of a deep image.
    is_uint16 = array.dtype.kind == "u" and array.itemsize == 2
    may_be_deep = array.dtype.kind == "f" or is_uint16 or (bit_depth and array.itemsize > 1)
    if may_be_deep:
        return images.from_samples(array, bit_depth)
    if array.min() < 0 or array.max() > 255:
        raise SampleError(
            f"the image's values run from {array.min()} to {array.max()}: "
            "give floats from 0 to 1, or whole numbers from 0 to 255, or set bit_depth"
        )
    return Image.fromarray(array.astype(np.uint8))
