"""Reads a Parquet file that lists paths, such as Hugging Face's `metadata.parquet`."""

from onstream_producer.readers.tables.table import NoLabelsError, Source, Table, as_text


def read(source: Source) -> list[Table]:
    from onstream_producer.readers import parquet  # Other label files need no pyarrow.

    if parquet.holds_images(source.file):
        raise NoLabelsError(f"{source.file} is not a table of paths: give it to --data by itself")
    table, class_names = parquet.load(source.file)
    columns = [
        parquet.label_names(source.file, column.to_pylist(), class_names[name])
        if name in class_names
        else column.to_pylist()
        for name, column in zip(table.column_names, table.columns, strict=True)
    ]
    rows = {n: [*map(as_text, row)] for n, row in enumerate(zip(*columns, strict=True), 1)}
    return [Table(table.column_names, rows, "row")]
