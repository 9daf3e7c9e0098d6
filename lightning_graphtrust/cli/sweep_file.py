"""A sweep file in W&B's format: its trials, and the command line of each."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product
from random import Random
from typing import Any

from lightning_graphtrust.cli import sweep_space
from lightning_graphtrust.cli.configs import find_config, load_config
from lightning_graphtrust.errors import require, require_choice, require_count, warn
from lightning_graphtrust.report.comparison import Entry

Parameters = dict[str, Any]
_MACROS = ("${args}", "${args_no_equals}", "${args_no_boolean_flags}")
_VARIABLE = re.compile(r"\$\{envvar:([^}]*)\}")


@dataclass(frozen=True)
class SweepFile:
    """``command`` holds the words after ``fit``, and ``parameters`` each flag's values or distribution."""

    method: str
    parameters: dict[str, sweep_space.Spec]
    command: list[str]
    metric: dict[str, Any]
    run_cap: int | None

    @classmethod
    def read(cls, name: str) -> SweepFile:
        content = json.loads(json.dumps(load_config(find_config(name)), default=str))
        method, metric = content.get("method"), content.get("metric") or {}
        require(
            method in ("grid", "random"),
            f"{name} has the method {method}, but a local sweep is grid or random. For bayes, use `wandb sweep`.",
        )
        require(isinstance(metric, dict), f"The metric in {name} must have a name and a goal.")
        require_choice("The metric's goal", metric.get("goal", "minimize"), ("minimize", "maximize"))
        command = content.get("command") or ["fit", "${args}"]
        require(isinstance(command, list) and "fit" in command, f"The command in {name} must be a list that runs fit.")
        words = [str(word) for word in command[command.index("fit") + 1 :]]
        macros = [word for word in words if word.startswith("${") and not _VARIABLE.search(word)]
        require(
            len(macros) == 1 and macros[0] in _MACROS,
            f"After fit, the command in {name} must have one macro for the parameters: {', '.join(_MACROS)}.",
        )
        if "early_terminate" in content:
            warn("A local sweep runs every trial to its end, and ignores early_terminate.")
        return cls(method, dict(_flat(content.get("parameters"), name)), words, metric, content.get("run_cap"))

    def trials(self, count: int | None, seed: int) -> list[Parameters]:
        """A larger ``count`` only adds trials at the end, so a sweep can be extended."""
        count = self.run_cap if count is None else count
        if count is not None:
            require_count("The number of trials", count)
        if self.method == "grid":
            axes = [sweep_space.grid(name, spec) for name, spec in self.parameters.items()]
            return [dict(zip(self.parameters, values, strict=True)) for values in islice(product(*axes), count)]
        require(count, "A random sweep has no end. Pass --count, or give the file a run_cap.")
        return [
            {name: sweep_space.draw(name, spec, Random(f"{seed}/{n}/{name}")) for name, spec in self.parameters.items()}
            for n in range(count or 0)
        ]

    def arguments(self, parameters: Parameters, settings: Sequence[str] = ()) -> list[str]:
        """What ``wandb agent`` would pass to fit, with ``settings`` just before the trial's own parameters."""
        words: list[str] = []
        for word in self.command:
            if word in _MACROS:
                words += [*settings, *(flag for pair in parameters.items() for flag in _flags(word, *pair))]
            else:
                words.append(_VARIABLE.sub(lambda match: os.environ.get(match[1], match[1]), word))
        return words

    def best(self, entries: Sequence[Entry]) -> dict[str, Any] | None:
        """The trial that does best by the file's metric, if it has one."""
        if not entries or "name" not in self.metric:
            return None
        name = str(self.metric["name"])
        figures = {entry.name: entry.report.metrics().get(name.replace("/", "_")) for entry in entries}
        values = {trial: value for trial, value in figures.items() if value is not None}
        if not values:
            warn(f"No trial's report has the metric {name}, so none is named the best.")
            return None
        best = (max if self.metric.get("goal") == "maximize" else min)(values, key=values.__getitem__)
        return {"name": best, "metric": name, "value": values[best]}


def _flat(parameters: Any, file: str, prefix: str = "") -> Iterator[tuple[str, sweep_space.Spec]]:
    require(isinstance(parameters, dict) and parameters, f"{file} has no parameters to sweep.")
    for name, spec in parameters.items():
        require(isinstance(spec, dict), f"{prefix}{name} in {file} needs `value`, `values` or a distribution.")
        if "parameters" in spec:
            yield from _flat(spec["parameters"], file, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", spec


def _flags(macro: str, name: str, value: Any) -> list[str]:
    text = "null" if value is None else str(value)
    if macro == "${args_no_boolean_flags}" and isinstance(value, bool):
        return [f"--{name}"] * value
    return [f"--{name}", text] if macro == "${args_no_equals}" else [f"--{name}={text}"]
