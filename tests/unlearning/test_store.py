import errno
import json
import multiprocessing
import os
import pickle
import shutil
from functools import partial
from itertools import count
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from helpers import fit, make_trainer, same_bits
from killing import files, killed
from plain import Plain, loader, make_graph

from lightning_graphtrust import GraphTrustError, GraphTrustWarning, NodeClassifier
from lightning_graphtrust.callbacks import ShardedUnlearning, SmoothingCertificate
from lightning_graphtrust.unlearning.store import Store


@pytest.fixture
def fitted():
    callback = ShardedUnlearning("run/store", num_shards=2)
    fit(Plain(), make_graph(), callback, epochs=2)
    return callback


def test_a_process_killed_at_any_step_has_its_request_completed(fitted):
    shutil.copytree("run", "original")
    fitted.forget([101], features=[102, 103])
    for step in count():
        shutil.copytree("original", f"copy{step}")
        callback = ShardedUnlearning.open(f"copy{step}/store", Plain())
        if not killed(partial(callback.forget, [101], features=[102, 103]), step):
            break
        reopened = ShardedUnlearning.open(f"copy{step}/store", Plain())
        if step == 0:  # The request never reached the journal.
            assert reopened.result.requests == reopened.verify().receipts == 0
            reopened.forget([101], features=[102, 103])
        assert same_bits(reopened.ensemble, fitted.ensemble)
        assert files(f"copy{step}/store/objects") == files("run/store/objects")
        assert files(f"copy{step}").keys() == files("run").keys() and reopened.result.receipts[0].kind == "mixed"
    assert step > 15 and reopened.verify().receipts == 1


def test_a_killed_repartition_is_undone_and_leaves_no_copy_of_the_data(fitted):
    before = files("run")
    assert killed(partial(fitted.repartition, "random"), step=5) and files("run") != before
    assert fitted.result.partition == "hash" and files("run") == before


@pytest.mark.parametrize("free", [0, 3000, -(2**16)])
def test_a_full_disk_loses_neither_the_request_nor_the_store(fitted, monkeypatch, free):
    def used():
        return sum(map(len, files("run").values()))

    def sync(descriptor, limit=used() + free):  # noqa: B008
        if used() > limit:
            raise OSError(errno.ENOSPC, "No space left on device")

    shutil.copytree("run", "roomy")
    recorded, put = free >= 0, Store.put
    with monkeypatch.context() as patch, pytest.raises(GraphTrustError, match="is recorded" if recorded else "again"):
        patch.setattr(os, "fsync", sync)
        patch.setattr(Store, "put", lambda store, content: put(store, content + bytes(2**16)))
        fitted.forget([101])
    assert not list(Path("run").rglob("*.partial")) and fitted.result.requests == recorded
    roomy = ShardedUnlearning.open("roomy/store", Plain())
    assert fitted.forget([101]).number == roomy.forget([101]).number == fitted.verify().receipts
    assert files("run/store/objects") == files("roomy/store/objects") and Path("run/store/reserve").exists()


def test_a_full_disk_undoes_a_fit_and_a_repartition(fitted, monkeypatch):
    def put(store, content, calls=count(1), real=Store.put):  # noqa: B008
        if next(calls) % 4 == 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(store, content)

    before = files("run")
    monkeypatch.setattr(Store, "put", put)
    with pytest.raises(GraphTrustError, match=r"No space left.*The store is whole"):
        fitted.repartition("random")
    with pytest.raises(GraphTrustError, match=r"No space left.*Nothing has been stored"):
        fit(Plain(), make_graph(), ShardedUnlearning("other/store"))
    assert files("run") == before and not any(files("other").values())


def test_no_damaged_object_is_served(fitted):
    for path in Path("run/store/objects").iterdir():
        content = path.read_bytes()
        path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
        with pytest.raises(GraphTrustError, match="does not match its digest"):
            _ = ShardedUnlearning.open("run/store", Plain()).ensemble
        path.write_bytes(content)


def test_bags_of_words_stay_sparse_on_disk():
    data = make_graph(features=2000)
    data.x = (torch.rand(60, 2000) < 0.01).float()
    fit(NodeClassifier(hidden_channels=1), data, ShardedUnlearning("store", 2))
    assert sum(map(len, files("store/objects").values())) < data.x.nbytes / 5


def test_verify_notices_a_request_that_left_data_behind(fitted, monkeypatch):
    monkeypatch.setattr("lightning_graphtrust.unlearning.store.erasure.Erasure.apply", lambda *_: None)
    fitted.forget([101])
    with pytest.raises(GraphTrustError, match="still holds forgotten data"):
        fitted.verify()


def test_nothing_is_served_while_a_request_is_unfinished(fitted, monkeypatch):
    ensemble, data = fitted.ensemble, make_graph()
    with monkeypatch.context() as patch, pytest.raises(GraphTrustError, match="stays open"):
        patch.setattr(Plain, "training_step", lambda *_: 1 / 0)
        fitted.forget([101])
    with pytest.raises(GraphTrustError, match="interrupted"):
        ensemble(data.x, data.edge_index)
    assert fitted.ensemble(data.x, data.edge_index).shape == (60, 3) and fitted.result.requests == 1


def test_requests_are_idempotent_and_chained(fitted):
    first, second = fitted.forget([101]), fitted.forget(["102", 101])
    before = files("run")
    assert fitted.forget([101]) == first and fitted.forget(features=[102]) == second and files("run") == before
    assert (second.previous, second.manifest_before) == (first.signature, first.manifest_after)
    assert len(second.subjects) == 1 and len(second.files_purged) >= 4


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"nodes": [101, 999]}, "no node with id '999'"),
        ({"edges": [(100, "0103.0")]}, "there is a node '103'"),
        ({"nodes": ["103.0"], "record_unknown": True}, "there is a node '103'"),
        ({"graphs": [1]}, "of one graph"),
        ({"edges": [(100, 101)]}, "no edge between"),
        ({"edges": [100, 103]}, "pair of node ids"),
        ({"nodes": make_graph().train_mask}, "not a mask"),
        ({}, "empty"),
    ],
)
def test_a_bad_request_changes_nothing(fitted, request_, message):
    before = files("run")
    with pytest.raises(GraphTrustError, match=message):
        fitted.forget(**request_)
    assert files("run") == before


def test_another_holder_of_the_store_catches_up(fitted):
    ensemble, other = fitted.ensemble, ShardedUnlearning.open("run/store", Plain())
    other.forget([101])
    assert fitted.ensemble is ensemble and same_bits(ensemble, other.ensemble)


def test_a_copy_without_its_empty_folders_works(fitted):
    for folder in (path for path in Path("run/store").iterdir() if path.is_dir() and not any(path.iterdir())):
        folder.rmdir()
    assert not Path("run/store/receipts").exists()
    assert ShardedUnlearning.open("run/store", Plain()).forget([101]).number == fitted.verify().receipts == 1


def test_one_writer_at_a_time(fitted, monkeypatch):
    monkeypatch.setattr("lightning_graphtrust.unlearning.store.objects.LOCK_TIMEOUT", 0)
    with FileLock("run/store/lock"), pytest.raises(GraphTrustError, match="Another process"):
        fitted.forget([101])


def test_a_long_wait_is_announced(fitted, monkeypatch):
    monkeypatch.setattr("lightning_graphtrust.unlearning.store.objects.LOCK_TIMEOUT", 0.01)
    monkeypatch.setattr("lightning_graphtrust.unlearning.store.objects._SILENT_WAIT", 0)
    with FileLock("run/store/lock"), pytest.warns(GraphTrustWarning, match="Waiting"), pytest.raises(GraphTrustError):
        fitted.forget([101])


def test_two_writers_at_once_lose_no_request(fitted):
    context = multiprocessing.get_context("fork")
    writers = [context.Process(target=fitted.forget, args=([node],)) for node in (101, 102)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert fitted.verify().receipts == 2 and not {101, 102} & set(fitted.graph.node_id.tolist())


def edit(path, **changes):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | changes))


def some_object():
    return next(Path("run/store/objects").iterdir())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: edit("run/store/receipts/000001.json", completed_at="1999"), "has been altered"),
        (lambda: edit("run/store/manifest.json", tombstones={}), "has been altered"),
        (lambda: edit("run/store/manifest.json", format=3), "Upgrade"),
        (lambda: Path("run/store/receipts/000001.json").unlink(), "is missing"),
        (lambda: shutil.copy("run/store/receipts/000002.json", "run/store/receipts/000001.json"), "does not follow"),
        (lambda: some_object().write_bytes(b"x"), "does not match its digest"),
        (lambda: shutil.copytree("old/objects", "run/store/objects", dirs_exist_ok=True), "should not exist"),
        (lambda: shutil.copytree("old", "run/store", dirs_exist_ok=True), "older than the last receipt"),
        (lambda: Path("run/store.key").unlink(), "must be moved with it"),
    ],
)
def test_verify_notices_damage(fitted, damage, message):
    shutil.copytree("run/store", "old")
    fitted.forget([101])
    fitted.forget([102])
    damage()
    with pytest.raises(GraphTrustError, match=message):
        ShardedUnlearning.open("run/store", Plain()).verify()


def test_verify_really_trains_again(fitted, monkeypatch):
    assert fitted.verify().tensors == 8
    monkeypatch.setattr(Plain, "training_step", lambda self, batch, _: -self.loss(batch, batch.train_mask))
    with pytest.raises(GraphTrustError, match="shard 0's weights differ"):
        fitted.verify()


def test_a_store_is_not_overwritten_or_opened_with_another_module(fitted):
    before = files("run")
    with pytest.raises(GraphTrustError, match="already holds a shard store"):
        fit(Plain(), make_graph(), ShardedUnlearning("run/store"))
    with pytest.raises(GraphTrustError, match="holds other files"):
        fit(Plain(), make_graph(), ShardedUnlearning("run"))
    with pytest.raises(GraphTrustError, match=r"`hparams\.lr` was 0\.05"):
        ShardedUnlearning.open("run/store", Plain(lr=0.5))
    assert files("run") == before


def test_a_failed_fit_leaves_no_data_and_can_be_repeated():
    class Fails(Plain):
        def training_step(self, batch, batch_idx):
            return super().training_step(batch, batch_idx) * (1 // (101 not in batch.node_id))

    with pytest.raises(GraphTrustError, match="ZeroDivisionError"):
        fit(Fails(), make_graph(), ShardedUnlearning("run/store"))
    assert not any(files("run").values())
    callback = ShardedUnlearning("run/store", 2)
    fit(Plain(), make_graph(), callback)
    assert callback.result.active_shards == 2


def test_a_shard_that_cannot_be_retrained_can_be_given_up(fitted, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Plain, "training_step", lambda *_: 1 / 0)
        with pytest.raises(GraphTrustError, match="drop_failed"):
            fitted.forget([101])
        reopened = ShardedUnlearning.open("run/store", Plain(), drop_failed=True)
    assert reopened.result.receipts[0].guarantee == "shard dropped" and "given up" in reopened.result.statement
    assert 101 not in reopened.graph.node_id and reopened.verify().shards == 1


def test_a_certificate_and_a_trainer_see_requests_from_elsewhere(fitted):
    smoothing, ensemble = SmoothingCertificate(samples=30), fitted.ensemble
    smoothing.certify(ensemble, make_graph())
    ShardedUnlearning.open("run/store", Plain()).forget([150])
    assert smoothing.result.stale and "150" not in smoothing.result.votes.ids
    ShardedUnlearning.open("run/store", Plain()).forget([151])
    assert "151" not in make_trainer().predict(ensemble, loader(make_graph()))[0].ids


def test_a_pickled_ensemble_does_not_hold_the_key(fitted):
    fitted.forget([101])
    assert Path("run/store.key").read_bytes() not in pickle.dumps(fitted.ensemble)


def test_a_store_fitted_in_double_precision_reopens():
    data = make_graph()
    data.x = data.x.double()
    fit(Plain(), data, ShardedUnlearning("store", 2), precision="64-true")
    reopened = ShardedUnlearning.open("store", Plain())
    reopened.forget([101])
    assert reopened.verify().replayed and reopened.ensemble(data.x, data.edge_index).dtype == data.x.dtype
