"""The callback for exact unlearning."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Any, Literal, TypeVar

from lightning.pytorch import LightningModule, Trainer
from torch_geometric.data import Data
from typing_extensions import override

from lightning_graphtrust.callbacks._base import Guarantee, given
from lightning_graphtrust.core.graph import to_data
from lightning_graphtrust.core.predictor import LogitsFn
from lightning_graphtrust.core.task import Kind
from lightning_graphtrust.errors import GraphTrustError, Problems, require, require_choice, require_count
from lightning_graphtrust.integration.job import Job
from lightning_graphtrust.integration.learners import inheritance_from, new_store, restore_learner, solved_learner
from lightning_graphtrust.integration.processes import ORIGINALS, on_ranks, spawns
from lightning_graphtrust.integration.shards.checks import check_fit
from lightning_graphtrust.integration.shards.setup import prepare_shards
from lightning_graphtrust.integration.template_guard import is_template, mark_template
from lightning_graphtrust.models.ensemble import ShardEnsemble, load_ensemble
from lightning_graphtrust.privacy.result import PrivacyResult
from lightning_graphtrust.report.following import update_reports
from lightning_graphtrust.unlearning import Receipt
from lightning_graphtrust.unlearning.additions import Additions
from lightning_graphtrust.unlearning.learner import Blueprint
from lightning_graphtrust.unlearning.membership import MembershipScore, membership_score
from lightning_graphtrust.unlearning.model import StoredModel
from lightning_graphtrust.unlearning.operations import Repartition
from lightning_graphtrust.unlearning.partition import Assignment, checked_assignment
from lightning_graphtrust.unlearning.result import UnlearningResult
from lightning_graphtrust.unlearning.serving import ServedStore, Work
from lightning_graphtrust.unlearning.shards import GIVEN, ONE_SHARD, PARTITIONS, ShardPlan
from lightning_graphtrust.unlearning.store import Store
from lightning_graphtrust.unlearning.store.graph import counts
from lightning_graphtrust.unlearning.subjects import Request, as_ids
from lightning_graphtrust.unlearning.updates import UpdatePreview
from lightning_graphtrust.unlearning.verification import Verification, verify

T = TypeVar("T")
Id = int | str | tuple[str, int | str]
Partition = Literal["hash", "gpfb_fast", "gpfb_sr", "random", "blpa", "bekm"]


class ShardedUnlearning(Guarantee):
    """Trains one copy of the module per shard of the graph, so that forgetting a node retrains only its shard.

    A NodeClassifier whose arch is ridge needs no shards, and is solved afresh for each request.

    After fit, the module itself is still the untrained template. Test and predict with ensemble. With several
    processes, call the methods, and read graph and assignment, on every rank.

    Args:
        store: The folder for the shards, the graph and the receipts. Its key is written beside it. By default, the
            next free stores/N/store under the Trainer's log folder.
        num_shards: More shards make a request cheaper, and prediction slower and less accurate.
        partition: hash assigns each node by a keyed hash of its id. The others read the data, so forgetting is exact
            only given their assignment. gpfb_fast and gpfb_sr keep many edges; random, blpa and bekm are baselines.
        repair: self_loop gives every node a loop, in training and in serving. zero, mirror and mixup give a node one
            made-up neighbour for each that it lost, so a request retrains the neighbours' shards too.
        aggregate: prior divides each shard's prediction by its class shares before averaging; it becomes mean under
            privacy, and for any loss but a plain cross-entropy over nodes. similarity weights the shards by their
            likeness to the served graph.
        seed: The public seed of the partition and of each shard's training.
        threads: The CPU threads that train a shard. It is stored, because the bits depend on it.
        independent_weights: Declare that the module's present weights do not depend on this graph, and start every
            shard from them instead of resetting them.
        forgotten_in: An earlier store, or its run directory. What it has forgotten stays out of this fit too.
        source_is_corrected: Declare that the data is up to date. Otherwise it must have every record that updates of
            forgotten_in have added or corrected, as that store has it.
        logits_fn: A function (module, data) that returns the logits, if the module's forward does not.
        task: binary, multiclass, multilabel or regression, if the labels do not tell.

    >>> trainer = Trainer(max_epochs=100, callbacks=[ShardedUnlearning("runs/a/store", num_shards=20)], logger=False)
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
        forgotten_in: str | Path | None = None,
        source_is_corrected: bool = False,
        logits_fn: LogitsFn | None = None,
        task: Kind | None = None,
    ) -> None:
        super().__init__(logits_fn, task)
        require_count("threads", threads)
        require_choice("partition", partition, PARTITIONS)
        self.store = None if store is None else Path(store)
        self.forgotten_in = None if forgotten_in is None else Path(forgotten_in)
        self.source_is_corrected = source_is_corrected
        self._plan = ShardPlan(num_shards, partition, repair, aggregate, seed)
        self._threads = threads
        self._independent_weights = independent_weights
        self._assignment: Assignment | None = None
        self._opened: ServedStore | None = None
        self._spawner: Trainer | None = None
        self._blueprint: Blueprint | None = None  # Of a fit in this process, for the process that spawned it.
        self._listeners: list[Any] = []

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
        include_uncovered: bool = False,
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
            include_uncovered: Serve a private model with its training nodes, although ε does not cover that.
        """
        files, callback = Store(Path(store)), cls(store, logits_fn=logits_fn)
        if trainer is not None and spawns(trainer):
            callback._spawner = trainer
            trainer = trainer if trainer.num_nodes > 1 else None
        blueprint = on_ranks(trainer, partial(Blueprint.read, files)) if trainer else Blueprint.read(files)
        model = StoredModel(files, restore_learner(blueprint, module, logits_fn), progress, drop_failed)
        callback._opened = ServedStore(model, load_ensemble, include_uncovered)
        callback._run(StoredModel.recover, trainer)
        mark_template(module)
        callback._announce()
        return callback

    def with_assignment(self, assignment: Mapping[int | str, int]) -> ShardedUnlearning:
        """Before the fit: take each training id's shard from here, in place of a partition. Returns the callback."""
        require(self._opened is None, "The shards have been fitted. Give the assignment to a new callback.")
        self._assignment = checked_assignment(assignment, self._plan.num_shards)
        self._plan = replace(self._plan, partition=GIVEN)
        return self

    @property
    def plan(self) -> ShardPlan:
        """The shards' settings: as they were given, and from the fit on as the store follows them."""
        return ShardPlan(**self._opened.catch_up()["plan"]) if self._opened else self._plan

    @property
    def ensemble(self) -> ShardEnsemble:
        """The trained model, as a LightningModule. It is always the same object, brought up to date in place."""
        return self._served.ensemble()

    @property
    def graph(self) -> Data:
        """The stored graph, without what has been forgotten. Its edges are sorted."""
        return to_data(self._read(StoredModel.graph))

    @property
    def graph_counts(self) -> dict[str, int]:
        """The stored graph's numbers of nodes, edges and nodes in each split, without reading it."""
        return counts(self._served.catch_up()["layout"])

    @property
    def assignment(self) -> dict[str, int]:
        """The shard of each training id."""
        return self._read(StoredModel.assignment)

    @property
    def result(self) -> UnlearningResult | None:
        """The shards and the receipts so far, or None before the fit."""
        return self._opened.result() if self._opened else None

    @property
    def privacy_result(self) -> PrivacyResult | None:
        """The privacy spent by the shard that has spent most, or None without privacy."""
        return self._served.model.learner.privacy_result(self._served.catch_up()["shards"])

    def forget(
        self,
        nodes: Iterable[Id] = (),
        edges: Iterable[tuple[Id, Id]] = (),
        features: Iterable[Id] = (),
        graphs: Iterable[Id] = (),
        *,
        record_unknown: bool = False,
        trainer: Trainer | None = None,
    ) -> Receipt:
        """Remove data from every snapshot, and retrain the shards that saw it. Repeating a request changes nothing.

        Args:
            nodes: Ids of nodes to remove, with their features, labels and edges. In a heterogeneous graph, an id is
                (type, id) or "type:id".
            edges: Pairs of ids. Both directions go.
            features: Ids of nodes that stay, with their features set to zero.
            graphs: Ids of graphs to remove from a collection.
            record_unknown: Accept what the store does not hold, and keep it out of later updates and fits. By default
                an unknown id fails the request, since it may be a typing error.
            trainer: Its processes share the retraining.
        """
        return self._change(methodcaller("forget", Request.of(nodes, edges, features, graphs), record_unknown), trainer)

    def affected_shards(
        self,
        nodes: Iterable[Id] = (),
        edges: Iterable[tuple[Id, Id]] = (),
        features: Iterable[Id] = (),
        graphs: Iterable[Id] = (),
        *,
        record_unknown: bool = False,
    ) -> tuple[int, ...]:
        """A dry run of :meth:`forget`, with the same arguments: the shards that it would retrain or drop."""
        return self._read(methodcaller("affected", Request.of(nodes, edges, features, graphs), record_unknown))

    def update(
        self,
        data: Data | Additions | None = None,
        edges: Iterable[tuple[Id, Id]] = (),
        *,
        edge_attributes: Mapping[str, Any] | None = None,
        restore_features: Iterable[Id] = (),
        dry_run: bool = False,
        trainer: Trainer | None = None,
    ) -> Receipt | UpdatePreview:
        """Add and correct data, and retrain the shards that change. What was forgotten stays out, and is counted.

        Args:
            data: New and corrected nodes, named by node_id, with any edges between them. A stored node keeps the
                attributes that data lacks. A new one needs x; without y it is unlabelled, and without masks it trains.
            edges: Pairs of ids of stored or new nodes. They go both ways if the stored graph is undirected.
            edge_attributes: One row for each of edges, under each name that the stored edges have.
            restore_features: Ids whose features were forgotten, and which now take those in data.
            dry_run: Change nothing, and return the shards and the counts in place of a receipt.
            trainer: Its processes share the retraining.
        """
        additions = data if isinstance(data, Additions) else Additions.of(data, edges, edge_attributes)
        work = methodcaller("update", additions, as_ids(restore_features), dry_run)
        return self._read(work) if dry_run else self._change(work, trainer)

    def prove(self, *ids: Id, receipt: int | None = None) -> dict[str, Any]:
        """A proof, as JSON values, that a receipt names this id. ``check_proof`` needs no secret to check it.

        Args:
            ids: That of a node or a graph, or the two of an edge.
            receipt: Its number. By default, the last one that names them.
        """
        return self._read(methodcaller("prove", as_ids(ids), receipt))

    def repartition(
        self, partition: Partition | None = None, num_shards: int | None = None, *, trainer: Trainer | None = None
    ) -> Receipt:
        """Partition the remaining data afresh and retrain every shard, so that no earlier request leaves a trace."""
        changes = {"partition": partition, "num_shards": num_shards}
        operation = Repartition({name: value for name, value in changes.items() if value is not None})
        return self._change(methodcaller("carry_out", operation), trainer)

    def verify(self, *, trainer: Trainer | None = None) -> Verification:
        """Check the receipts, the files and, without privacy, every tensor against a fresh fit. Raises if one fails."""
        return self._run(verify, trainer or self._spawner)

    def membership_score(self, num_nodes: int = 100, seed: int = 0) -> MembershipScore:
        """GUIDE's attack on a trial deletion of random training nodes, which changes nothing in the store."""
        return self._run(partial(membership_score, load_ensemble, num_nodes, seed), self._spawner)

    @override
    def prepare(self, job: Job) -> None:
        if job.stage == "fit":
            require(self._opened is None, "This ShardedUnlearning has been fitted. Make a new one, with a new store.")
            if solved_learner(job.module):
                self._plan, self._assignment = replace(ONE_SHARD, seed=self._plan.seed), None

    @override
    def check(self, job: Job, problems: Problems) -> None:
        if solved := solved_learner(job.module):
            with problems.collect():
                solved.check_module(job.module)
            solved.check_fit(job, problems)
        else:
            check_fit(job, self._plan, problems)

    @override
    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_fit_start(trainer, pl_module)
        job, ranks, plan, earlier = self.job, self.job.ranks, self._plan, self.forgotten_in
        with ranks.together():
            if solved := solved_learner(pl_module):
                graph, learner = solved.prepare_fit(job)
            else:
                graph, plan, learner = prepare_shards(job, plan, self._threads, reset=not self._independent_weights)
            inherited = inheritance_from(earlier, self.source_is_corrected) if earlier and ranks.leads else None
        logs = str(trainer.log_dir or trainer.default_root_dir)  # Every rank must ask.
        path = ranks.lead(lambda: self.store or new_store(logs))
        model = StoredModel(Store(path), learner, trainer.progress_bar_callback is not None)
        served = ServedStore(model, load_ensemble, _includes_uncovered(job.guarantees))
        served.run(methodcaller("fit", graph, plan, self._assignment, inherited, job.source().provenance), ranks)
        self._serve(served, pl_module, job.guarantees)
        if spawns(trainer):
            self._blueprint = Blueprint.read(model.store, ranks)

        for name in ("limit_train_batches", "num_sanity_val_steps"):  # The outer loop has nothing left to do.
            self.undo.callback(setattr, trainer, name, getattr(trainer, name))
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
        return super().__getstate__() | {"_spawner": None}

    @override
    def outcome(self) -> Any:
        if self._blueprint is None:
            return None
        tokens = [listener.token for listener in self._listeners]
        return self.store, self._blueprint, self._served.copy, self._served.model.progress, tokens

    @override
    def adopt(self, outcome: Any, pl_module: LightningModule) -> None:
        path, blueprint, copy, progress, tokens = outcome
        others = [ORIGINALS[token] for token in tokens if token in ORIGINALS]
        self.logits_fn = next(iter(given([self, *others], "logits_fn")), None)
        model = StoredModel(Store(path), restore_learner(blueprint, pl_module, self.logits_fn), progress)
        served = ServedStore(model, load_ensemble, _includes_uncovered(others))
        served.adopt(copy)
        self._serve(served, pl_module, others)

    @property
    def _served(self) -> ServedStore:
        if self._opened is None:
            raise GraphTrustError(
                "There are no shards yet. Fit a Trainer with this callback, or use ShardedUnlearning.open."
            )
        return self._opened

    def _serve(self, served: ServedStore, module: LightningModule, guarantees: list[Any]) -> None:
        self.store, self._opened, self._assignment = served.model.store.path, served, None
        self._listeners = [each for each in guarantees if each is not self]
        mark_template(module)
        self._announce()

    def _run(self, work: Work[T], trainer: Trainer | None) -> T:
        if trainer is None:
            return self._served.run(work)
        value, copy = on_ranks(trainer, partial(self._served.run_and_copy, work))
        if spawns(trainer):
            self._served.adopt(copy)
        return value

    def _read(self, work: Work[T]) -> T:
        return self._run(work, self._spawner if self._spawner and self._spawner.num_nodes > 1 else None)

    def _change(self, work: Work[T], trainer: Trainer | None) -> T:
        with self._served.changing():
            value = self._run(work, trainer or self._spawner)
        self._announce()
        return value

    def _announce(self) -> None:
        """Tell the fit's other guarantees, and the reports on disk, that the store may have changed."""
        for listener in self._listeners:
            if hasattr(listener, "on_store_change"):
                listener.on_store_change(self)
        if not self._served.copy:  # Only rank 0 reaches the store.
            update_reports(self)


def _includes_uncovered(guarantees: list[Any]) -> bool:
    return any(each.role == "privacy" and each.include_uncovered for each in guarantees)
