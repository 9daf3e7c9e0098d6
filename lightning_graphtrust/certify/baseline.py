"""A model that ignores the edges: the figure that any certificate against edge changes has to beat."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_graphtrust.certify.certifier import tested as tested_rows
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.predictor import Predictor
from lightning_graphtrust.core.seeding import seeded

_EPOCHS, _CHECK_EVERY = 100, 10
_MOST_ROWS = 20_000  # In one step.
_SPARSE = 0.02  # Below this share of non-zero features, a sparse product is the faster.


def edge_free_baseline(predictor: Predictor, graph: Graph, private: bool) -> dict[str, Any] | None:
    """The accuracy on the test nodes of an MLP whose weights are then dropped. None without one training mask.

    ``graph`` is the served one, so that forgotten data has no part in the figure.
    """
    masks = [graph.tensor(name) for name in ("train_mask", "val_mask") if name in graph.nodes]
    if (
        "train_mask" not in graph.nodes
        or graph.x.dim() != 2
        or any(m.dim() != 1 or m.dtype != torch.bool for m in masks)
    ):
        return None
    with training_aside(graph.x.device):
        labels, tested = predictor.task.targets(graph).clone(), tested_rows(predictor, graph).to(graph.x.device)
        known = (labels >= 0) & ~tested
        train = (graph.mask("train_mask") & known).nonzero().view(-1)
        held_out = graph.mask("val_mask") & known if "val_mask" in graph.nodes else torch.zeros_like(known)
        if not len(train):
            return None
        x, classes = graph.x[train].float(), max(2, int(labels[train].max()) + 1)
        net = nn.Sequential(nn.Linear(x.size(1), 64), nn.ReLU(), nn.Dropout(0.5), nn.Linear(64, classes)).to(x)

        if x.is_cpu and len(x) <= _MOST_ROWS and x.count_nonzero() < _SPARSE * x.numel():
            x = x.to_sparse()

        def loss() -> Tensor:
            if len(x) <= _MOST_ROWS:
                return functional.cross_entropy(net(x), labels[train])
            rows = torch.randperm(len(x))[:_MOST_ROWS]
            return functional.cross_entropy(net(x[rows]), labels[train[rows]])

        def accuracy(mask: Tensor) -> float:
            with torch.no_grad():
                return int((net(graph.x[mask].float()).argmax(1) == labels[mask]).sum()) / max(1, int(mask.sum()))

        # The epoch is chosen on the validation nodes. Of equals, and without any, the last is taken.
        _, _, tested_accuracy = max((accuracy(held_out), epoch, accuracy(tested)) for epoch in train_briefly(net, loss))
    privacy = (
        " It was trained without privacy, so the figure is outside ε, and a private MLP would score less." * private
    )
    return {
        "statement": "A two-layer MLP on the same training nodes reads no edges, so it keeps this accuracy under any "
        f"attack on them; its weights were not kept.{privacy}",
        "accuracy": tested_accuracy,
    }


@contextmanager
def training_aside(device: torch.device) -> Iterator[None]:
    """Gradients and a fixed seed, wherever the caller is, without disturbing its random generators."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(device.type, enabled=False),
        seeded(0, device),
    ):
        yield


def train_briefly(net: nn.Module, loss: Callable[[], Tensor]) -> Iterator[int]:
    """Pauses every few epochs, in eval mode, and yields their number."""
    optimizer = torch.optim.Adam(net.parameters(), lr=0.01, weight_decay=5e-4)
    for epoch in range(1, _EPOCHS + 1):
        net.train()
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
        if epoch % _CHECK_EVERY == 0:
            net.eval()
            yield epoch
