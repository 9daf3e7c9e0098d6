"""The callback for the deterministic edge-hash certificate."""

from typing import Any

import torch
from torch import Tensor, nn
from typing_extensions import override

from lightning_graphtrust.callbacks._voting import VotingCertificate, name_of
from lightning_graphtrust.certify import edge_hash
from lightning_graphtrust.certify.coins import Coins
from lightning_graphtrust.certify.edge_hash import HashResult
from lightning_graphtrust.certify.noise import refuse_second_adjacency
from lightning_graphtrust.certify.result import Rows
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.errors import require_count
from lightning_graphtrust.models.adapter import LogitsFn


class HashCertificate(VotingCertificate[HashResult]):
    """Certifies a model's majority vote over hashed subgraphs against added and deleted edges, without sampling.

    fit trains on one subgraph per step, test ends with the certificate of the test nodes, and predict serves the vote.

    Args:
        num_subgraphs: The number of votes. Half of it is the largest radius, and each voter sees that few edges.
        seed: The key of the hash. It is part of the classifier, and need not be secret.
        train_hashed: Train on the subgraphs, without which the vote is less accurate.
        plain: Let predict serve the module's own, uncertified prediction.
        baseline: Also score an MLP, which ignores the edges and so every attack on them.
        logits_fn: A function (module, data) that returns the logits, if the module's forward does not.
    """

    role = "edge_hash"
    _unreached = "every subgraph's vote would see all edges"

    def __init__(
        self,
        num_subgraphs: int = 12,
        *,
        seed: int = 0,
        train_hashed: bool = True,
        plain: bool = False,
        baseline: bool = True,
        logits_fn: LogitsFn | None = None,
    ) -> None:
        super().__init__(logits_fn, baseline, plain)
        require_count("num_subgraphs", num_subgraphs, minimum=2)
        require_count("seed", seed, minimum=0)
        self._hash = {"num_subgraphs": int(num_subgraphs), "seed": int(seed)}
        self._kept_share = 1 / num_subgraphs
        self._train_hashed = train_hashed

    @override
    def _training_settings(self) -> dict[str, Any] | None:
        return dict(self._hash) if self._train_hashed else None

    @override
    def _augment(self, graph: Graph) -> Graph:
        if not self._train_hashed:
            return graph
        count = self._hash["num_subgraphs"]
        if self._private:  # Ids may be row numbers, which one more node would shift, and with them all others' edges.
            subgraph = edge_hash.random_subgraph_of_edges(graph, count, Coins.from_global_generator(graph.x.device))
        else:
            subgraph = edge_hash.subgraph_of_edges(graph, **self._hash)
        return edge_hash.view(graph, subgraph, int(torch.randint(count, ())))

    @override
    def _check_graph(self, graph: Graph) -> None:
        refuse_second_adjacency(graph)

    @override
    def _vote(self, module: nn.Module, graph: Graph, ranks: Ranks, progress: bool, among: int = 0) -> Rows:
        with self._voting(module, graph) as graph:
            votes = edge_hash.hash_votes(
                self._logits(module, graph), graph, **self._hash, ranks=ranks, progress=progress
            )
        return edge_hash.decide(self._ids(graph), votes)

    @override
    def _compute(self, module: nn.Module, graph: Graph, targets: Tensor, ranks: Ranks, progress: bool) -> HashResult:
        return HashResult(
            classifier=f"the majority vote of {name_of(module)} over {self._hash['num_subgraphs']} hashed subgraphs",
            settings=self._hash | {"baseline": self._baseline},
            **self._facts(module, graph, targets, self._vote(module, graph, ranks, progress)),
        )
