"""Finding a module's scores: they are what its steps compare with the labels, or decide by.

Where ``forward`` gives the same, it is called. Otherwise the step itself is run as far as that point.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lightning_graphtrust.core.calls import ADVICE, Call, LogitsFn, as_logits, as_rows, returned_by
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.container import MASKS
from lightning_graphtrust.core.graph.forms import form_of
from lightning_graphtrust.core.task import Kind, Task, has_labels, label_column
from lightning_graphtrust.core.trial.labels import confirmed, first_rows, label_values, require_plain, task_of
from lightning_graphtrust.core.trial.own_losses import before_sigmoid, sum_to_one, through_step, unconfirmed
from lightning_graphtrust.core.trial.steps import LossCall, has_step
from lightning_graphtrust.core.trial.trial import Trial
from lightning_graphtrust.errors import GraphTrustError, require


class _Scores(NamedTuple):
    """Logits on the trial's graph, the way to get them again, and the loss call that a step gave them to."""

    task: Task
    call: Call
    logits: Tensor
    loss: LossCall | None = None

    def equals(self, logits: Tensor) -> bool:
        ours, theirs = (t.float().log_softmax(1) if self.task.classifies else t.float() for t in (self.logits, logits))
        return ours.shape == theirs.shape and torch.allclose(ours, theirs, rtol=1e-4, atol=1e-4)


def find_scores(trial: Trial, guess: Task, kind: Kind | None, logits_fn: LogitsFn | None) -> tuple[Task, Call]:
    """The task and the way to call the module, or a refusal if they stay ambiguous.

    Args:
        trial: The module's copy, and the data to try it on.
        guess: The task that the labels suggest.
        kind: The kind of task, if the user has named it.
        logits_fn: The user's own way to get the scores.
    """
    trained = _first_compared(trial, guess, kind) if has_labels(trial.like) else []
    if not trained and guess.level == "edge" and logits_fn is None and (call := before_sigmoid(trial, guess)):
        return replace(guess, kind="binary", num_outputs=2), call
    if not trained:
        return unconfirmed(trial, guess, logits_fn)
    returned = list(_returned(trial, trained[0].task, logits_fn))
    if logits_fn:
        task = _confirmed(trial, trained[0])
        direct = next((each.call for each in returned if any(fed.equals(each.logits) for fed in trained)), None)
        return task, direct or unconfirmed(trial, task, logits_fn)[1]
    served = _served(trial, trained, returned, kind)
    judge = served if served.loss and served.loss.target.numel() else trained[0]
    task = replace(_confirmed(trial, judge), num_outputs=served.task.num_outputs)
    direct = next((each.call for each in returned if served.equals(each.logits)), None)
    steps = [each for each in (*trained, served) if each.loss and served.equals(each.logits)]
    ways = [direct, *(each.call for each in steps)]
    # A step that prepares the graph itself may happen to change nothing in a made-up one.
    if served.loss and _touched(served) != trial.touched_by(lambda graph: returned_by(trial.module, graph)):
        ways = [served.call, direct]
    call = next((way for way in ways if way and _needs_no_labels(trial, way, served)), direct)
    if call is None:
        raise GraphTrustError(
            f"The scores that {type(trial.module).__name__} feeds to its loss depend on the labels or masks, and its "
            f"forward returns others. {ADVICE}"
        )
    return task, call


def _first_compared(trial: Trial, guess: Task, kind: Kind | None) -> list[_Scores]:
    """What training, or else validation, compares with the labels. The trial keeps the two labels that show it."""
    values = label_values(trial.like)
    pairs = [(0, 1), *([(values[0], values[-1]), (values[-2], values[-1])] if 1 < len(values) < 1000 else ())]
    if guess.level == "edge" and form_of(trial.like)["pairs"] != "labelled":  # A step takes the positive ones first.
        trial.bits, pairs = torch.ones_like(trial.bits), [(1, 1)]
    for low, high in dict.fromkeys(pairs):
        trial.relabel(low, high)
        for step in ("training_step", "validation_step"):
            found = _compared(trial, step, guess, kind)
            if found and (found[0].task.kind != "regression" or (low, high) == pairs[0]):
                return [each for each in found if each.task.kind == found[0].task.kind]
    trial.relabel(*pairs[0])
    calls, tripled = (trial.run("training_step", trial.labelled(0, high)).calls for high in (1, 3))
    for ours, other in zip(calls, tripled, strict=False):  # Values that follow the labels, but not column by column.
        is_rival = ours.compares == "values" and ours.target.numel() == trial.bits.numel()
        require_plain(not is_rival or torch.equal(ours.target, other.target))
    return []


def _served(trial: Trial, trained: list[_Scores], returned: list[_Scores], kind: Kind | None) -> _Scores:
    """Evaluation says what is served: training may have further heads, add a margin or leave layers out."""
    task, shape = trained[0].task, trained[0].logits.shape
    rivals = [each for each in returned if each.logits.shape == shape and not each.call.probabilities]
    agrees = any(trained[0].equals(each.logits) for each in returned)
    candidates = _distinct(trained if agrees else [*trained, *rivals])
    is_doubtful = len(candidates) > 1 or trial.has_layers_beside(trained[0].logits)
    steps = ["validation_step", *["test_step"] * is_doubtful]  # A test step may write files, so it comes last.
    for step in (step for step in steps if has_step(trial.module, step)):
        compared = [each for each in _compared(trial, step, task, kind) if each.task.kind == task.kind]
        decided = _decided(trial, step, trained[0])
        found = _distinct([next((c for c in compared if c.equals(d.logits)), d) for d in decided] or compared)
        if not found:  # The last that it computes anything from.
            inputs = [first_rows(each, shape[0], task) for each in reversed(trial.run(step).inputs)]
            found = [c for each in inputs for c in candidates if c.equals(as_logits(each, task, False))][:1]
        whole = [each for each in found if any(r.call.item is None and each.equals(r.logits) for r in returned)]
        if len(whole or found) == 1:
            chosen = (whole or found)[0]  # Training is the better step to run, as it updates no metric on its way.
            alike = (each for each in trained if each.equals(chosen.logits) and _touched(each) == _touched(chosen))
            return next(alike, chosen)
    is_evaluated = any(has_step(trial.module, step) for step in ("validation_step", "test_step"))
    require(
        len(candidates if is_evaluated else _distinct(trained)) == 1,
        f"The scores of {type(trial.module).__name__} are ambiguous: its losses and its forward have different ones, "
        f"and no validation or test step shows which are served. {ADVICE}",
    )
    return trained[0]


def _compared(trial: Trial, step: str, guess: Task, kind: Kind | None) -> list[_Scores]:
    """The scores that the step compares with the labels of all rows, alike in every run."""
    found = []
    for loss in _steady_calls(trial, step, guess):
        if task := task_of(loss, trial.bits, guess, kind):
            found.append(_scores_at(trial, step, loss, task))
    return found


def _decided(trial: Trial, step: str, like: _Scores) -> list[_Scores]:
    """The scores of which the step takes each row's largest."""
    calls = (call for call in _steady_calls(trial, step, like.task) if call.compares == "decision")
    wide = [call for call in calls if call.scores.shape == like.logits.shape and like.task.kind == "multiclass"]
    return [_scores_at(trial, step, call, like.task) for call in wide if len(call.scores.unique()) > 2]


def _steady_calls(trial: Trial, step: str, task: Task) -> Iterator[LossCall]:
    for ours, other in zip(trial.run(step).calls, trial.run(step, seed=1).calls, strict=False):
        first, second = (first_rows(call.scores, len(trial.bits), task) for call in (ours, other))
        if first.shape == second.shape and first.is_floating_point() and torch.allclose(first, second, atol=1e-5):
            yield ours


def _scores_at(trial: Trial, step: str, loss: LossCall, task: Task) -> _Scores:
    scores = first_rows(loss.scores, len(trial.bits), task)
    require(
        task.kind != "multiclass" or scores.size(1) > 1,
        f"The loss of {type(trial.module).__name__} needs one score for each of two or more classes, but gets one.",
    )
    probabilities = loss.compares == "probabilities" or (task.classifies and sum_to_one(scores))
    logits = as_logits(scores, task, probabilities)
    call = through_step(trial.graph, step, loss, probabilities)
    return _Scores(replace(task, num_outputs=logits.size(1)), call, logits, loss)


def _confirmed(trial: Trial, scores: _Scores) -> Task:
    def first_target(graph: Graph) -> float | None:
        for call in trial.run(str(scores.call.step), graph).calls:
            target = first_rows(call.target, len(trial.bits), scores.task)
            if [call.compares, call.number] == scores.call.item and len(target) == len(trial.bits):
                return float(target[0].argmax() if scores.task.classifies and target.size(1) > 1 else target[0, 0])
        return None

    return confirmed(trial, scores.task, first_target)


def _returned(trial: Trial, task: Task, logits_fn: LogitsFn | None) -> Iterator[_Scores]:
    """Each reading of what ``forward`` or ``logits_fn`` returns."""
    output: Any = None
    with suppress(Exception), trial.seeded():
        output = returned_by(trial.module, trial.graph.copy(), logits_fn)
    parts = dict(enumerate(output)) if isinstance(output, list | tuple) else output
    for item, value in parts.items() if isinstance(parts, Mapping) else [(None, output)]:
        with suppress(GraphTrustError):
            raw = as_rows(value, trial.module, trial.graph, task)
            for probabilities in [sum_to_one(raw)] if task.kind == "multiclass" else (False, True):
                call = Call(None, item, probabilities, form=form_of(trial.graph))
                yield _Scores(task, call, as_logits(raw, task, probabilities))


def _needs_no_labels(trial: Trial, call: Call, wanted: _Scores) -> bool:
    """Whether the call gives these scores on a graph without labels and masks, as one to predict on may be."""
    graph = trial.graph.copy().without(label_column(trial.graph), *MASKS)
    with suppress(Exception), trial.seeded():
        return wanted.equals(call.logits(trial.module, graph, wanted.task))
    return False


def _touched(scores: _Scores) -> Any:
    return scores.loss and scores.loss.touched


def _distinct(found: list[_Scores]) -> list[_Scores]:
    return [each for place, each in enumerate(found) if not any(each.equals(other.logits) for other in found[:place])]
