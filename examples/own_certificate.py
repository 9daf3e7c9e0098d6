"""A certificate of your own: a vote that withstands any changes to a few feature columns.

Each voter sees one group of the columns, with zeros in the others. Whatever an attacker writes into one column, at any
number of nodes, reaches one voter. Importing this module registers the certificate, so that

    GRAPHTRUST_PLUGINS=own_certificate PYTHONPATH=examples graphtrust fit --columns.groups 7

trains for it, certifies it, reports it and serves it from ``graphtrust predict``.
"""

from typing import Any

import torch

from lightning_graphtrust.callbacks import Certificate
from lightning_graphtrust.certify import CertificateResult, Certifier, Context, Rows, count_votes, majority, serving
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.predictor import LogitsFn, Predictor
from lightning_graphtrust.core.registry import register


class ColumnCertifier(Certifier):
    key = "columns"
    protects = ("features",)

    def __init__(self, groups: int) -> None:
        self.groups = groups

    def settings(self) -> dict[str, Any]:
        return {"groups": self.groups}

    def training_settings(self) -> dict[str, Any]:
        return self.settings()

    def augment(self, graph: Graph) -> Graph:
        return self.view(graph, int(torch.randint(self.groups, ())))

    def view(self, graph: Graph, group: int) -> Graph:
        seen = torch.arange(graph.x.size(1), device=graph.x.device) % self.groups == group
        return graph.with_nodes(x=graph.x.masked_fill(~seen, 0))

    def predict(self, predictor: Predictor, graph: Graph, context: Context) -> Rows:
        with serving(predictor, graph) as graph:
            voters = range(self.groups)
            votes = count_votes(lambda group: predictor(self.view(graph, group)), voters, graph.x.device, context)
        return majority(predictor.task.ids(graph), votes, "feature_columns")

    def certify(self, predictor: Predictor, graph: Graph, context: Context) -> CertificateResult:
        classifier = f"the majority vote over {self.groups} groups of columns"
        statement = (
            f"With certainty, {classifier} keeps its prediction under any changes to as many columns as its radius."
        )
        rows = self.predict(predictor, graph, context)
        return self.result(CertificateResult, predictor, graph, rows, classifier=classifier, statement=statement)


class ColumnCertificate(Certificate[CertificateResult]):
    """Certifies a vote over groups of feature columns.

    Args:
        groups: The number of voters. Half of it is the largest radius.
        logits_fn: A function (module, data) that returns the logits, if they cannot be found otherwise.
    """

    def __init__(self, groups: int = 5, logits_fn: LogitsFn | None = None) -> None:
        super().__init__(ColumnCertifier(groups), logits_fn=logits_fn)


register("columns", "certificate", "Column voting", ColumnCertificate)
