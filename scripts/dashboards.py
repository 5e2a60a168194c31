"""Write the Grafana dashboards, with Grafana's own SDK. `make docs` runs this.

Every API replica repeats the learner's figures, so those take the `max`. Requests are summed.
"""

import json
import re
from pathlib import Path

from grafana_foundation_sdk.builders import (
    bargauge,
    common,
    dashboard,
    prometheus,
    stat,
    timeseries,
)
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as models

FOLDER = Path(__file__).parents[1] / "deploy" / "grafana" / "dashboards"
SOURCE = options.DataSourceRef(type_val="prometheus", uid="prometheus")
SHARE = "percentunit"

# A panel with no data shows the reason, by the first of these metrics that its queries name.
WHY_EMPTY = {
    "current_accuracy": "Not known: label some photos in Review",
    "estimated_accuracy": "Too few labels so far",
    "verdicts": "No prediction was asked for",
    "served_accuracy|label_delay": "No late label has been given yet",
    "accuracy|a_auc|class_recall": "No held-out sample has been scored yet",
    "klr|kgr": "Needs held-out answers from two times",
    "lambda": "Only methods with a teacher have λ",
    "loss": "No gradient step yet. Method frozen takes none",
    "http_request_duration": "No prediction was asked for",
    "checkpoint_timestamp|model_timestamp": "None has been written yet",
    "class_": "No class has been learned yet",
    "frames_lag": "The bus does not allow the topic frames, or its group",
    "library_": "The library is turned off",
    "camera_|sensor_": "No camera is configured. With a token, Prometheus needs it for states",
    "outlet_": "Neither --mqtt nor --webhook is given",
    "retention_used": "This bus never deletes unread samples",
}
NO_DATA = "Prometheus has no data from the API"

# A classifier's own series, with the function of a range that is around it, if any.
OWN_SERIES = re.compile(
    r"\w+\(onstream_[^()]*\]\)|onstream_(?!camera_|sensor_|outlet_)\w+(\{[^}]*\})?"
)
# The series of `default` have no such label, which this matches as no selector could.
IF_CHOSEN = r'(\g<0> and on (classifier) onstream_classifier_info{name="$classifier"})'

Panel = stat.Panel | timeseries.Panel | bargauge.Panel


def described(panel, title, about, unit, width, height, queries, *, instant=False):
    """`queries` maps each legend to its expression."""
    panel.title(title).description(about).unit(unit).span(width).height(height).datasource(SOURCE)
    for ref, (legend, expr) in zip("ABCDE", queries.items(), strict=False):
        query = prometheus.Dataquery().ref_id(ref).legend_format(legend)
        query.expr(OWN_SERIES.sub(IF_CHOSEN, expr))
        panel.with_target(query.instant() if instant else query.range())
    asked = " ".join(queries.values())
    reasons = (why for names, why in WHY_EMPTY.items() if re.search(f"onstream_({names})", asked))
    return panel.no_value(next(reasons, NO_DATA))


def colours(mode, fixed=None):
    scheme = dashboard.FieldColor().mode(models.FieldColorModeId(mode))
    return scheme.fixed_color(fixed) if fixed else scheme


def latest():
    return common.ReduceDataOptions().calcs(["lastNotNull"])


def figure(title, about, expr, unit="short", colour="blue") -> stat.Panel:
    panel = described(stat.Panel(), title, about, unit, 4, 4, {title: expr})
    panel.reduce_options(latest()).color_scheme(colours("fixed", colour))
    return panel.decimals(1) if unit == SHARE else panel


def light(title, about, expr, words: dict[int, tuple[str, str]], otherwise="red") -> stat.Panel:
    """Shows a word and a colour for each of these values."""
    shown = {
        str(value): models.ValueMappingResult(text=text, color=colour)
        for value, (text, colour) in words.items()
    }
    return (
        described(stat.Panel(), title, about, "none", 4, 4, {title: expr}, instant=True)
        .reduce_options(latest())
        .color_scheme(colours("fixed", otherwise))
        .graph_mode(options.BigValueGraphMode.NONE)
        .mappings([models.ValueMap(options=shown)])
    )


def chart(title, about, queries, unit="short", width=12, *, stacked=False) -> timeseries.Panel:
    legend = common.VizLegendOptions().show_legend(True).placement(options.LegendPlacement.BOTTOM)
    tooltip = common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI)
    stacking = options.StackingMode.NORMAL if stacked else options.StackingMode.NONE
    # Colours that follow the name keep a class the same from panel to panel.
    by_class = "{{class}}" in queries
    return (
        described(timeseries.Panel(), title, about, unit, width, 8, queries)
        .color_scheme(colours("palette-classic-by-name" if by_class else "palette-classic"))
        .legend(legend.display_mode(options.LegendDisplayMode.LIST))
        .tooltip(tooltip.sort(options.SortOrder.DESCENDING))
        .stacking(common.StackingConfig().mode(stacking))
        .show_points(options.VisibilityMode.NEVER)
        .line_width(1 if by_class else 2)
        .fill_opacity(60 if stacked else 15)
        .min(0)
    )


def bars(title, about, expr, unit, width) -> bargauge.Panel:
    return (
        described(bargauge.Panel(), title, about, unit, width, 8, {"{{class}}": expr}, instant=True)
        .reduce_options(latest())
        .display_name("${__field.labels.class}")  # or else a lone bar has no name
        .orientation(options.VizOrientation.HORIZONTAL)
        .display_mode(options.BarGaugeDisplayMode.BASIC)
        .min(0)
    )


def board(name: str, panels: list[Panel]) -> models.Dashboard:
    others = dashboard.DashboardLink("onstream").type(models.DashboardLinkType.DASHBOARDS)
    builder = (
        dashboard.Dashboard(f"onstream: {name}")
        .uid(f"onstream-{name}")
        .tags(["onstream"])
        .link(others.tags(["onstream"]).keep_time(True).placement(None))  # and not in a menu
        .refresh("5s")
        .time("now-10m", "now")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
    )
    if name != "sensors":
        builder.with_variable(
            dashboard.QueryVariable("classifier")
            .datasource(SOURCE)
            .query("label_values(onstream_classifier_info, name)")
            .current(models.VariableOption(text="default", value="default"))
            .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        )
    for number, panel in enumerate(panels, 1):
        builder.with_panel(panel.id(number))
    return builder.build()


def rate(counter: str, by: str = "") -> str:
    """After a crash the learner's counters step back, which `rate` would show as a huge spike."""
    slope = f"clamp_min(deriv(onstream_{counter}_total[$__rate_interval]), 0)"
    return f"max by ({by}) ({slope})" if by else f"max({slope})"


def with_interval(legend: str, metric: str, source: str = "") -> dict[str, str]:
    only = f'{{source="{source}"}}' if source else ""
    lines = {legend: "", "Low": "_low", "High": "_high"}
    return {name: f"max(onstream_{metric}{end}{only})" for name, end in lines.items()}


def learning() -> list[Panel]:
    current, a_auc = "min(onstream_current_accuracy)", "max(onstream_a_auc)"
    # A ratio of over 1 comes from a model that knew next to nothing.
    klr, kgr = "max(onstream_klr <= 1)", "max(onstream_kgr <= 1)"
    lost = "The share of what the model knew that it lost, in the latest interval."
    gained = "The share of what the model did not know that it gained, in the latest interval."
    tier = 'max by (class) (onstream_class_memory_samples{{tier="{}"}})'
    return [
        figure("Accuracy", "On the current traffic, as on the page.", current, SHARE),
        figure("A_AUC", "Mean accuracy over the whole stream.", a_auc, SHARE),
        figure("KLR", lost, klr, SHARE, "red"),
        figure("KGR", gained, kgr, SHARE, "green"),
        figure("Samples", "Learned so far.", "max(onstream_samples_total)", colour="purple"),
        figure("Classes", "Found in the stream.", "max(onstream_classes)", colour="purple"),
        chart(
            "What is arriving",
            "Samples learned a second, by class.",
            {"{{class}}": rate("class_samples", by="class")},
            width=16,
        ),
        bars(
            "Recall by class",
            "On held-out samples.",
            "max by (class) (onstream_class_recall)",
            SHARE,
            8,
        )
        .max(1)
        .color_scheme(colours("continuous-RdYlGr")),
        chart(
            "Accuracy",
            "On held-out samples, with its 95% interval and its mean so far.",
            with_interval("Held-out", "accuracy") | {"A_AUC": a_auc},
            SHARE,
            8,
        ).max(1),
        chart(
            "Samples scored",
            "The held-out samples behind that accuracy.",
            {"Held-out": "max(onstream_accuracy_samples)"},
            width=4,
        ),
        chart("Knowledge gained and lost", f"{gained} {lost}", {"KGR": kgr, "KLR": klr}, SHARE),
        chart(
            "Accuracy of what was served",
            "By the latest late labels, with its 95% interval. Review has their count.",
            with_interval("Late labels", "estimated_accuracy", "late labels")
            | {"Late labels": "max(onstream_served_accuracy)"},
            SHARE,
            8,
        ).max(1),
        chart(
            "Label delay",
            "The time from a prediction to its late label.",
            {"Median": "max(onstream_label_delay_median_seconds)"},
            "s",
            8,
        ),
        chart(
            "Late labels",
            "Labels a second, by outcome.",
            {"{{outcome}}": rate("feedback", by="outcome")},
            width=8,
            stacked=True,
        ),
        chart(
            "Short-term memory",
            "The FIFO of the newest samples.",
            {"{{class}}": tier.format("short")},
            stacked=True,
        ),
        chart(
            "Long-term memory",
            "What is kept of the samples that left the FIFO.",
            {"{{class}}": tier.format("long")},
            stacked=True,
        ),
        chart(
            "λ",
            "The weight of the labels against the teacher. It falls as the teacher grows sure.",
            {"λ": "max(onstream_lambda)"},
        ).max(1),
        chart(
            "Losses",
            "Each term as it is weighted, over the last 50 updates or so.",
            {"{{term}}": "max by (term) (onstream_loss)"},
        ),
    ]


def review() -> list[Panel]:
    def by_source(end: str) -> str:
        return f"max by (source) (onstream_estimated_accuracy{end})"

    verdicts = "rate(onstream_verdicts_total[5m])"
    return [
        chart(
            "Verdicts",
            "Shares of the last five minutes' answers. Unknowns rise when the images change.",
            {"{{verdict}}": f"sum by (verdict) ({verdicts}) / scalar(sum({verdicts}))"},
            SHARE,
            stacked=True,
        ).max(1),
        chart(
            "Review queue",
            "Predictions that wait for a label.",
            {"Waiting": "max(onstream_review_waiting)"},
            width=6,
        ),
        chart(
            "Reviewed",
            "Labels a second that the queue asked for, besides audits.",
            {"Labels": rate("reviewed")},
            width=6,
        ),
        chart(
            "Current accuracy",
            "With its 95% interval. After a shift it has a gap, until there are enough audits.",
            with_interval("Accuracy", "current_accuracy"),
            SHARE,
            8,
        ).max(1),
        chart(
            "Accuracy by source",
            "Every estimate for the served model, with its 95% interval. Only audits are unbiased.",
            {
                "{{source}}": by_source(""),
                "{{source}}, low": by_source("_low"),
                "{{source}}, high": by_source("_high"),
            },
            SHARE,
            8,
        ).max(1),
        chart(
            "Photos scored",
            "The count behind each estimate.",
            {"{{source}}": by_source("_samples")},
            width=8,
        ),
        chart(
            "Shifts",
            "1 while a camera's recent photos are unlike those that were taught.",
            {"Shifted {{camera}}": "max by (camera) (onstream_shifted)"},
        ),
        chart(
            "Labels needed",
            "From Review, roughly, until the accuracy is known.",
            {"Labels": "max(onstream_labels_needed)"},
        ),
    ]


def operations() -> list[Panel]:
    up = {0: ("Down", "red"), 1: ("Up", "green")}
    lag, requests = "max(onstream_lag_records)", "onstream_http_requests_total"
    failures = requests + '{status!~"2.."}'
    ages = {
        "Model": "time() - min(onstream_model_timestamp_seconds)",
        "Checkpoint": "time() - max(onstream_checkpoint_timestamp_seconds)",
    }
    buckets = 'onstream_http_request_duration_seconds_bucket{route="/predict"}'
    latency = {
        f"p{percent}": f"histogram_quantile({percent / 100}, "
        f"sum by (le) (rate({buckets}[$__rate_interval])))"
        for percent in (50, 90, 99)
    }
    return [
        light("Learner", "Whether the learner is reporting.", "max(onstream_learner_up)", up),
        light("Bus", "Whether every API can read and write the bus.", "min(onstream_bus_up)", up),
        light(
            "Alerts",
            "Firing now. Prometheus lists them at /alerts.",
            'count(ALERTS{alertname=~"Onstream.*",alertstate="firing"}) or vector(0)',
            {0: ("None", "green")},
        ),
        figure("Lag", "Records yet to be learned.", lag, colour="orange"),
        figure("Model age", "Since the served model was published.", ages["Model"], "s"),
        figure("Checkpoint age", "Since the learner last saved.", ages["Checkpoint"], "s"),
        chart(
            "Learning speed",
            "Samples learned and gradient steps taken, a second.",
            {"Samples": rate("samples"), "Updates": rate("updates")},
            width=8,
        ),
        chart("Lag", "Records yet to be learned.", {"Records": lag}, width=4),
        chart(
            "Retention used",
            "How close the unread samples are to the size or the age at which Kafka deletes them.",
            {"Unread": "max(onstream_retention_used)"},
            SHARE,
            4,
        ).max(1),
        chart(
            "Rejects and failures",
            "Events a second.",
            {
                "Rejected records": rate("samples_rejected"),
                "Repeated ids": rate("samples_repeated"),
                "Dropped updates": rate("updates_dropped"),
                "Failed checkpoints": rate("checkpoint_failures"),
            },
            width=8,
        ),
        chart(
            "Requests",
            "Answered, whatever their status.",
            {"{{route}}": f"sum by (route) (rate({requests}[$__rate_interval]))"},
            "reqps",
            8,
        ),
        chart(
            "Errors",
            "A 4xx is the caller's mistake. A 503 means no model yet, or no bus.",
            {"{{status}}": f"sum by (status) (rate({failures}[$__rate_interval]))"},
            "reqps",
            8,
        ),
        chart("Prediction latency", "Of /predict.", latency, "s", 8),
        chart(
            "Frames",
            "Taken from the topic, a second. Those with no model wait for a label.",
            {"{{outcome}}": "sum by (outcome) (rate(onstream_frames_total[$__rate_interval]))"},
        ),
        chart(
            "Frames waiting",
            "Frames that no replica has answered yet.",
            {"Frames": "max(onstream_frames_lag_records)"},
        ),
        chart("Age", "Of the served model, and of the last checkpoint.", ages, "s", 8),
        chart(
            "Model held back",
            "1 while a model is pinned, or the newest is withheld.",
            {name.title(): f"max(onstream_model_{name})" for name in ("pinned", "withheld")},
            width=8,
        ).max(1),
        chart(
            "The join",
            "Ids in the join's table, and predictions that went unrecorded since each API started.",
            {
                "Pending": "max(onstream_join_pending)",
                "Dropped": "sum(onstream_predictions_dropped_total)",
            },
            width=8,
        ),
        chart(
            "Library size",
            "Its rows and images, and its cap.",
            {"Size": "max(onstream_library_bytes)", "Cap": "max(onstream_library_max_bytes)"},
            "decbytes",
        ),
        chart(
            "Not in the library",
            "Records yet to be stored, images that wait for room, and records that were lost.",
            {
                "Behind": "max(onstream_library_lag_records)",
                "Waiting": "max(onstream_library_waiting_samples)",
                "Lost": "max(onstream_library_lost_records_total)",
            },
        ),
    ]


def sensors() -> list[Panel]:
    def by(label: str, metric: str) -> dict[str, str]:
        return {f"{{{{{label}}}}}": f"min by ({label}) (onstream_{metric})"}

    states = {"{{sensor}}: {{state}}": "max by (sensor, state) (onstream_sensor_state)"}
    return [
        chart("States", "A band for as long as each holds.", states, width=24, stacked=True),
        chart("Cameras", "1 while online.", by("camera", "camera_online"), width=8).max(1),
        chart("Sensors", "1 while available.", by("sensor", "sensor_available"), width=8).max(1),
        chart("Outlets", "1 while one takes the states.", by("outlet", "outlet_up"), width=8).max(
            1
        ),
    ]


def files() -> dict[Path, str]:
    boards = {each.__name__: each() for each in (learning, review, operations, sensors)}
    return {
        FOLDER / f"{name}.json": json.dumps(board(name, panels), cls=JSONEncoder, indent=1) + "\n"
        for name, panels in boards.items()
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, encoding="utf-8")
