"""``arch="class_sums"``: a linear model that follows from one noisy sum over the training nodes."""

from typing import Any

import torch
from torch import Tensor, nn
from typing_extensions import override

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.tracing import is_traced
from lightning_graphtrust.errors import Problems, require
from lightning_graphtrust.models.architectures import ClosedForm
from lightning_graphtrust.privacy.class_sums.rows import Neighbours
from lightning_graphtrust.privacy.class_sums.sums import ClassSums, graph_problems


class ClassSumsNetwork(ClosedForm):
    """Holds :class:`ClassSums` in buffers. It computes with SciPy on the CPU, and has no gradients.

    Args:
        in_channels: The number of features.
        num_classes: The number of classes.
        neighbours: none, alike or apart, as in ``NodeClassifier``.
        class_weights: Refused, since every term has the same norm.

    >>> x, edge_index = torch.eye(2).repeat(4, 1), torch.tensor([[0], [2]])
    >>> net = ClassSumsNetwork(2, 2, "none")
    >>> net.solve(Graph(edge_index, {"x": x, "y": x.argmax(1), "train_mask": torch.arange(8) < 6}), None)
    >>> net(x, edge_index).argmax(1)[6:]
    tensor([0, 1])
    """

    def __init__(self, in_channels: int, num_classes: int, neighbours: Neighbours, class_weights: Any = None) -> None:
        super().__init__()
        require(
            class_weights is None, "arch=class_sums gives every training node the same weight. Unset class_weights."
        )
        self.in_channels, self.num_classes, self.neighbours = in_channels, num_classes, neighbours
        self.stored = nn.Module()

    @property
    def class_sums(self) -> ClassSums:
        return ClassSums.from_tensors(dict(self.stored.named_buffers()))

    def hold(self, tensors: dict[str, Tensor]) -> None:
        """Take these buffers, in place of any that it had."""
        self.stored = nn.Module()
        for name, tensor in tensors.items():
            self.stored.register_buffer(name, tensor.to(self.unused.device))

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        """``[nodes, classes]`` logits, for a graph without training nodes."""
        return self.graph_logits(Graph(edge_index, {"x": x}))

    @override
    def graph_logits(self, graph: Graph) -> Tensor:
        require(
            not is_traced(),
            "arch=class_sums computes with SciPy, so it cannot be traced. Call it as it is, or use arch=linear.",
        )
        if not hasattr(self.stored, "sums") or not graph.num_nodes:
            return self.unused.new_zeros(graph.num_nodes, self.num_classes)
        return torch.from_numpy(self.class_sums.scores(graph)).to(self.unused.dtype).to(self.unused.device)

    def start(self, graph: Graph, reserve: bool = False) -> ClassSums:
        """The sums before any term, unless the graph does not suit the model."""
        Problems(graph_problems(graph, self.neighbours != "none")).refuse()
        require(
            graph.x.shape[1:] == (self.in_channels,),
            f"The model takes {self.in_channels} features per node, but `x` has shape {list(graph.x.shape)}.",
        )
        return ClassSums.empty(graph, self.num_classes, self.neighbours, reserve)

    def release(self, graph: Graph, sigma: float) -> None:
        self.hold(self.start(graph).released(graph, sigma).to_tensors())

    @override
    def solve(self, training: Graph, validation: Graph | None) -> None:
        """Without privacy, there is no noise."""
        self.release(training, 0.0)

    @override
    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        """Which buffers there are, and their shapes, depend on the data."""
        start = f"{prefix}stored."
        self.hold({k.removeprefix(start): torch.empty_like(v) for k, v in state_dict.items() if k.startswith(start)})
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
