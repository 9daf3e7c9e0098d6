"""The metrics that a tracking service may be sent during a private run: a list of what is safe, not of what is not."""

import re
from collections.abc import Collection, Mapping
from typing import Any

_VALIDATION = re.compile(r"val([_/].*)?")
_COVERED_METRIC = re.compile(
    rf"epoch|step|lr-.*|{_VALIDATION.pattern}|privacy_(epsilon|delta|steps|noise_multiplier)|unlearning_num_shards|"
    "test_accuracy_without_training_nodes"
)


def covered(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a private run's metrics that are known not to come from its training nodes."""
    return {name: value for name, value in metrics.items() if _COVERED_METRIC.fullmatch(name)}


def other_validation(names: Collection[str], safe: Collection[str]) -> list[str]:
    """The validation scores among ``names`` that are not ``safe``, however Lightning or the report spells them."""

    def bare(name: str) -> str:
        return re.sub(r"^val[_/]|_(epoch|step)$", "", name)

    return [name for name in names if _VALIDATION.fullmatch(name) and bare(name) not in map(bare, safe)]
