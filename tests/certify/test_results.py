"""Metrics, and per-node results as files."""

import csv
import io

import pytest
import torch
from pyarrow import parquet
from torchmetrics import MetricCollection

from lightning_graphtrust import GraphTrustError, GraphTrustWarning
from lightning_graphtrust.certify import CertifiedAccuracy, CertifiedRatio, MeanRadius
from lightning_graphtrust.certify.result import Rows
from lightning_graphtrust.report.predictions import predictions_csv, predictions_parquet

RADII, PREDS, TARGET = torch.tensor([[-1, 0, 2, 5, 3], [-1, 1, 1, 0, 2], [-1, 1, 1, 2, 2]])
IDS = ["=1+1", "-5", 'a,"b"', "007", "@x"]
ROWS = Rows(IDS, PREDS, torch.eye(3)[PREDS], {"edge_flips": RADII}, {"snapshot": torch.arange(5), "note": ["+a"] * 5})


def test_metrics_add_up_over_batches():
    metrics = MetricCollection({"0": CertifiedRatio(), "3": CertifiedRatio(3), "right": CertifiedAccuracy(2)})
    mean, mean_if_right = MeanRadius(), MeanRadius()
    for part in (slice(2), slice(2, None)):
        metrics.update(radii=RADII[part], preds=PREDS[part], target=TARGET[part])
        mean.update(RADII[part])
        mean_if_right.update(RADII[part], PREDS[part], TARGET[part])
    assert metrics.compute() == pytest.approx({"0": 0.8, "3": 0.4, "right": 0.4})
    assert (mean.compute(), mean_if_right.compute()) == (2, 1)
    assert CertifiedAccuracy()(RADII, PREDS, TARGET) == pytest.approx(0.6)  # An abstention is never right.
    with pytest.raises(GraphTrustError, match="integer vectors"):
        CertifiedRatio().update(RADII.float())


def test_text_stays_text_and_an_abstention_is_empty_in_csv():
    with pytest.warns(GraphTrustWarning, match="2 id"):
        rows = list(csv.reader(io.StringIO(predictions_csv(ROWS, ["a", "=cmd"]))))
    assert rows[0] == ["id", "label", "p_a", "p_=cmd", "p_2", "abstains", "radius_edge_flips", "snapshot", "note"]
    assert [row[0] for row in rows[1:]] == ["'=1+1", "-5", 'a,"b"', "007", "'@x"]
    assert rows[1][1:] == ["", "0", "0", "1", "true", "", "0", "'+a"]
    assert rows[3][1:] == ["'=cmd", "0", "1", "0", "false", "2", "2", "'+a"]


def test_parquet_keeps_ids_exactly():
    rejoined = Rows.join([ROWS.select(RADII < 1), ROWS.select(torch.tensor([2, 3, 4]))])
    table = parquet.read_table(io.BytesIO(predictions_parquet(rejoined, None))).to_pydict()
    assert table["id"] == IDS and table["radius_edge_flips"] == [None, 0, 2, 5, 3] and table["snapshot"] == [*range(5)]
