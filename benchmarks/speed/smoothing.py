"""Sampling speed and memory of the smoothing certificate."""

import time
import warnings
from collections.abc import Callable, Iterator
from itertools import count

import torch
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import GCN

from benchmarks.common import Row, duration, in_new_process, seconds
from lightning_graphtrust import NodeClassifier
from lightning_graphtrust.callbacks import HashCertificate, SmoothingCertificate
from lightning_graphtrust.certify.randomness import RandomStream
from lightning_graphtrust.certify.smoothing.noise import Noise
from lightning_graphtrust.certify.smoothing.sampling import NoiseSampler
from lightning_graphtrust.core.graph import from_data
from lightning_graphtrust.data import CitationDataModule, SyntheticDataModule
from lightning_graphtrust.models.ensemble import ShardEnsemble

EDGES, FEATURES = Noise((0, 0.4), (0, 0), True), Noise((0, 0), (0.01, 0.6), True)
LARGE, LARGE_SAMPLES = 100_000, 100


def measure() -> Iterator[Row]:
    warnings.filterwarnings("ignore", ".*samples cannot certify")
    torch.manual_seed(0)
    cora = CitationDataModule("Cora-ML", "per_class", largest_component=True)
    data, sizes = cora.graph, (cora.num_features, cora.num_classes)
    ours, stock = NodeClassifier(*sizes), GCN(sizes[0], 64, 2, sizes[1]).eval()
    for name, noise, samples, target in (("edge", EDGES, 4000, 10), ("feature", FEATURES, 600, 3)):
        what = f"Smoothing a 64-unit GCN on Cora-ML, {name} noise"
        yield _compared(what, _rate(ours, data, noise, samples), _loop_rate(stock, data, noise, 60), target)

    ensemble = ShardEnsemble("self_loop")
    ensemble.set_members({number: NodeClassifier(*sizes) for number in range(20)}, torch.zeros(20, sizes[1]))
    what = "Smoothing 20 such shards, edge noise"
    yield _compared(what, _rate(ensemble, data, EDGES, 400), _loop_rate(ensemble, data, EDGES, 6), None)

    (smoothed, hashed), peak = in_new_process(_certify_large)
    yield Row(
        f"Smoothing ({LARGE_SAMPLES} samples) and edge hashing on {LARGE:,} generated nodes",
        f"{duration(smoothed)} and {duration(hashed)}",
        result=f"{peak:.2f} GB",
        target="< 4 GB",
        met=peak < 4,
    )
    if torch.cuda.is_available():
        data, clock = data.clone().cuda(), time.perf_counter  # Reading the votes waits for the device.
        _rate(ours.cuda(), data, EDGES, 2000, clock)
        rate, loop = _rate(ours, data, EDGES, 500_000, clock), _loop_rate(stock.cuda(), data, EDGES, 500, clock)
        yield Row(
            f"Smoothing a 64-unit GCN on Cora-ML, edge noise, cuda ({torch.cuda.get_device_name()})",
            f"{rate:,.0f} samples/s",
            f"plain loop: {loop:,.0f} samples/s",
            f"{rate / loop:,.0f}× faster",
            "≥ 100,000 samples/s on an H100",
            rate >= 100_000,
        )


def _compared(what: str, rate: float, loop: float, target: int | None) -> Row:
    figures = f"{rate:,.0f} samples/s", f"plain loop: {loop:.3g} samples/s", f"{rate / loop:.1f}× faster"
    return Row(what, *figures, f"≥ {target}×" if target else "", rate >= (target or 0) * loop)


def _rate(
    module: nn.Module, data: Data, noise: Noise, samples: int, clock: Callable[[], float] = time.process_time
) -> float:
    """The whole call, with its checks and its radii."""
    smoothing = SmoothingCertificate(**noise.settings(), samples=samples - 100, pre_samples=100)
    return samples / seconds(lambda: smoothing.predict(module, data), 1, clock)


def _loop_rate(
    module: nn.Module, data: Data, noise: Noise, samples: int, clock: Callable[[], float] = time.process_time
) -> float:
    """One forward pass per sample. It gets our sparse sampler, so only the passes differ."""
    sampler, numbers = NoiseSampler(from_data(data), noise), count()

    @torch.no_grad()
    def loop() -> None:
        graphs = (sampler(RandomStream(next(numbers), (), data.x.device)) for _ in range(samples))
        sum(module(graph.x, graph.edge_index).argmax(1) for graph in graphs).cpu()

    return samples / seconds(loop, 3, clock)


def _certify_large() -> tuple[float, ...]:
    torch.set_num_threads(1)
    generated = SyntheticDataModule(LARGE)
    module, data = NodeClassifier(generated.num_features, generated.num_classes), generated.graph
    certificates = (
        SmoothingCertificate(samples=LARGE_SAMPLES, pre_samples=10, baseline=False),
        HashCertificate(baseline=False),
    )
    return tuple(seconds(lambda each=each: each.certify(module, data), 1) for each in certificates)
