"""Each callback on Apple's GPU, which has neither float64 nor CSR tensors."""

import pytest
from helpers import fit
from plain import loader, make_graph

from lightning_graphtrust import NodeClassifier
from lightning_graphtrust.callbacks import (
    DifferentialPrivacy,
    HashCertificate,
    PageRankCertificate,
    ShardedUnlearning,
    SmoothingCertificate,
    TrustReport,
)

pytestmark = [pytest.mark.mps, pytest.mark.filterwarnings("ignore::lightning_graphtrust.errors.GraphTrustWarning")]
CASES = {
    "privacy": ("gcn", lambda: DifferentialPrivacy(epsilon=50.0)),
    "privacy with splits": ("sage", lambda: DifferentialPrivacy(epsilon=50.0, num_splits=10)),
    "smoothing": ("gcn", lambda: SmoothingCertificate(samples=100)),
    "collective": ("gcn", lambda: SmoothingCertificate(samples=100, collective=True, baseline=False)),
    "edge_hash": ("gcn", lambda: HashCertificate(3, baseline=False)),
    "pagerank": ("ppnp", lambda: PageRankCertificate(strength=9, baseline=False)),
    "robust": ("ppnp", lambda: PageRankCertificate(strength=9, robust_loss="cem", baseline=False)),
    "shards": ("gcn", lambda: ShardedUnlearning("store", num_shards=2)),
}


@pytest.mark.parametrize("case", CASES)
def test_a_guarantee_trains_tests_and_reports(case):
    arch, make = CASES[case]
    guarantee, report, module, data = make(), TrustReport("out"), NodeClassifier(8, 3, arch, 8), make_graph()
    trainer = fit(module, data, guarantee, report, accelerator="mps", devices=1, epochs=20)
    assert trainer.strategy.root_device.type == "mps"
    [scores] = trainer.test(getattr(guarantee, "ensemble", module), loader(data), verbose=False)
    assert scores["test_accuracy"] > 0.4 and guarantee.result.statement and report.result["test"]
