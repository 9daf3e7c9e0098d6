"""The callback for exact unlearning."""

from __future__ import annotations

import shutil
import tempfile
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch import LightningModule, Trainer
from torch_geometric.data import Data
from typing_extensions import override

from lightning_graphtrust.callbacks._base import Guarantee, certificates, find, ranks_of, shared_logits_fn
from lightning_graphtrust.callbacks._served_store import ServedStore, Work
from lightning_graphtrust.callbacks._shard_members import predict_with
from lightning_graphtrust.callbacks._shard_setup import Blueprint, prepare_fit, restore_learner
from lightning_graphtrust.callbacks._spawn import ORIGINALS, on_ranks, spawns
from lightning_graphtrust.callbacks._template_guard import is_template, mark_template
from lightning_graphtrust.core.graph import to_data
from lightning_graphtrust.errors import GraphTrustError, require, require_choice, require_count
from lightning_graphtrust.models.adapter import LogitsFn
from lightning_graphtrust.models.ensemble import ShardEnsemble
from lightning_graphtrust.privacy.result import PrivacyResult
from lightning_graphtrust.report.following import update_reports
from lightning_graphtrust.unlearning import Receipt, layout
from lightning_graphtrust.unlearning.membership import MembershipScore, membership_score
from lightning_graphtrust.unlearning.partition import Assignment, checked_assignment
from lightning_graphtrust.unlearning.result import UnlearningResult
from lightning_graphtrust.unlearning.shards import GIVEN, PARTITIONS, ShardPlan
from lightning_graphtrust.unlearning.store import Store
from lightning_graphtrust.unlearning.subjects import Request
from lightning_graphtrust.unlearning.verification import Verification, verify

Id = int | str
Partition = Literal["hash", "gpfb_fast", "gpfb_sr", "random", "blpa", "bekm"]


class ShardedUnlearning(Guarantee):
    """Trains one copy of the module per shard of the graph, so that forgetting a node retrains only its shard.

    After fit, the module itself is still the untrained template. Test and predict with ensemble. With several
    processes, call the methods, and read graph and assignment, on every rank.

    Args:
        store: The folder for the shards, the graph and the receipts. Its key is written beside it. By default a
            temporary folder, which is deleted with the callback.
        num_shards: More shards make a request cheaper, and prediction slower and less accurate.
        partition: hash assigns each node by a keyed hash of its id. The others read the data, so forgetting is exact
            only given their assignment. gpfb_fast and gpfb_sr keep many edges; random, blpa and bekm are baselines.
        repair: self_loop gives every node a loop, in training and in serving. zero, mirror and mixup give a node one
            made-up neighbour for each that it lost, so a request retrains the neighbours' shards too.
        aggregate: prior divides each shard's prediction by its class shares before averaging; use mean if the loss is
            class-weighted already. similarity weights the shards by their likeness to the served graph. prior becomes
            mean under privacy, and for a NodeClassifier with class_weights.
        seed: The public seed of the partition and of each shard's training.
        threads: The CPU threads that train a shard. It is stored, because the bits depend on it.
        independent_weights: Declare that the module's present weights do not depend on this graph, and start every
            shard from them instead of resetting them.
        logits_fn: A function (module, data) that returns the logits, if the module's forward does not.
    """

    role = "unlearning"

    def __init__(
        self,
        store: str | Path | None = None,
        num_shards: int = 20,
        partition: Partition = "hash",
        repair: Literal["self_loop", "none", "zero", "mirror", "mixup"] = "self_loop",
        aggregate: Literal["prior", "mean", "similarity"] = "prior",
        seed: int = 0,
        *,
        threads: int = 1,
        independent_weights: bool = False,
        logits_fn: LogitsFn | None = None,
    ) -> None:
        super().__init__(logits_fn)
        require_count("threads", threads)
        require_choice("partition", partition, PARTITIONS)
        self.store = None if store is None else Path(store)
        self._plan = ShardPlan(num_shards, partition, repair, aggregate, seed)
        self._threads = threads
        self._independent_weights = independent_weights
        self._assignment: Assignment | None = None
        self._opened: ServedStore | None = None
        self._spawner: Trainer | None = None
        self._cleanup: weakref.finalize[Any, Any] | None = None
        self._blueprint: Blueprint | None = None  # Of a fit in this process, for the process that spawned it.

    @classmethod
    def open(
        cls,
        store: str | Path,
        module: LightningModule,
        *,
        logits_fn: LogitsFn | None = None,
        progress: bool = False,
        drop_failed: bool = False,
        trainer: Trainer | None = None,
    ) -> ShardedUnlearning:
        """Go on with a store in a new process. An interrupted request is completed first.

        Args:
            store: The folder of the first fit.
            module: A new instance of the module, built with the same arguments. The store holds no code.
            logits_fn: The one given at the first fit, if any.
            progress: Show progress bars.
            drop_failed: If retraining a shard raises an error, give the shard up, so that the request completes.
            trainer: Its processes share all later retraining, and only the first of them needs to reach the store.
                Its other settings are ignored.
        """
        files, callback = Store(Path(store)), cls(store, logits_fn=logits_fn)
        if trainer is not None and spawns(trainer):
            callback._spawner = trainer
            trainer = trainer if trainer.num_nodes > 1 else None
        blueprint = on_ranks(trainer, partial(Blueprint.receive, files)) if trainer else Blueprint.read(files)
        callback._plan = ShardPlan(**blueprint.plan)
        callback._opened = ServedStore(files, restore_learner(blueprint, module, logits_fn), progress, drop_failed)
        callback._opened.run(methodcaller("recover"), trainer)
        mark_template(module)
        callback._update_reports()
        return callback

    def with_assignment(self, assignment: Mapping[Id, int]) -> ShardedUnlearning:
        """Before the fit: take each training id's shard from here, in place of a partition. Returns the callback."""
        require(self._opened is None, "The shards have been fitted. Give the assignment to a new callback.")
        self._assignment = checked_assignment(assignment, self._plan.num_shards)
        self._plan = replace(self._plan, partition=GIVEN)
        return self

    @property
    def ensemble(self) -> ShardEnsemble:
        """The trained model, as a LightningModule. It is always the same object, brought up to date in place."""
        return self._served.ensemble()

    @property
    def graph(self) -> Data:
        """The stored graph, without what has been forgotten. Its edges are sorted."""
        return to_data(self._read(methodcaller("graph")))

    @property
    def graph_counts(self) -> dict[str, int]:
        """The stored graph's numbers of nodes, edges and nodes in each split, without reading it."""
        return layout.counts(self._served.refresh()["layout"])

    @property
    def assignment(self) -> dict[str, int]:
        """The shard of each training id."""
        return dict(self._read(methodcaller("assignment")))

    @property
    def result(self) -> UnlearningResult | None:
        """The shards and the receipts so far, or None before the fit."""
        return self._opened.result() if self._opened else None

    @property
    def privacy_result(self) -> PrivacyResult | None:
        """The privacy spent by the shard that has spent most, or None without privacy."""
        return self._served.privacy_result()

    def forget(
        self,
        nodes: Iterable[Id] = (),
        edges: Iterable[tuple[Id, Id]] = (),
        features: Iterable[Id] = (),
        *,
        trainer: Trainer | None = None,
    ) -> Receipt:
        """Remove data from every snapshot, and retrain the shards that saw it. Repeating a request changes nothing.

        Args:
            nodes: Ids of nodes to remove, with their features, labels and edges.
            edges: Pairs of ids. Both directions go.
            features: Ids of nodes that stay, with their features set to zero.
            trainer: Its processes share the retraining.
        """
        return self._change(methodcaller("forget", Request.of(nodes, edges, features)), trainer)

    def affected_shards(
        self, nodes: Iterable[Id] = (), edges: Iterable[tuple[Id, Id]] = (), features: Iterable[Id] = ()
    ) -> tuple[int, ...]:
        """A dry run of :meth:`forget`: the shards that it would retrain or drop."""
        return tuple(self._read(methodcaller("affected", Request.of(nodes, edges, features))))

    def repartition(
        self, partition: Partition | None = None, num_shards: int | None = None, *, trainer: Trainer | None = None
    ) -> Receipt:
        """Partition the remaining data afresh and retrain every shard, so that no earlier request leaves a trace."""
        changes = {"partition": partition, "num_shards": num_shards}
        return self._change(methodcaller("repartition", {n: v for n, v in changes.items() if v is not None}), trainer)

    def verify(self, *, trainer: Trainer | None = None) -> Verification:
        """Check the receipts, the files and, without privacy, every tensor against a fresh fit. Raises if one fails."""
        return self._served.run(verify, trainer or self._spawner)

    def membership_score(self, num_nodes: int = 100, seed: int = 0) -> MembershipScore:
        """GUIDE's attack on a trial deletion of random training nodes, which changes nothing in the store."""
        return self._served.run(partial(membership_score, predict_with, num_nodes, seed), self._spawner)

    @override
    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        if stage == "fit":
            require(self._opened is None, "This ShardedUnlearning has been fitted. Make a new one, with a new store.")

    @override
    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        ranks, reset = ranks_of(trainer), not self._independent_weights
        with ranks.together():
            graph, plan, learner = prepare_fit(trainer, pl_module, self._plan, self._logits_fn, self._threads, reset)
            path = self.store or (self._temporary_store() if ranks.leads else None)
        served = ServedStore(Store(ranks.broadcast(path) or Path()), learner, trainer.progress_bar_callback is not None)
        initial_weights = None if reset else learner.template.state_dict()
        served.run_on(methodcaller("fit", graph, plan, initial_weights, self._assignment), ranks)
        self._serve(served, pl_module, filter(None, [find(trainer, "privacy"), *certificates(trainer)]))
        if spawns(trainer):
            self._blueprint = Blueprint.receive(served.model.store, ranks)

        for name in ("limit_train_batches", "num_sanity_val_steps"):  # The outer loop has nothing left to do.
            self._undo.callback(setattr, trainer, name, getattr(trainer, name))
            setattr(trainer, name, 0)

    @override
    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        require(
            not is_template(pl_module),
            f"A checkpoint would hold only the untrained template. The sharded model is saved in {self.store}, and "
            "ShardedUnlearning.open loads it.",
        )

    @override
    def __getstate__(self) -> dict[str, Any]:
        """A copy does not own the temporary store."""
        return vars(self) | {"_cleanup": None, "_spawner": None}

    @override
    def _outcome(self) -> Any:
        if self._blueprint is None:
            return None
        served, temporary = self._served, bool(self._cleanup and self._cleanup.detach())
        tokens = [follower._token for follower in served.followers]
        return self.store, temporary, self._blueprint, served.mirror, served.model.progress, tokens

    @override
    def _adopt(self, outcome: Any, pl_module: LightningModule) -> None:
        path, temporary, blueprint, mirror, progress, tokens = outcome
        if temporary:
            self._own(path.parent)
        followers = [ORIGINALS[token] for token in tokens if token in ORIGINALS]
        self._logits_fn = shared_logits_fn([self, *followers])
        served = ServedStore(Store(path), restore_learner(blueprint, pl_module, self._logits_fn), progress)
        served.adopt(mirror)
        self._serve(served, pl_module, followers)

    @property
    def _served(self) -> ServedStore:
        if self._opened is None:
            raise GraphTrustError(
                "There are no shards yet. Fit a Trainer with this callback, or use ShardedUnlearning.open."
            )
        return self._opened

    def _serve(self, served: ServedStore, module: LightningModule, followers: Iterable[Guarantee]) -> None:
        self.store, self._opened, self._assignment = served.model.store.path, served, None
        served.followers, served.temporary = list(followers), self._cleanup is not None
        served.refresh()
        mark_template(module)

    def _read(self, work: Work[Any]) -> Any:
        alone = self._spawner is None or self._spawner.num_nodes == 1
        return self._served.run(work, None if alone else self._spawner)

    def _change(self, work: Work[Receipt], trainer: Trainer | None) -> Receipt:
        receipt = self._served.change(work, trainer or self._spawner)
        self._update_reports()
        return receipt

    def _update_reports(self) -> None:
        if not self._served.mirror:  # Only rank 0 reaches the store.
            update_reports(self)

    def _temporary_store(self) -> Path:
        self._own(folder := Path(tempfile.mkdtemp(prefix="graphtrust-")))
        return folder / "store"

    def _own(self, folder: Path) -> None:
        self._cleanup = weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
