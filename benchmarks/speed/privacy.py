"""A private step, against Opacus' ghost clipping, a non-private step on the same batch, and the loop."""

import time
import warnings
from collections.abc import Iterator
from itertools import pairwise
from statistics import median
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from opacus import PrivacyEngine
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torch_geometric.data import Data

from benchmarks.common import Row, bare_trainer, duration
from lightning_graphtrust import NodeClassifier
from lightning_graphtrust.callbacks import DifferentialPrivacy
from lightning_graphtrust.data import CitationDataModule, GraphDataModule

_HIDDEN, _CLASSES = 64, 7


class Stopwatch(Callback):
    """Times whole epochs, which are one step each, so the draw, the cut and every hook count."""

    def __init__(self) -> None:
        self.marks: list[float] = []

    def on_train_epoch_end(self, trainer: Trainer, *_: Any) -> None:
        if on_cuda := trainer.strategy.root_device.type == "cuda":
            torch.cuda.synchronize()
        self.marks.append(time.perf_counter() if on_cuda else time.process_time())

    @property
    def step(self) -> float:
        return median(later - earlier for earlier, later in pairwise(self.marks))


def step_time(graph: Data, device: str, steps: int = 100, **privacy: Any) -> float:
    torch.manual_seed(0)
    watch, callbacks = Stopwatch(), [DifferentialPrivacy(noise_multiplier=20.0, **privacy)] if privacy else []
    module = NodeClassifier(arch="gcn", hidden_channels=32, dropout=0.0, weight_decay=0.0)
    bare_trainer(watch, *callbacks, max_epochs=steps, accelerator=device).fit(module, GraphDataModule(graph))
    return watch.step


class BesideOpacus(Callback):
    """After each of our steps, takes one under Opacus, in a bare loop on tensors that are ready. Both are timed."""

    def __init__(self, graph: Data) -> None:
        self._x, self._y = graph.x[graph.train_mask], graph.y[graph.train_mask]
        net = nn.Sequential(nn.Linear(graph.num_features, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, _CLASSES))
        self._net, self._optimizer, self._criterion, _ = PrivacyEngine().make_private(
            module=net,
            optimizer=torch.optim.Adam(net.parameters()),
            criterion=nn.CrossEntropyLoss(),
            data_loader=DataLoader(TensorDataset(self._x, self._y), len(self._x)),
            noise_multiplier=20.0,
            max_grad_norm=1.0,
            poisson_sampling=False,
            grad_sample_mode="ghost",
        )
        self._marks: list[float] = []

    def on_train_epoch_end(self, *_: Any) -> None:
        self._marks.append(time.process_time())
        self._optimizer.zero_grad()
        self._criterion(self._net(self._x), self._y).backward()
        self._optimizer.step()
        self._marks.append(time.process_time())

    @property
    def steps(self) -> tuple[float, float]:
        """Ours, with all of Lightning's work for an epoch, and theirs."""
        gaps = [later - earlier for earlier, later in pairwise(self._marks)]
        return median(gaps[1::2]), median(gaps[::2])


def dense_graph(rows: int, width: int) -> Data:
    """So many training nodes with normal features, and a few others."""
    numbers = torch.arange(rows + 2 * _CLASSES)
    masks = {"train_mask": numbers < rows, "val_mask": numbers == rows, "test_mask": numbers > rows}
    return Data(torch.randn(len(numbers), width), torch.randint(rows, (2, rows)), y=numbers % _CLASSES, **masks)


def against_opacus(steps: int = 60) -> Iterator[Row]:
    for rows, width in ((1208, 1433), (20_000, 128)):
        graph, module = dense_graph(rows, width), NodeClassifier(arch="mlp", hidden_channels=_HIDDEN, dropout=0.0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Opacus', of its random numbers and of its own hooks.
            privacy, peer = DifferentialPrivacy(noise_multiplier=20.0), BesideOpacus(graph)
            bare_trainer(privacy, peer, max_epochs=steps).fit(module, GraphDataModule(graph))
        ours, theirs = peer.steps
        what, ratio = f"A private step of a 64-unit MLP on {rows:,} × {width:,} dense features", ours / theirs
        baseline = f"Opacus' ghost clipping: {duration(theirs)}"
        yield Row(what, duration(ours), baseline, f"{ratio:.2f}× the time", "≤ 1.15×", ratio <= 1.15)


def same_batch(graph: Data, splits: int | str) -> Data:
    """The training nodes with the edges that one draw leaves."""
    graph = graph.subgraph(graph.train_mask)
    part = torch.arange(graph.num_nodes) if isinstance(splits, str) else torch.randint(splits, (graph.num_nodes,))
    return graph.edge_subgraph(part[graph.edge_index[0]] == part[graph.edge_index[1]])


def measure() -> Iterator[Row]:
    yield from against_opacus()
    graph = CitationDataModule("Cora").graph
    cases = [("cpu", "singleton", 1.5), ("cpu", 100, 3.5), ("cpu", 1000, 3.5)]
    for device, splits, target in cases + [("cuda", "singleton", 2)] * torch.cuda.is_available():
        batch = same_batch(graph, splits)
        pairs = [(step_time(graph, device, num_splits=splits), step_time(batch, device)) for _ in range(3)]
        ours, plain = (median(times) for times in zip(*pairs, strict=True))
        parts = "singletons" if isinstance(splits, str) else f"{splits:,} splits"
        what = f"A private step of a 32-unit GCN on Cora, {parts}" + ", cuda" * (device == "cuda")
        baseline, ratio = f"not private: {duration(plain)}", ours / plain
        yield Row(what, duration(ours), baseline, f"{ratio:.2f}× the time", f"≤ {target}×", ratio <= target)
        if splits == 1000:
            loop = step_time(graph, device, 4, num_splits=splits, gradients="loop")
            baseline, ratio = f"one pass per subgraph: {duration(loop)}", loop / ours
            yield Row("The same", duration(ours), baseline, f"{ratio:.0f}× faster", "≥ 20×", ratio >= 20)
