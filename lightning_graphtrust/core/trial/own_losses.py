"""The scores of a module whose loss is written by hand, so that no call of torch's shows them."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lightning_graphtrust.core.calls import ADVICE, Call, LogitsFn, as_rows, returned_by
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.forms import form_of
from lightning_graphtrust.core.modules import patched
from lightning_graphtrust.core.task import Task, has_labels, label_column
from lightning_graphtrust.core.trial.labels import confirmed, label_values
from lightning_graphtrust.core.trial.steps import LossCall, has_step, tensors_in
from lightning_graphtrust.core.trial.trial import Trial
from lightning_graphtrust.errors import require


class _Pass(NamedTuple):
    """A training step's loss, what its last call of ``forward`` returned, and whether that got the batch as it is."""

    loss: Tensor | None
    output: Any
    is_direct: bool


def unconfirmed(trial: Trial, task: Task, logits_fn: LogitsFn | None) -> tuple[Task, Call]:
    """Take what is returned, unless the training step shows that it uses something else."""
    values = label_values(trial.like) if has_labels(trial.like) else []
    if len(values) > 1 and trial.run("training_step").loss is None:  # It may take only the labels that occur.
        trial.relabel(values[0], values[-1])
    module, graph = trial.module, trial.graph
    with trial.seeded():
        raw = as_rows(returned_by(module, graph.copy(), logits_fn), module, graph, task)
    if logits_fn is None and has_step(module, "training_step") and has_labels(graph):
        _require_supervised(trial)
        reason = _doubt(trial, raw, task)
        require(
            reason is None,
            f"The scores of {type(module).__name__} are ambiguous: none of torch's losses compares them with the "
            f"labels of all rows, and {reason}. {ADVICE}",
        )
        if task.classifies:
            sized = replace(task, num_outputs=max(2, raw.size(1)))
            task = confirmed(trial, sized, lambda labelled: _favoured_class(_training_pass(trial, labelled), raw))
    call = Call(form=form_of(graph))
    if task.kind == "regression" or (task.classifies and raw.size(1) > 1):
        return task, replace(call, probabilities=task.classifies and sum_to_one(raw))
    with trial.seeded(), suppress(Exception):  # Large features drive a logit out of the range of a probability.
        loud = returned_by(module, graph.copy().with_nodes(x=100 * graph.x), logits_fn)
        raw = torch.cat([raw, as_rows(loud, module, graph, task)])
    return task, replace(call, probabilities=bool(((raw >= 0) & (raw <= 1)).all()))


def before_sigmoid(trial: Trial, task: Task) -> Call | None:
    """In link prediction: the logits that follow the pairs, and that the loss drives up."""
    graph = trial.labelled(1, 1)
    run, rows = trial.run("training_step", graph), task.num_rows(graph)
    if run.loss is None or not run.loss.requires_grad:
        return None
    backwards = graph.keep_edges(torch.arange(graph.num_edges, device=graph.x.device).flip(0))
    for call, other in zip(run.calls, trial.run("training_step", backwards, seed=1).calls, strict=False):
        ours, flipped = call.scores.flatten()[:rows], other.scores.flatten()[:rows].flip(0)
        is_column = call.scores.requires_grad and call.scores.shape[1:].numel() == 1 and len(ours) == rows
        if is_column and torch.allclose(ours, flipped, atol=1e-4):
            slope = torch.autograd.grad([run.loss], call.scores, allow_unused=True, retain_graph=True)[0]
            if slope is not None and (slope[:rows] <= 0).all():
                return through_step(graph, "training_step", call, call.compares == "probabilities")
    return None


def through_step(graph: Graph, step: str, loss: LossCall, probabilities: bool) -> Call:
    name = label_column(graph)
    y = torch.as_tensor((graph.nodes | graph.edges)[name])
    return Call(step, [loss.compares, loss.number], probabilities, [name, str(y.dtype), *y.shape[1:]], form_of(graph))


def sum_to_one(scores: Tensor) -> bool:
    return scores.size(1) > 1 and bool((scores >= 0).all() and ((scores.sum(1) - 1).abs() < 1e-2).all())


def _require_supervised(trial: Trial) -> None:
    values = label_values(trial.like)
    highs = [trial.low, trial.low + 1, *values[:1], *values[-1:]]
    losses = [trial.run("training_step", trial.labelled(trial.low, high)).loss for high in highs]
    require(
        any(loss is None for loss in losses) or len({loss.item() for loss in losses if loss is not None}) > 1,
        f"The loss of {type(trial.module).__name__} does not depend on the labels, so it shows no task. For link "
        "prediction, put the pairs in `edge_label_index`, as RandomLinkSplit does, and read them in the step.",
    )


def _doubt(trial: Trial, raw: Tensor, task: Task) -> str | None:
    """Why what ``forward`` returns may not be what the training step scores."""
    first, second = _training_pass(trial, trial.graph), _training_pass(trial, trial.graph, seed=1)
    if first.loss is None or not first.loss.requires_grad:
        is_wide = raw.size(1) > 2 * task.num_outputs
        return f"forward returns {raw.size(1)} columns for {task.num_outputs} in the labels" if is_wide else None
    if trial.parameters_behind(first.loss) - trial.parameters_behind(raw):
        return "its training step uses layers that forward does not"
    if all(isinstance(each.output, Tensor) and each.output.numel() == raw.numel() for each in (first, second)):
        is_same = first.is_direct and torch.allclose(first.output.reshape(raw.shape), raw, atol=1e-5)
        if not is_same and torch.allclose(first.output, second.output):  # Training noise is no part of the model.
            return "its training step calls forward with other arguments than their names suggest"
    return None


def _training_pass(trial: Trial, graph: Graph, seed: int = 0) -> _Pass:
    module, forward = trial.module, trial.module.forward
    seen: list[Any] = [None, []]

    def watched(*args: Any, **kwargs: Any) -> Any:
        seen[1] = tensors_in([args, kwargs])
        seen[0] = forward(*args, **kwargs)
        return seen[0]

    with patched(module, forward=watched):
        run = trial.run("training_step", graph, seed)
    return _Pass(run.loss, seen[0], all(any(each is own for own in run.given) for each in seen[1]))


def _favoured_class(done: _Pass, like: Tensor) -> float | None:
    """The class towards which the loss drives the first row."""
    output = done.output
    if done.loss is None or not (
        isinstance(output, Tensor) and output.requires_grad and output.numel() == like.numel()
    ):
        return None
    slope = torch.autograd.grad([done.loss], output, allow_unused=True)[0] if done.loss.requires_grad else None
    row = torch.zeros(1) if slope is None else slope.reshape(like.shape)[0]
    if not (row.isfinite().all() and row.any()):
        return None
    return float(row.argmin() if len(row) > 1 else row < 0)
