"""All that is wrong with a user's tables in one error, which ends with the flags that settle it.

A refusal may carry a fix: values for the options. ``diagnose`` applies the fixes and reads again until nothing new
turns up, so the flags that it prints have been tried on the tables.
"""

from __future__ import annotations

import json
import shlex
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from lightning_graphtrust.errors import GraphTrustError

if TYPE_CHECKING:
    from lightning_graphtrust.data.tables.options import TableOptions

Fix = dict[str, Any]  # By option. A list or a mapping is added to the user's own.
Result = TypeVar("Result")
_MOST_PASSES = 12
_MOST_SHOWN = 15


class Problem(NamedTuple):
    """Without ``offered``, the fix only gets the reading past the problem: the choice is the user's."""

    message: str
    fix: Fix | None = None
    offered: bool = True


class TableError(GraphTrustError):
    """One problem or several.

    Args:
        message: The first problem.
        fix: The options that settle it.
        offered: Whether to suggest them.
        basic: Whether it concerns the rows, ids or labels as a whole, so that other problems may be its echoes.
    """

    def __init__(self, message: str, fix: Fix | None = None, offered: bool = True, basic: bool = False) -> None:
        super().__init__(message)
        self.found, self.basic = [Problem(message, fix, offered)], basic


class Findings:
    """The problems of one pass over the tables."""

    def __init__(self) -> None:
        self.found: list[Problem] = []

    @contextmanager
    def collect(self, fix: Callable[[], Fix] | None = None) -> Iterator[None]:
        """Note a refusal in the block and go on after it. ``fix`` serves a refusal that brings none of its own."""
        try:
            yield
        except GraphTrustError as error:
            if getattr(error, "basic", False):
                raise
            self.found += [each._replace(fix=each.fix or (fix and fix())) for each in _problems_of(error)]

    def refuse(self) -> None:
        if self.found:
            error = TableError(self.found[0].message)
            error.found = self.found
            raise error


def diagnose(read: Callable[[TableOptions], Result], options: TableOptions) -> Result:
    """What ``read`` gives, or else one error with every problem."""
    try:
        return read(options)
    except TableError as error:
        latest = error.found
    seen: dict[str, Problem] = {}
    for _ in range(_MOST_PASSES):
        new = [problem for problem in latest if problem.message not in seen]
        seen |= {problem.message: problem for problem in new}
        if not any(problem.fix for problem in new):
            break
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                read(replace(options, **_merged(options, list(seen.values()))))
            latest = []
        except GraphTrustError as error:
            latest = _problems_of(error)
    raise GraphTrustError(_account(list(seen.values()), options, loads=not latest))


def _problems_of(error: GraphTrustError) -> list[Problem]:
    return error.found if isinstance(error, TableError) else [Problem(str(error))]


def _merged(options: TableOptions, problems: list[Problem]) -> Fix:
    values: Fix = {}
    for name, value in (item for problem in problems for item in (problem.fix or {}).items()):
        earlier = values.get(name, getattr(options, name))
        if isinstance(value, list):
            value = list(dict.fromkeys([*(earlier or ()), *value]))
        values[name] = dict(earlier) | value if isinstance(value, dict) else value
    return values


def _account(problems: list[Problem], options: TableOptions, loads: bool) -> str:
    settled = [problem for problem in problems if problem.fix and problem.offered]
    if len(problems) > _MOST_SHOWN:  # Those that need the user's hand go first.
        problems = sorted(problems, key=lambda problem: bool(problem.fix and problem.offered))
    lines = [f"{number}. {problem.message}" for number, problem in enumerate(problems[:_MOST_SHOWN], 1)]
    lines += [f"... and {len(problems) - _MOST_SHOWN:,} more."] * (len(problems) > _MOST_SHOWN)
    lines = [f"The tables have {len(problems):,} problems:", *lines] if len(problems) > 1 else [problems[0].message]
    if settled:
        flags = (f"--data.{name} {_spelt(value)}" for name, value in _merged(options, settled).items())
        whole = loads and len(settled) == len(problems)
        lines.append("The tables load with these flags:" if whole else "These flags settle some. The rest is for you:")
        lines.append("  " + " ".join(flags))
    return "\n".join(lines)


def _spelt(value: Any) -> str:
    return shlex.quote(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
