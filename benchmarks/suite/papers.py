"""The papers' own claims at preset `cpu`: SDP against its baselines, and online against offline.

Each figure comes from `onstream run`. Finished runs are kept.
"""

from collections.abc import Iterator
from statistics import mean

from harness import Bench, Table
from harness.scores import percent
from onstream.comparison.recipe import SEEDS, Recipe
from onstream_bench.live import Json
from onstream_learner.persistence.folder import safe_name

TABLES = ("baselines", "online-to-offline")
METHODS = "sdp", "clib", "icarl", "mir", "scr", "er", "der++", "gdumb", "finetune"
SCORES = {"a_auc": "A_AUC", "a_last": "A_last", "klr_avg": "KLR", "kgr_avg": "KGR"}


def measure(bench: Bench) -> Iterator[Table]:
    def runs(name: str, data: str, settings: Json) -> list[Json]:
        folder = bench.kept / safe_name(name)
        return [
            bench.run(folder / str(n), data=bench.data / data, seed=n, **settings) for n in SEEDS
        ]

    rows = []
    for method in METHODS:
        results = runs(method, "cifar10", {"preset": "cpu", "method": method})
        flops = mean(result["train_flops"] for result in results) / 1e12
        rows.append((f"`{method}`", *(percent(results, key) for key in SCORES), f"{flops:.1f}"))
    yield Table("baselines", ("Method", *SCORES.values(), "TFLOPs"), rows)

    recipe = Recipe.load("ucl-figure2b").scaled_down()
    rows = [
        (name, percent(runs(name, "cifar100", recipe.settings | settings), "a_last"))
        for name, settings in recipe.rows.items()
    ]
    yield Table("online-to-offline", ("`er`", "A_last"), rows)
