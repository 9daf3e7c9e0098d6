"""A store that is opened again, by another module, another process or another fit."""

import errno
import gc
import pickle
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from helpers import fit, make_trainer, same_bits
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.utilities.exceptions import SIGTERMException
from plain import Plain, loader, make_graph
from torch_geometric.nn import GCN

from lightning_graphtrust import GraphTrustError, NodeClassifier
from lightning_graphtrust.callbacks import HashCertificate, ShardedUnlearning
from lightning_graphtrust.cli.run_dir import RunDir
from lightning_graphtrust.unlearning.store import Store

FIT = "fit --data.num_nodes 80 --unlearning.num_shards 2 --trainer.max_epochs 1 --run_dir run"


def fitted(module, data=None, store="store", **settings):
    fit(module, data or make_graph(), callback := ShardedUnlearning(store, num_shards=2, **settings), epochs=2)
    return callback


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (lambda: {"class_weights": [1, 5, 2]}, dict, "class_weights` was .1, 5, 2., and is now None"),
        (dict, lambda: {"class_weights": [1, 5, 2]}, "class_weights` was None"),
        (lambda: {"net": GCN(8, 4, 2, 3, act="tanh")}, lambda: {"net": GCN(8, 4, 2, 3)}, "was Tanh, and is now ReLU"),
    ],
)
def test_a_module_that_would_train_otherwise_is_refused(first, second, message):
    fitted(NodeClassifier(**first()))
    with pytest.raises(GraphTrustError, match=message):
        ShardedUnlearning.open("store", NodeClassifier(**second()))
    assert ShardedUnlearning.open("store", NodeClassifier(**first())).forget([101]).number == 1


def test_a_request_behind_an_unfinished_one_is_said_to_be_unrecorded(monkeypatch):
    def full(store, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    callback = fitted(Plain())
    with monkeypatch.context() as patch:
        patch.setattr(Store, "put", full)
        with pytest.raises(GraphTrustError, match=r"is recorded.*until then\.$"):
            callback.forget([101])
        with pytest.raises(GraphTrustError, match=r"earlier request 1\. A new one has NOT been recorded"):
            callback.forget([102])
    assert {"101", "102"} & callback.assignment.keys() == {"102"}


def test_an_ensemble_follows_the_store_without_its_callback_and_a_copy_is_refused():
    ensemble = fitted(Plain()).ensemble
    copy = pickle.loads(pickle.dumps(ensemble))
    gc.collect()
    assert "101" in make_trainer().predict(copy, loader(make_graph()))[0].ids
    (other := ShardedUnlearning.open("store", Plain())).forget([101])
    assert "101" not in make_trainer().predict(ensemble, loader(make_graph()))[0].ids
    assert same_bits(ensemble, other.ensemble)
    with pytest.raises(GraphTrustError, match="may hold forgotten data"):
        make_trainer().predict(copy, loader(make_graph()))


def test_the_default_store_lies_in_the_log_folder_and_stays():
    first, second = (fitted(Plain(), store=None).store for _ in range(2))
    gc.collect()
    assert (first, second) == (Path.cwd() / "stores/1/store", Path.cwd() / "stores/2/store")
    assert ShardedUnlearning.open(first, Plain()).forget([101]).number == 1
    assert Path("stores/1/.gitignore").read_text() == "*\n"
    fit(Plain(), make_graph(), callback := ShardedUnlearning(num_shards=2), logger=CSVLogger("logs"))
    assert callback.store == Path.cwd() / "logs/lightning_logs/version_0/stores/1/store"


@pytest.mark.parametrize("fails", [False, True])
def test_a_request_during_a_refit_keeps_the_old_run(graphtrust, tmp_path, fails):
    graphtrust(FIT)
    with pytest.raises(GraphTrustError, match="holds deletion requests"), RunDir(tmp_path / "run").staging(True) as new:
        graphtrust("forget --run_dir run --nodes 5")
        with suppress(*[] if fails else [OSError]):
            new.report.write_text("{}")
    assert "forgotten already" in graphtrust("forget --run_dir run --nodes 5").out


def test_a_terminated_request_is_no_success(graphtrust, monkeypatch):
    def terminated(*_):
        raise SIGTERMException

    graphtrust(FIT)
    with monkeypatch.context() as patch:
        patch.setattr(NodeClassifier, "on_train_start", terminated)
        assert "before the command was complete" in graphtrust("forget --run_dir run --nodes 1 2 3 4 5", 143).err
    assert "forgotten already" in graphtrust("forget --run_dir run --nodes 5").out


def test_the_callers_autocast_does_not_reach_a_shard():
    callback = fitted(Plain())
    with torch.autocast("cpu"):
        receipt = callback.forget([101])
    fresh = fitted(Plain(), make_graph().subgraph(torch.arange(60) != 1), store="fresh")
    assert same_bits(callback.ensemble, fresh.ensemble)
    assert [role for role in receipt.files_purged if "borders" in role] == ["borders"]


def test_certified_weights_outlast_their_freeze_but_not_a_request():
    callback, certificate = fitted(Plain(), aggregate="similarity"), HashCertificate(3, baseline=False)
    with callback.ensemble.frozen(make_graph()) as weights:
        certificate.certify(callback.ensemble, make_graph())
    assert certificate.result.stale and certificate.result.aggregation_weights == weights
    callback.forget([101])
    assert certificate.result.aggregation_weights is None and not certificate.result.graph_digest
