"""Distilling and certifying, against sampling votes."""

from collections.abc import Iterator

import torch

from benchmarks.common import Row, bare_trainer, duration, seconds
from lightning_graphtrust import NodeClassifier
from lightning_graphtrust.callbacks import DistilledCertificate, SmoothingCertificate
from lightning_graphtrust.data import CitationDataModule


def measure() -> Iterator[Row]:
    torch.manual_seed(0)
    cora, module = CitationDataModule("Cora-ML", "per_class", largest_component=True), NodeClassifier()
    bare_trainer(max_epochs=50).fit(module, cora)
    distilled = seconds(lambda: DistilledCertificate().certify(module, cora.graph))
    smoothed = seconds(lambda: SmoothingCertificate(samples=10_000, baseline=False).certify(module, cora.graph), 1)
    yield Row(
        "Distilling a GCN and certifying Cora-ML",
        duration(distilled),
        f"10,000 samples of smoothing, by the fast pass: {duration(smoothed)}",
        f"{smoothed / distilled:.0f}× faster",
        "≥ 10×",
        smoothed >= 10 * distilled,
    )
