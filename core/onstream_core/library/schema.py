"""The library's tables.

Ids are indexed by their hashes, because PostgreSQL cannot index long text. They are stored as
bytes, because its text cannot hold every character. Classes are numbers, which `info` names.
"""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

FORMAT = "library"  # its kind in `onstream_core.formats`

RowNumber = BigInteger().with_variant(Integer, "sqlite")  # SQLite's own 64-bit row id

tables = MetaData()

info = Table(  # It has one row.
    "info",
    tables,
    Column("format", Integer, nullable=False),
    Column("identity", Text, nullable=False),  # also the name of the folder that holds its images
    Column("last_number", BigInteger, nullable=False, default=0),
    Column("samples", BigInteger, nullable=False, default=0),
    Column("size", BigInteger, nullable=False, default=0),  # bytes
    Column("waiting", BigInteger, nullable=False, default=0),  # samples that there is no room for
    Column("lost", BigInteger, nullable=False, default=0),  # records that left the log too soon
    Column("version", BigInteger, nullable=False, default=0),  # Each change raises it.
    Column("classes", JSON, nullable=False, default={}),  # `ClassNames`
    Column("class_sizes", JSON, nullable=False, default={}),  # samples that are not retired
    # Whether a learner may have samples that the library lacks, since it began late or had a gap:
    Column("partial", Boolean, nullable=False, default=False),
)

facts = Table(  # Small values that are seldom read, such as the learner's settings.
    "facts",
    tables,
    Column("name", Text, primary_key=True),
    Column("value", JSON, nullable=False),
)

cursors = Table(
    "cursors",
    tables,
    Column("log", Text, primary_key=True),
    Column("partition", Integer, primary_key=True),
    Column("offset", BigInteger, nullable=False),
    Column("newest_stamp", BigInteger, nullable=False),
    Column("at_end", Boolean, nullable=False),
)

samples = Table(
    "samples",
    tables,
    Column("number", RowNumber, primary_key=True, autoincrement=False),  # in order of arrival
    Column("key", BigInteger, nullable=False, unique=True),
    Column("id", LargeBinary, nullable=False),
    Column("label", Integer, nullable=False),
    Column("given", Integer, nullable=False),  # A merge leaves it alone, and so can be undone.
    Column("split", Text, nullable=False),
    Column("split_was_drawn", Boolean, nullable=False, default=False),  # by the learner
    Column("group", Text, nullable=False, default=""),
    Column("retired", Boolean, nullable=False),
    Column("confirmed", Boolean, nullable=False, default=False),  # A person has checked its label.
    Column("id_is_reused", Boolean, nullable=False, default=False),  # to ask about another image
    Column("time", Double, nullable=False),
    Column("image", Text, nullable=False, index=True),  # its SHA-256
    Column("past", JSON, nullable=False),  # each earlier label, and until when it held
    Column("revision", BigInteger, nullable=False),  # Only an undo brings an old one back.
    # The record that holds the image, for as long as the library has no room for it:
    Column("partition", Integer),
    Column("offset", BigInteger),
    Index("samples_in_order", "retired", "number"),
    Index("samples_by_label", "retired", "label", "number"),
    Index("samples_by_split", "retired", "split", "number"),
    Index("samples_by_label_and_split", "retired", "label", "split", "number"),
)
is_waiting = samples.c.offset.is_not(None)
Index(
    "samples_waiting",
    samples.c.partition,
    samples.c.offset,
    sqlite_where=is_waiting,
    postgresql_where=is_waiting,
)

queue = Table(  # The photos that wait for a label, and the last ones that left, for an undo.
    "queue",
    tables,
    Column("key", BigInteger, primary_key=True, autoincrement=False),
    Column("id", LargeBinary, nullable=False),
    Column("image", Text, nullable=False, index=True),
    # If the image was shrunk to be recorded, the file's SHA-256, and its key if taught with no id:
    Column("original", Text, index=True),
    Column("original_key", BigInteger, index=True),
    Column("closed", BigInteger, index=True),  # the library's version when it left
    Column("time", Double, nullable=False),  # of its prediction
    Column("claim", Double, nullable=False),  # to stay in a full queue
    Column("reason", Text),  # for which it was last offered
    Column("reviewer", Text),
    Column("reserved_at", Double),
    Column("prediction", LargeBinary, nullable=False),  # `Prediction`, in MessagePack
)

answers = Table(  # The latest served answers that have a label, which is their sample's.
    "answers",
    tables,
    Column("number", RowNumber, primary_key=True, autoincrement=False),
    Column("key", BigInteger, nullable=False, unique=True),
    Column("sample", BigInteger, nullable=False),  # its key
    Column("image", Text, nullable=False),  # of that sample, whose id may be used again
    Column("answer", Integer, nullable=False),
    Column("was_right", Boolean, nullable=False),  # by its first label
    Column("delay", Double, nullable=False),
    Column("audit", JSON(none_as_null=True)),  # the fields of an `Audit`, from `margin` on
)

cameras = Table(  # A recent frame of each.
    "cameras",
    tables,
    Column("key", BigInteger, primary_key=True, autoincrement=False),
    Column("image", Text, nullable=False),
    Column("answer", LargeBinary, nullable=False),  # `Answer`, in MessagePack
)

episodes = Table(  # The latest states of each sensor that this classifier answers.
    "episodes",
    tables,
    Column("sensor", BigInteger, primary_key=True),  # the key of its name
    Column("since", Double, primary_key=True),
    Column("state", LargeBinary, nullable=False),
)

pictures = Table(  # A few frames of each episode.
    "pictures",
    tables,
    Column("sensor", BigInteger, primary_key=True),
    Column("since", Double, primary_key=True),
    Column("frame", LargeBinary, primary_key=True),  # its id
    Column("image", Text, nullable=False, index=True),
)

UNLABELLED = queue, cameras, pictures  # A row of these goes when its image does.

actions = Table(
    "actions",
    tables,
    Column("number", RowNumber, primary_key=True, autoincrement=False),
    Column("id", Text, nullable=False, unique=True),
    Column("details", JSON, nullable=False),  # `Action`
)

changes = Table(  # What each action did to each photo.
    "changes",
    tables,
    Column("action", BigInteger, primary_key=True),
    Column("key", BigInteger, primary_key=True, index=True),
    Column("image", Text, index=True),  # It is kept for an undo. Null once it has been erased.
    Column("details", JSON, nullable=False),  # `Change`
)

images = Table(  # Each row has a whole file.
    "images",
    tables,
    Column("sha256", Text, primary_key=True),
    Column("size", BigInteger, nullable=False),  # bytes counted towards the cap
    Column("thumbnail", LargeBinary, nullable=False),
)

unused_files = Table(  # They are deleted after the commit, or after a restart.
    "unused_files",
    tables,
    Column("sha256", Text, primary_key=True),
)

erased = Table(  # Images that have left the library, and are yet to be erased everywhere else.
    "erased",
    tables,
    Column("number", RowNumber, primary_key=True),
    Column("key", BigInteger, nullable=False),  # of its sample
    Column("sha256", Text, nullable=False),
    Column("offsets", JSON, nullable=False),  # of `samples`, just after the removal
)

removed = Table(
    "removed",
    tables,
    Column("number", RowNumber, primary_key=True),
    Column("key", BigInteger, nullable=False, unique=True),
    Column("sample", BigInteger),  # its former number, so that a page can still start after it
)
