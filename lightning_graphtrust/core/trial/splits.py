"""Learning from a module's training step how it picks the nodes that it trains on."""

from typing import Any

import torch
from torch import Tensor, nn

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.container import MASKS, NODE_TYPE, SEED
from lightning_graphtrust.core.graph.forms import form_of, with_form
from lightning_graphtrust.core.task import has_labels
from lightning_graphtrust.core.trial.steps import has_step
from lightning_graphtrust.core.trial.trial import Run, Trial
from lightning_graphtrust.errors import require


def as_module_splits(graph: Graph, module: Any, split: str) -> Graph:
    """The graph with one plain mask per split, in a form that hands each cut back as the module's step expects."""
    graph = with_plain_masks(graph, module, split)
    is_wide = getattr(graph.nodes.get("train_mask"), "ndim", 1) > 1
    if is_wide or not _can_tell(graph, module) or form_of(graph).get("seeds"):
        return graph
    trial = Trial(module, graph)
    sliced = trial.run("training_step", with_form(trial.graph.with_nodes(**_n_id(trial.graph)), {"seeds": True}))
    if sliced.loss is not None and not graph.is_hetero and _slices_seeds(trial, sliced):
        require(f"{split}_mask" in graph.nodes, f"The step slices its seeds off the batch, so it needs `{split}_mask`.")
        return with_seeds(graph, None, split)
    return graph


def with_plain_masks(graph: Graph, module: Any, split: str | None = None) -> Graph:
    """Of several splits side by side, the one that the step reads. With no masks, all nodes, if the step takes all.

    Args:
        graph: As it was read.
        module: Its training step is tried, or that of an ensemble's member.
        split: What the graph is for. By default, it is scored.
    """
    masks = {name: graph.nodes[name] for name in MASKS if name in graph.nodes}
    if SEED in graph.nodes or (masks and getattr(masks.get("train_mask"), "ndim", 1) == 1):
        return graph
    if hasattr(module, "member_predictors"):
        module = next((member.module for member in module.member_predictors()), None)
    if not _can_tell(graph, module):
        return graph
    trial = Trial(module, graph)
    if masks:
        return _with_picked_column(graph, trial)
    with torch.no_grad():  # At its real size, since a step may slice a fixed number of rows.
        calls = trial.run("training_step", graph.to(trial.graph.x.device)).calls
    if not any(call.target.shape[:1] == (int(graph.predicted.sum()),) for call in calls):
        return graph
    return graph.with_nodes(**dict.fromkeys(MASKS[:1] if split == "train" else MASKS[1:], graph.predicted))


def with_seeds(graph: Graph, seeds: Tensor | None, split: str) -> Graph:
    """For a sampler's module. The split is the ``seeds``, or the graph's own if they are None or all nodes."""
    name, everyone = f"{split}_mask", graph.predicted
    if seeds is not None:
        mask = torch.zeros_like(everyone).index_fill(0, seeds.to(everyone.device), True)
        if name not in graph.nodes or not torch.equal(mask, everyone):
            graph = graph.with_nodes(**{name: mask})
    return with_form(graph.with_nodes(**_n_id(graph)), {"seeds": True})


def reads_row_numbers(graph: Graph, module: Any) -> bool:
    """Whether the training step asks for an ``n_id`` that the graph lacks. If this misses it, a real step fails."""
    if not (form_of(graph).get("seeds") and _can_tell(graph, module)):
        return False
    trial = Trial(module, graph)
    trial.module.train()
    error = trial.run("training_step").error
    return isinstance(error, AttributeError | KeyError) and "'n_id'" in str(error)


def _slices_seeds(trial: Trial, sliced: Run) -> bool:
    plain = trial.run("training_step")
    # If the step draws from a generator of its own, a second run differs too, and a difference shows nothing.
    if _same(plain.loss, trial.run("training_step").loss):
        return not _same(plain.loss, sliced.loss)
    rows = [max((call.target.shape[:1] for call in run.calls), default=()) for run in (plain, sliced)]
    return rows[0] == (1,) != rows[1]  # A plain batch's `batch_size` is 1.


def _with_picked_column(graph: Graph, trial: Trial) -> Graph:
    wide = {name: mask for name in MASKS if isinstance(mask := graph.nodes.get(name), Tensor) and mask.dim() == 2}
    loss, used = trial.run("training_step").loss, []
    for column in range(wide["train_mask"].size(1)):
        fewer = trial.graph.tensor("train_mask").clone()
        fewer[:5, column] = False
        if not _same(loss, trial.run("training_step", trial.graph.with_nodes(train_mask=fewer)).loss):
            used.append(column)
    if len(used) != 1:
        return graph  # Whoever needs the mask asks for one column.
    narrowed = graph.with_nodes(**{name: mask[:, used[0]] for name, mask in wide.items()})
    return with_form(narrowed, {"columns": {name: mask.size(1) for name, mask in wide.items()}})


def _can_tell(graph: Graph, module: Any) -> bool:
    is_foreign = isinstance(module, nn.Module) and not hasattr(module, "graph_logits")
    return is_foreign and has_step(module, "training_step") and graph.level == "node" and has_labels(graph)


def _same(first: Tensor | None, second: Tensor | None) -> bool:
    return first is second if first is None or second is None else torch.allclose(first, second, equal_nan=True)


def _n_id(graph: Graph) -> dict[str, Any]:
    """Each node's row in the whole graph, as PyG's samplers give it."""
    if not graph.is_hetero:
        return {"n_id": graph.nodes.get("n_id", torch.arange(graph.num_nodes, device=graph.x.device))}
    numbers, form = graph.tensor(NODE_TYPE), form_of(graph)
    rows = torch.arange(len(numbers), device=numbers.device) - torch.searchsorted(numbers, numbers)
    return {name: graph.nodes.get(name, rows) for name in (f"{kind}.n_id" for kind in form["node_types"])}
