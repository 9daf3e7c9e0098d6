"""A certificate, kept with the model and the graph that it holds for."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Generic

import torch

from lightning_graphtrust.certify.baseline import in_context
from lightning_graphtrust.certify.certifier import Certifier, Result, require_agreement
from lightning_graphtrust.certify.context import Context
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.predictor import Predictor


class Kept(Generic[Result]):
    """It has no graph if that was certified in another process, or has lost a node since."""

    def __init__(self, result: Result, predictor: Predictor, graph: Graph | None = None) -> None:
        self.result: Result = result
        self.predictor, self.graph = predictor, graph
        self._tombstones = getattr(predictor.module, "tombstones", None)

    @classmethod
    def certify(
        cls, certifier: Certifier, predictor: Predictor, graph: Graph, context: Context, baseline: bool | None
    ) -> Kept[Any]:
        """``baseline`` asks for the scores of a model that ignores the edges. It is None if that is no choice."""
        require_agreement(predictor, graph, context.ranks)
        result: Any = certifier.certify(predictor, graph, context)
        if result.baseline is None and result.fixed_weights and not graph.is_collection:
            result = in_context(result, predictor, graph, context, bool(baseline) and "edges" in certifier.protects)
        chosen = {} if baseline is None else {"baseline": baseline}
        return cls(replace(result, settings=result.settings | chosen), predictor, graph.to("cpu"))

    def expire(self) -> None:
        """The result turns stale if the model has changed, and loses the nodes that have been forgotten."""
        module, result = self.predictor.module, self.result
        if (tombstones := getattr(module, "tombstones", None)) != self._tombstones:
            remaining = [tombstones is None or not tombstones.covers(node) for node in result.rows().ids]
            self.result, self.graph = result.outdated(torch.tensor(remaining, dtype=torch.bool)), None
        elif (
            getattr(module, "frozen_weights", None) != result.aggregation_weights
            or self.predictor.digest() != result.weights_digest
        ):
            self.result = replace(result, stale=True)
