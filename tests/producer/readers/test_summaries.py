"""What the user is told about the data."""

from onstream_producer.readers.summaries import warn_of_odd_classes


def test_a_label_that_is_too_long_for_a_folder_is_never_used_as_a_path(tmp_path, caplog):
    (tmp_path / "test").mkdir()
    classes = {"猫" * 100}
    warn_of_odd_classes(classes, classes, tmp_path)
    assert "only one class" in caplog.text
