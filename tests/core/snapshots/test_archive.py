import numpy as np
import pytest
import safetensors.numpy

from onstream_core.errors import StateError
from onstream_core.snapshots import archive


def test_the_safetensors_library_reads_every_type_and_shape(tmp_path):
    types = (
        "bool",
        "uint8",
        "int8",
        "int16",
        "int32",
        "int64",
        "uint16",
        "uint32",
        "uint64",
        "float16",
        "float32",
        "float64",
    )
    shapes = (), (0, 2), (3,), (2, 3)
    arrays = {
        f"{t}é{s}": np.arange(np.prod(s, dtype=int)).reshape(s).astype(t).T
        for t in types
        for s in shapes
    }
    archive.save(file := tmp_path / "file", "snapshot", arrays)
    assert file.read_bytes() == archive.encode("snapshot", arrays)
    for loaded in safetensors.numpy.load_file(file), archive.load(file, "snapshot"):
        for name, array in arrays.items():
            np.testing.assert_array_equal(loaded[name], array, strict=True)


@pytest.mark.parametrize("dtype", ["U1", "S2", "object", "complex128", ">f4"])
def test_a_type_that_could_not_be_read_back_leaves_the_old_file(dtype, tmp_path):
    archive.save(file := tmp_path / "file", "snapshot", {"seen": 1})
    with pytest.raises(StateError, match="cannot save method/names, an array of type"):
        archive.save(file, "snapshot", {"method": {"names": np.ones(2, dtype)}})
    assert archive.load(file, "snapshot") == {"seen": 1}
