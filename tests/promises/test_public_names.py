"""The names that the user docs show, on which a user's program can therefore rely."""

import inspect
import re
import time
from operator import attrgetter
from typing import get_args, get_type_hints

import msgspec
from prometheus_client.parser import text_string_to_metric_families

import onstream
import onstream.sklearn
import support
from onstream.cli.main import cli
from onstream.config import DECLARED
from onstream_core.wire import feedback
from onstream_core.wire.frames import Frame
from onstream_core.wire.messages import ClassReport, LibraryStatus, Report, Topic
from onstream_core.wire.records import Marker, Relabel, Remove, Retire, Sample, Split, Unmerge
from onstream_core.wire.tally import Counts, Tally
from onstream_learner.methods import METHODS

PINNED = support.ROOT / "tests" / "released" / "names.txt"
FOR_DEVELOPERS = {"architecture.md"}
# Of `Method`'s members, those that docs/research/experiments.md offers to a subclass.
FOR_SUBCLASSES = (
    "Settings requires defaults saved step draw observe boundary finish augment descend infer"
)
# The attributes that a method's instance offers to its own code.
FOR_INSTANCES = (
    "settings rng flops student student.attach student.network student.network.backbone "
    "student.network.head"
)


def python():
    exported = {name: getattr(onstream, name) for name in onstream.__all__}
    exported["ImageClassifier"] = onstream.sklearn.ImageClassifier
    members = {
        "Learner": [name for name in vars(onstream.Learner) if name[0] != "_"] + ["__init__"],
        "Batch": [*onstream.Batch._fields, "known", "rows"],
        "Answer": [*onstream.Answer._fields, "abnormal", "abnormality"],
        "Report": ["to_dict"],
        "ImageClassifier": ["__init__", "fit", "partial_fit", "predict", "predict_proba", "score"],
        "Method": FOR_SUBCLASSES.split(),
    }
    for owner, names in members.items():
        exported |= {f"{owner}.{name}": getattr(exported[owner], name) for name in names}
    method = support.learner(method="er").method
    exported |= {f"Method.{name}": attrgetter(name)(method) for name in FOR_INSTANCES.split()}
    for name, value in exported.items():
        yield f"python {name}"
        if inspect.isroutine(value):
            arguments = inspect.signature(value).parameters.values()
            for place, argument in enumerate(a for a in arguments if a.name != "self"):
                where = place if argument.kind is argument.POSITIONAL_OR_KEYWORD else "*"
                yield f"python {name} {where} {argument.name}"


def command_line():
    for name, command in cli.commands.items():
        yield f"command {name}"
        yield from (f"command {name} {opt}" for param in command.params for opt in param.opts)
    yield from (f"setting method {name}" for name in METHODS)
    for name, item in DECLARED.items():
        yield f"setting {name}"
        choices = [choice for kind in get_args(item.type) for choice in get_args(kind) or [kind]]
        yield from (f"setting {name} {choice}" for choice in choices if isinstance(choice, str))


def records():
    yield from (f"topic {topic}" for topic in Topic)
    relabel, removals = (
        Relabel("id", "a", b"image", "b", Split.VAL, group="g"),
        (Remove("id"), Remove("id", True)),
    )
    for item in *Marker, relabel, *removals, Retire("a", "b"), Unmerge("a", "b"):
        headers = item.record().headers
        yield from (f"record {headers['kind'].decode()} {header}" for header in headers)
    sample = Sample("id", b"", "a", Split.VAL, group="g")
    yield from (f"record sample {header}" for header in sample.record().headers)
    details = feedback.Details("sure", 0, 0, 0, [], "", b"")
    predicted = feedback.prediction("id", b"", "a", 1, 0, details)
    yield from (f"record prediction {header}" for header in predicted.headers)
    frame = Frame("id", b"", "camera", 1, "sensor")
    yield from (f"record frame {header}" for header in frame.record().headers)
    yield from (f"record prediction {header}" for header in frame.answer_headers())
    yield from (f"message reports {f.encode_name}" for f in msgspec.structs.fields(Report))


def json_fields(part, schemas):
    """The fields, at any depth, of the bodies in a part of the OpenAPI description."""
    if isinstance(part, dict):
        yield from part.get("properties", ())
        if "$ref" in part:
            yield from json_fields(schemas[part["$ref"].rpartition("/")[2]], schemas)
        part = [*part.values()]
    for item in part if isinstance(part, list) else ():
        yield from json_fields(item, schemas)


def routes(api):
    described = api.get("/openapi.json").json()
    schemas = described["components"]["schemas"]
    for path, verbs in described["paths"].items():
        for verb, route in verbs.items():
            yield f"route {verb} {path}"
            yield from (f"route {verb} {path} {p['name']}" for p in route.get("parameters", []))
            replies = [reply for code, reply in route["responses"].items() if code < "400"]
            fields = json_fields([route.get("requestBody"), replies], schemas)
            yield from (f"json {verb} {path} {field}" for field in fields)
    yield from (f"json answer {name}" for name in feedback.Answer.__struct_fields__)
    yield from (f"json error {name}" for name in schemas["Problem"]["properties"])


def metrics(api, assessed):
    """From an API that has a value for each."""
    numbers = {name: 1.0 for name, kind in get_type_hints(Report).items() if kind == float | None}
    one = ClassReport(name="a", samples_seen=1, samples_in_memory=1, recall=1.0)
    library = LibraryStatus(
        **dict.fromkeys(LibraryStatus.__struct_fields__, 1) | {"available": True}
    )
    api.hear(Report(classes=(one,), losses={"term": 1.0}, library=library, scored=1, **numbers))
    api.hear(
        Tally(
            partition=0,
            time=time.time(),
            pending=1,
            counts=Counts(recent=[(True, 1.0)]),
            short_window=1.0,
        )
    )
    api.with_camera().announce(1, *assessed)
    api.context.frames.answer_batch()
    api.context.monitor.retention_used = 0.5  # Only Kafka has a retention.
    for family in text_string_to_metric_families(api.get("/metrics").text):
        for sample in family.samples:
            if not sample.name.endswith("_created"):
                yield " ".join(["metric", sample.name, *sorted(sample.labels)])


def pinned():
    return set(PINNED.read_text(encoding="utf-8").splitlines())


def words_in_docs():
    """What the user docs and the examples write as code, and the settings' listed choices."""
    pages = [support.ROOT / "README.md", *(support.ROOT / "docs").rglob("*.md")]
    text = "\n".join(p.read_text("utf-8") for p in pages if p.name not in FOR_DEVELOPERS)
    examples = [path.read_text("utf-8") for path in (support.ROOT / "examples").glob("*.py")]
    code = " ".join(re.findall(r"```.*?```|`[^`\n]+`|\| one of [^|]+", text, re.DOTALL) + examples)
    patterns = r"\w+", r"[\w+-]+", r"/[\w/{}]*"
    words = {word for pattern in patterns for word in re.findall(pattern, code)}
    settings = {*words, *re.findall(r"kafka\.\w+", code)}
    return words | {re.sub(r"[-.]", "_", word.removeprefix("--")) for word in settings}


def words_of(line):
    """The words that the docs need in order to show a pinned name."""
    kind, *parts = line.split()
    if kind == "python":
        return {word for word in re.findall(r"[a-zA-Z_]\w*", line)[1:] if word != "__init__"}
    if kind == "metric":
        name = re.sub(r"^onstream_|_(bucket|count|sum)$", "", parts[0])
        return {name, *parts[1:]} - {"le"}
    return set(parts[1:] if kind in ("route", "json", "record") else parts)


def test_every_pinned_name_exists(api, assessed):
    names = {*python(), *command_line(), *records(), *routes(api), *metrics(api, assessed)}
    assert not pinned() - names, "users rely on these: keep them working"


def test_every_pinned_name_is_shown_in_the_docs():
    shown = words_in_docs()
    assert not {line for line in pinned() if words_of(line) - shown}


def test_every_export_is_pinned():
    assert {f"python {name}" for name in onstream.__all__} <= pinned()
