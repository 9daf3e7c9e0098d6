"""Finding a module's scores: they are what its step feeds to the loss that compares with the labels.

Where ``forward`` returns the same, it is called. Otherwise the step itself is run as far as that loss.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lightning_graphtrust.core.calls import ADVICE, Call, LogitsFn, as_logits, as_rows, returned_by
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.container import MASKS
from lightning_graphtrust.core.graph.forms import form_of
from lightning_graphtrust.core.steps import LossCall, Trial, has_step
from lightning_graphtrust.core.task import Kind, Task, has_labels, label_column, stored_labels
from lightning_graphtrust.errors import GraphTrustError, require


class _Fed(NamedTuple):
    """The scores that one step gives its loss, as logits, and the way to get them again."""

    task: Task
    call: Call
    logits: Tensor


def find_scores(trial: Trial, guess: Task, kind: Kind | None, logits_fn: LogitsFn | None) -> tuple[Task, Call]:
    """The task and the way to call the module, or a refusal if they stay ambiguous.

    Args:
        trial: The module's copy, and the data to try it on.
        guess: The task that the labels suggest.
        kind: The kind of task, if the user has named it.
        logits_fn: The user's own way to get the scores.
    """
    like = trial.like
    if guess.level == "edge" and form_of(like)["pairs"] != "labelled":  # In the order in which the step joins them.
        trial.graph = _with_labels(trial.graph, torch.ones_like)
    trained = _fed_by(trial, "training_step", guess, kind) if has_labels(like) else None
    if (
        trained
        and (direct := _direct_call(trial, trained, logits_fn))
        and _needs_no_labels(trial, direct, trained, logits_fn)
    ):
        return trained.task, direct
    # Validation says better what is served, since training may add noise or a margin. A test step may write files.
    validated = _fed_by(trial, "validation_step", guess, kind) if has_labels(like) else None
    served = validated if validated and (not trained or validated.task.kind == trained.task.kind) else trained
    if served is None and guess.level == "edge" and logits_fn is None and (call := _before_sigmoid(trial, guess)):
        return replace(guess, kind="binary", num_outputs=2), call
    if served is None:
        return guess, _unconfirmed(trial, guess, logits_fn)
    direct = _direct_call(trial, served, logits_fn)
    if logits_fn:
        return served.task, direct or _unconfirmed(trial, served.task, logits_fn)
    for call in filter(None, [direct, trained and trained.call, served.call]):
        if _needs_no_labels(trial, call, served, None):
            return served.task, call
    if direct is None:
        raise GraphTrustError(
            f"The scores that {type(trial.module).__name__} feeds to its loss depend on the labels or masks, and its "
            f"forward returns others. {ADVICE}"
        )
    return served.task, direct


def _direct_call(trial: Trial, fed: _Fed, logits_fn: LogitsFn | None) -> Call | None:
    """The reading of what ``forward`` or ``logits_fn`` returns that gives these scores, if there is one."""
    return next((call for call, logits in _returned(trial, fed.task, logits_fn) if _close(logits, fed)), None)


def _needs_no_labels(trial: Trial, call: Call, fed: _Fed, logits_fn: LogitsFn | None) -> bool:
    """Whether the call gives these scores on a graph without labels and masks, as one to predict on may be."""
    graph = trial.graph.copy()
    nodes = {name: column for name, column in graph.nodes.items() if name not in (label_column(graph), *MASKS)}
    with suppress(Exception), trial.seeded():
        return _close(call.logits(trial.module, replace(graph, nodes=nodes), fed.task, logits_fn), fed)
    return False


def _fed_by(trial: Trial, step: str, guess: Task, kind: Kind | None) -> _Fed | None:
    """None unless the step compares the same scores with the labels of all rows in every run."""
    labels, calls = _labels(trial.graph), trial.run(step)[0]
    for number, loss in enumerate(calls):
        if (task := _task_of(loss, labels, guess, kind)) is None:
            continue
        if task.kind == "regression":
            tripled = _with_labels(trial.graph, lambda y: 3 * y)
            target = _first_rows(trial.run(step, tripled)[0][number].target, labels, guess)
            _require_plain_targets(
                torch.allclose(target.float(), task.targets(tripled)[_predicted(tripled)], atol=1e-3)
            )
        again = trial.run(step, seed=1)[0][number : number + 1]
        scores = [_first_rows(each.scores, labels, guess).detach() for each in (loss, *again)]
        if len(scores) < 2 or scores[0].shape != scores[1].shape or not torch.allclose(scores[0], scores[1], atol=1e-5):
            return None
        require(
            task.kind != "multiclass" or scores[0].size(1) > 1,
            f"The loss of {type(trial.module).__name__} needs one score for each of two or more classes, but gets one.",
        )
        probabilities = loss.compares == "probabilities" or (task.classifies and _sum_to_one(scores[0]))
        logits = as_logits(scores[0], task, probabilities)
        task = replace(task, num_outputs=logits.size(1))
        if task.classifies:
            _require_plain_classes(trial, step, number, task, loss.target)
        return _Fed(task, _through_step(trial.graph, step, loss, probabilities), logits)
    if any(loss.compares == "values" for loss in calls):
        others = trial.run(step, _with_labels(trial.graph, lambda y: 3 * y))[0]
        same_size = [(a, b) for a, b in zip(calls, others, strict=False) if a.target.numel() == labels.numel()]
        _require_plain_targets(all(torch.equal(a.target, b.target) for a, b in same_size if a.compares == "values"))
    return None


def _before_sigmoid(trial: Trial, task: Task) -> Call | None:
    """In link prediction with a loss of its own: the logits that follow the pairs, and that the loss drives up."""
    graph = _with_labels(trial.graph, torch.ones_like)
    calls, loss = trial.run("training_step", graph)
    others = trial.run(
        "training_step", graph.keep_edges(torch.arange(graph.num_edges, device=graph.x.device).flip(0)), 1
    )[0]
    rows = task.num_rows(graph)
    if loss is None or not loss.requires_grad:
        return None
    for call, other in zip(calls, others, strict=False):
        ours, flipped = call.scores.flatten()[:rows], other.scores.flatten()[:rows].flip(0)
        is_column = call.scores.requires_grad and call.scores.shape[1:].numel() == 1 and len(ours) == rows
        if is_column and torch.allclose(ours, flipped, atol=1e-4):
            slope = torch.autograd.grad([loss], call.scores, allow_unused=True, retain_graph=True)[0]
            if slope is not None and (slope[:rows] <= 0).all():
                return _through_step(graph, "training_step", call, call.compares == "probabilities")
    return None


def _through_step(graph: Graph, step: str, loss: LossCall, probabilities: bool) -> Call:
    name = label_column(graph)
    y = torch.as_tensor((graph.nodes | graph.edges)[name])
    return Call(step, [loss.compares, loss.number], probabilities, [name, str(y.dtype), *y.shape[1:]], form_of(graph))


def _task_of(loss: LossCall, labels: Tensor, guess: Task, kind: Kind | None) -> Task | None:
    """The task, if the loss's target is the labels: as they are, one-hot or not, or one column scaled and shifted."""
    if loss.compares == "nothing" or loss.target.requires_grad or not len(labels) or loss.scores.numel() < len(labels):
        return None
    target = _first_rows(loss.target, labels, guess).float()
    if len(target) != len(labels) or len(_first_rows(loss.scores, labels, guess)) != len(labels):
        return None
    kinds: dict[str, Kind] = {"classes": "multiclass", "values": "regression"}
    task = Task(guess.level, kind or kinds.get(loss.compares, "multilabel" if target.size(1) > 1 else "binary"), 2)
    if target.shape == labels.shape and torch.equal(target if task.kind == "regression" else target.round(), labels):
        return task
    narrow, wide = sorted([target, labels], key=lambda each: each.size(1))
    if narrow.size(1) == 1 < wide.size(1) and torch.equal(wide.argmax(1).float(), narrow.view(-1)):
        return replace(task, kind=kind or "multiclass")
    for column, bits in enumerate(labels.T if target.size(1) == 1 else ()):
        low, high = (target[bits == value].unique() for value in (0, 1))
        if len(low) == len(high) == 1 and low != high:
            picked = column if labels.size(1) > 1 else None
            return replace(task, column=picked, scale=float(high - low), shift=float(low))
    return None


def _unconfirmed(trial: Trial, task: Task, logits_fn: LogitsFn | None) -> Call:
    """No loss of torch's shows the scores, so take what is returned, unless the step shows that it uses others."""
    module, graph = trial.module, trial.graph
    call = Call(form=form_of(graph))
    with trial.seeded():
        raw = as_rows(returned_by(module, graph.copy(), logits_fn), module, graph, task)
    if logits_fn is None and has_step(module, "training_step") and has_labels(graph):
        reason = _doubt(trial, raw, task)
        require(
            reason is None,
            f"The scores of {type(module).__name__} are ambiguous: none of torch's losses compares them with the "
            f"labels of all rows, and {reason}. {ADVICE}",
        )
    if task.kind == "regression" or (task.classifies and raw.size(1) > 1):
        return replace(call, probabilities=task.classifies and _sum_to_one(raw))
    with trial.seeded(), suppress(Exception):  # Large features drive a logit out of the range of a probability.
        loud = returned_by(module, graph.copy().with_nodes(x=100 * graph.x), logits_fn)
        raw = torch.cat([raw, as_rows(loud, module, graph, task)])
    return replace(call, probabilities=bool(((raw >= 0) & (raw <= 1)).all()))


def _doubt(trial: Trial, raw: Tensor, task: Task) -> str | None:
    """Why what ``forward`` returns may not be what the training step scores."""
    module, forward, outputs = trial.module, trial.module.forward, []

    def watched(*args: Any, **kwargs: Any) -> Any:
        outputs.append(forward(*args, **kwargs))
        return outputs[-1]

    vars(module)["forward"] = watched
    try:
        (_, loss), _ = trial.run("training_step"), trial.run("training_step", seed=1)
    finally:
        vars(module)["forward"] = forward
    if loss is None or not loss.requires_grad:
        is_wide = raw.size(1) > 2 * task.num_outputs
        return (
            f"forward returns {raw.size(1)} columns, where the labels suggest {task.num_outputs}" if is_wide else None
        )
    if _parameters_behind(loss, module) - _parameters_behind(raw, module):
        return "its training step uses layers that forward does not"
    seen = [each.reshape(raw.shape) for each in outputs if isinstance(each, Tensor) and each.numel() == raw.numel()]
    if len(seen) == 2 and torch.allclose(seen[0], seen[1]) and not torch.allclose(seen[0], raw, atol=1e-5):
        return "its training step calls forward with other arguments than their names suggest"
    return None


def _returned(trial: Trial, task: Task, logits_fn: LogitsFn | None) -> Iterator[tuple[Call, Tensor]]:
    """Each reading of what ``forward`` or ``logits_fn`` returns."""
    output: Any = None
    with suppress(Exception), trial.seeded():
        output = returned_by(trial.module, trial.graph.copy(), logits_fn)
    items = (
        enumerate(output) if isinstance(output, list | tuple) else output.items() if isinstance(output, Mapping) else ()
    )
    for item, value in [(None, output), *items]:
        with suppress(GraphTrustError):
            raw = as_rows(value, trial.module, trial.graph, task).detach()
            for probabilities in [_sum_to_one(raw)] if task.kind == "multiclass" else (False, True):
                call = Call(None, item, probabilities, form=form_of(trial.graph))
                yield call, as_logits(raw, task, probabilities)


def _close(logits: Tensor, fed: _Fed) -> bool:
    ours, theirs = (
        each.float().log_softmax(1) if fed.task.classifies else each.float() for each in (logits, fed.logits)
    )
    return ours.shape == theirs.shape and torch.allclose(ours, theirs, rtol=1e-4, atol=1e-4)


def _sum_to_one(scores: Tensor) -> bool:
    return scores.size(1) > 1 and bool((scores >= 0).all() and ((scores.sum(1) - 1).abs() < 1e-2).all())


def _parameters_behind(value: Tensor, module: nn.Module) -> set[int]:
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    if not (trained and value.requires_grad):
        return set()
    gradients = torch.autograd.grad(value.sum(), trained, allow_unused=True, retain_graph=True)
    return {number for number, gradient in enumerate(gradients) if gradient is not None}


def _first_rows(values: Tensor, labels: Tensor, task: Task) -> Tensor:
    """As a matrix, with one row per label if it can be. In link prediction, a step adds pairs after the given ones."""
    values = values[: len(labels)] if task.level == "edge" and values.dim() else values
    is_flat = values.dim() < 2 and not values.numel() % len(labels)
    return values.reshape(len(labels) if is_flat else len(values) if values.dim() else 1, -1 if values.numel() else 0)


def _predicted(graph: Graph) -> Any:
    return graph.predicted if graph.is_hetero else slice(None)


def _labels(graph: Graph) -> Tensor:
    return stored_labels(graph)[_predicted(graph)].float()


def _with_labels(graph: Graph, change: Any) -> Graph:
    name = label_column(graph)
    if name in graph.nodes:
        return graph.with_nodes(**{name: change(graph.nodes[name])})
    return replace(graph, edges=graph.edges | {name: change(graph.edges[name])})


def _require_plain_targets(condition: bool) -> None:
    require(
        condition,
        "The step transforms the labels before it compares with them, so the module's scores cannot be judged. Store "
        "the transformed targets in `y`.",
    )


def _require_plain_classes(trial: Trial, step: str, number: int, task: Task, target: Tensor) -> None:
    """A label beyond the classes means unlabelled, so the step must not map it to a class."""
    if (task.targets(trial.like) >= task.num_outputs).any():
        top = int(stored_labels(trial.like).float().nan_to_num().max())
        calls = trial.run(step, _with_labels(trial.graph, lambda y: top * y))[0]
        _require_plain_targets(not any(torch.equal(call.target, target) for call in calls[number : number + 1]))
