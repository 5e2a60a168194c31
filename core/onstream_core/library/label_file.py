"""The label file of an export, which is safe to open in a spreadsheet."""

LABEL_FILE = "labels.csv"
DRAFT_FILE = f"{LABEL_FILE}.partial"  # its name until the export is whole
ID_COLUMN = "onstream_id"  # It also tells a reader that the cells are escaped.
COLUMNS = ("path", "label", "split", "time", ID_COLUMN, "group")

# A spreadsheet runs a cell that starts with one of these, the last aside, as a formula.
NEEDS_ESCAPE = tuple("=+-@\t\r\uff1d\uff0b\uff0d\uff20'")


def escape(text: str) -> str:
    return f"'{text}" if text.startswith(NEEDS_ESCAPE) else text


def unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(NEEDS_ESCAPE) else cell
