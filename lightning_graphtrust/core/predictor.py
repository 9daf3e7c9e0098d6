"""A module, its task, and the way to get its scores."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from lightning_graphtrust.core.calls import ADVICE, Call, LogitsFn, uncompiled
from lightning_graphtrust.core.graph import Graph, from_data, from_graphs
from lightning_graphtrust.core.hashing import digest
from lightning_graphtrust.core.modules import evaluating, refuse_hidden_graph
from lightning_graphtrust.core.seeding import forked
from lightning_graphtrust.core.task import Kind, Task, decide_task, level_of
from lightning_graphtrust.core.trial.scores import find_scores
from lightning_graphtrust.core.trial.splits import with_plain_masks
from lightning_graphtrust.core.trial.trial import Trial
from lightning_graphtrust.core.withheld import covered_graph
from lightning_graphtrust.errors import GraphTrustError, require

__all__ = ["LogitsFn", "Predictor", "graph_of", "served_graph"]


@dataclass(frozen=True)
class Predictor:
    """Gives a module's ``[rows, outputs]`` logits or values for any graph. Make one with :meth:`of`.

    A module of ours describes itself with ``graph_logits(graph)``, and an ensemble also with ``member_predictors()``.

    Args:
        module: Its mode, training or evaluation, is left to the caller.
        task: What the scores mean.
        logits_fn: A function ``(module, data)`` that returns the scores. For an ensemble, it is meant for the members.
        call: Where the scores are, and whether they are probabilities.

    >>> graph = Graph(torch.tensor([[0], [1]]), {"x": torch.ones(2, 4), "y": torch.tensor([0, 1])})
    >>> predictor = Predictor.of(nn.Linear(4, 3), graph)
    >>> predictor.task.num_outputs, predictor(graph).shape
    (3, torch.Size([2, 3]))
    """

    module: nn.Module
    task: Task
    logits_fn: LogitsFn | None = None
    call: Call = field(default_factory=Call)

    @classmethod
    def of(
        cls,
        module: nn.Module,
        like: Graph,
        logits_fn: LogitsFn | None = None,
        kind: Kind | None = None,
        real: bool = False,
    ) -> Predictor:
        """Learn the scores from what the module's step feeds to its loss, on a copy and on made-up data.

        Args:
            module: Any module. It is left as it is, except that lazy layers get their shapes.
            like: A graph with the attributes that the module reads.
            logits_fn: A function ``(module, data)`` that returns the scores.
            kind: The kind of task, if the user has named it.
            real: If the module runs on no other graph, as with a table of node embeddings, try it on ``like`` itself.
        """
        trial = Trial(uncompiled(module), like)
        with torch.inference_mode(False), torch.enable_grad():
            try:
                return cls._tried(trial, logits_fn, kind)
            except Exception as error:
                if real:
                    return cls._tried(replace(trial, real=True), logits_fn, kind)
                if isinstance(error, GraphTrustError):
                    raise
                raise GraphTrustError(
                    f"{type(trial.original).__name__} fails on a made-up graph with the data's attributes "
                    f"({type(error).__name__}: {error}). It must take graphs of any size. {ADVICE}"
                ) from error

    @classmethod
    def _tried(cls, trial: Trial, logits_fn: LogitsFn | None, kind: Kind | None) -> Predictor:
        module, is_ours = trial.original, hasattr(trial.original, "graph_logits")
        task = decide_task(trial.like, module, kind)
        task, call = (task, Call()) if is_ours else find_scores(trial, task, kind, logits_fn)
        if trial.real and not is_ours:
            unreached = "no change to the graph would reach it"
            refuse_hidden_graph(trial.module, trial.like.num_nodes, unreached)
            require(
                not trial.has_edges_of_its_own(cls(trial.module, task, logits_fn, call)),
                f"{type(module).__name__} passes messages along edges that it is not given, such as a global "
                f"variable's, so {unreached}. Read the graph from the batch.",
            )
        tried = module if is_ours or any(map(nn.parameter.is_lazy, module.parameters())) else trial.module
        with evaluating(tried), torch.no_grad(), forked(trial.graph.x.device):
            width = cls(tried, task, logits_fn, call)(trial.graph.copy()).size(1)
        return cls(module, replace(task, num_outputs=width), logits_fn, call)

    @classmethod
    def from_dict(cls, module: nn.Module, stored: Mapping[str, Any], logits_fn: LogitsFn | None = None) -> Predictor:
        return cls(module, Task(**stored["task"]), logits_fn, Call(**stored["call"]))

    def to_dict(self) -> dict[str, Any]:
        """All but the module and ``logits_fn``, as JSON values."""
        return {"task": asdict(self.task), "call": asdict(self.call)}

    def on(self, module: nn.Module) -> Predictor:
        """The same way of calling, for a copy of the module."""
        return replace(self, module=module)

    @property
    def members(self) -> list[Predictor]:
        """Those of an ensemble, or else itself."""
        listed: Any = getattr(self.module, "member_predictors", None)
        return listed() if listed else [self]

    @property
    def calls_forward(self) -> bool:
        """Whether the scores are just what the module's own pass returns."""
        return self.logits_fn is None and self.call == Call(form=self.call.form)

    def digest(self) -> str:
        return digest(self.module.state_dict())

    def __call__(self, graph: Graph) -> Tensor:
        scores = self.call.logits(self.module, graph, self.task, self.logits_fn)
        if graph.is_hetero:  # The other types of node get blank rows.
            return scores.new_zeros(graph.num_nodes, scores.size(1)).index_put((graph.predicted,), scores)
        return scores


def served_graph(module: nn.Module, data: Data | Sequence[Data]) -> Graph:
    """The graph that a module predicts on, from one graph or a collection. It has no forgotten or withheld node."""
    own = getattr(module, "served_graph", None)
    return covered_graph(module, own(data) if callable(own) else graph_of(data, module))


def graph_of(data: Data | Sequence[Data], module: object = None) -> Graph:
    """A batch as it is, whether the module labels its nodes or its graphs."""
    is_collection = isinstance(data, Sequence) or level_of(data, module) == "graph"
    return from_graphs(data) if is_collection else with_plain_masks(from_data(data, cuttable=False), module)
