"""What a step makes of the labels before it compares its scores with them."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.task import Kind, Task
from lightning_graphtrust.core.trial.steps import LossCall
from lightning_graphtrust.core.trial.trial import Trial, label_rows
from lightning_graphtrust.errors import require

_MOST_VALUES = 200


def label_values(graph: Graph) -> list[float]:
    labels = label_rows(graph)
    return labels[labels.isfinite()].unique().tolist()


def first_rows(values: Tensor, rows: int, task: Task) -> Tensor:
    """As a matrix, with so many rows if it can be. In link prediction, a step adds pairs after the given ones."""
    values = values[:rows] if task.level == "edge" and values.dim() else values
    is_flat = values.dim() < 2 and not values.numel() % max(rows, 1)
    return values.reshape(rows if is_flat else len(values) if values.dim() else 1, -1 if values.numel() else 0)


def task_of(loss: LossCall, bits: Tensor, guess: Task, kind: Kind | None) -> Task | None:
    """The task, if the loss's target follows the made-up labels: all of them, one-hot or not, or one column."""
    rows = len(bits)
    if not loss.target.numel() or loss.target.requires_grad or not rows or loss.scores.numel() < rows:
        return None
    target = first_rows(loss.target, rows, guess).float()
    if len(target) != rows or len(first_rows(loss.scores, rows, guess)) != rows:
        return None
    kinds: dict[str, Kind] = {"classes": "multiclass", "values": "regression"}
    task = Task(guess.level, kind or kinds.get(loss.compares, "multilabel" if target.size(1) > 1 else "binary"), 2)
    if target.shape == bits.shape and torch.equal(target, bits):
        return task
    if bits.size(1) > 1 == target.size(1) and torch.equal(bits.argmax(1).float(), target.view(-1)):
        return replace(task, kind=kind or "multiclass")
    if target.size(1) > 1 == bits.size(1):
        target, task = target.argmax(1, keepdim=True).float(), replace(task, kind=kind or "multiclass")
    for column in [None] if target.shape == bits.shape else range(bits.size(1) if target.size(1) == 1 else 0):
        low, high = (target[(bits if column is None else bits[:, [column]]) == bit].unique() for bit in (0, 1))
        if len(low) == len(high) == 1 and low != high:
            units = {"scale": float(high - low), "shift": float(low)} if task.kind == "regression" else {}
            return replace(task, column=column, **units)  # type: ignore[arg-type]
    return None


def confirmed(trial: Trial, task: Task, first_target: Callable[[Graph], float | None]) -> Task:
    """The task with the step's own meaning for each label that occurs, or a refusal.

    Args:
        trial: Its first row has the label that is varied.
        task: As the made-up labels showed it.
        first_target: What the step makes of the first row's label in a graph. None if it skips the row, or fails.
    """
    if task.classifies and task.column is None and trial.bits.size(1) > 1:  # One-hot.
        return task
    real, top = label_rows(trial.like), 2 if task.kind == "multilabel" else task.num_outputs
    real = real if task.column is None else real[:, task.column]
    values = real[real.isfinite()].unique().tolist()

    def target_of(value: float) -> float | None:
        return first_target(trial.labelled(trial.low, value))

    if task.kind == "regression":
        for value in (3, *values[:1], *values[-1:]):
            expected, target = value * task.scale + task.shift, target_of(value)
            require_plain(target is None or abs(target - expected) <= 1e-2 * (1 + abs(expected)))
        return task
    few = values if len(values) <= _MOST_VALUES else values[:: len(values) // 20]
    targets = {value: target_of(value) for value in sorted({*few, *range(min(top + 1, _MOST_VALUES))})}
    classes = {value: round(t) for value, t in targets.items() if t is not None and -0.5 < t < top - 0.5}
    as_they_are = {value: round(value) if 0 <= round(value) < top else None for value in few}
    if all(targets[value] is None or classes.get(value) == own for value, own in as_they_are.items()):
        return task
    require_plain(few is values)
    return replace(task, classes=tuple((float(value), number) for value, number in classes.items()))


def require_plain(condition: object) -> None:
    require(
        condition,
        "The step transforms the labels before it compares with them, so the module's scores cannot be judged. Store "
        "the transformed targets in `y`.",
    )
