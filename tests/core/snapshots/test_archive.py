import numpy as np
import safetensors.numpy

from onstream_core.snapshots import archive


def test_the_safetensors_library_reads_every_type_and_shape(tmp_path):
    types = (
        "bool",
        "uint8",
        "int8",
        "int16",
        "int32",
        "int64",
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
    loaded = safetensors.numpy.load_file(file)
    for name, array in arrays.items():
        np.testing.assert_array_equal(loaded[name], array, strict=True)
