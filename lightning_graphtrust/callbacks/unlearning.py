"""The callback for exact unlearning."""

from __future__ import annotations

import shutil
import tempfile
import weakref
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch import LightningModule, Trainer
from torch_geometric.data import Data
from typing_extensions import override

from lightning_graphtrust.callbacks import _shard_checks as checks
from lightning_graphtrust.callbacks._base import Guarantee, find, training_graph
from lightning_graphtrust.callbacks._privacy_checks import check_trainer as check_private_trainer
from lightning_graphtrust.callbacks._served_store import ServedStore, make_template
from lightning_graphtrust.callbacks._shard_learner import ShardLearner, write_recipe
from lightning_graphtrust.callbacks._template_guard import mark_template
from lightning_graphtrust.data import GraphDataModule
from lightning_graphtrust.errors import GraphTrustError, require, require_count
from lightning_graphtrust.graph import from_data, to_data
from lightning_graphtrust.models.adapter import LogitsFn
from lightning_graphtrust.models.ensemble import ShardEnsemble
from lightning_graphtrust.privacy.accounting import Ledger
from lightning_graphtrust.privacy.result import PrivacyResult
from lightning_graphtrust.unlearning import Receipt
from lightning_graphtrust.unlearning.protocol import ShardedModel
from lightning_graphtrust.unlearning.result import UnlearningResult
from lightning_graphtrust.unlearning.shards import ShardPlan
from lightning_graphtrust.unlearning.store import Store
from lightning_graphtrust.unlearning.template import check_untrained
from lightning_graphtrust.unlearning.verification import Verification, verify

_NAME = "ShardedUnlearning"
Id = int | str


class ShardedUnlearning(Guarantee):
    """Trains one copy of the module per shard of the graph, so that forgetting a node retrains only its shard.

    After fit, the module itself is still the untrained template. Test and predict with ensemble.

    Args:
        store: The folder for the shards, the graph and the receipts. Its key is written beside it. By default a
            temporary folder, which is deleted with the callback.
        num_shards: More shards make a request cheaper, and prediction slower and less accurate.
        partition: hash assigns each node by a keyed hash of its id.
        repair: self_loop gives every node a loop, in training and in serving.
        aggregate: prior divides each shard's prediction by its class shares before averaging. Use mean if the loss
            is class-weighted already. Under privacy it is always mean, because class counts are private.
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
        partition: Literal["hash"] = "hash",
        repair: Literal["self_loop", "none"] = "self_loop",
        aggregate: Literal["prior", "mean"] = "prior",
        seed: int = 0,
        *,
        threads: int = 1,
        independent_weights: bool = False,
        logits_fn: LogitsFn | None = None,
    ) -> None:
        super().__init__(logits_fn)
        require_count("threads", threads)
        self.store = None if store is None else Path(store)
        self._plan = ShardPlan(num_shards, partition, repair, aggregate, seed)
        self._threads = threads
        self._independent_weights = independent_weights
        self._opened: ServedStore | None = None

    @classmethod
    def open(
        cls,
        store: str | Path,
        module: LightningModule,
        *,
        logits_fn: LogitsFn | None = None,
        progress: bool = False,
        drop_failed: bool = False,
    ) -> ShardedUnlearning:
        """Go on with a store in a new process. An interrupted request is completed first.

        Args:
            store: The folder of the first fit.
            module: A new instance of the module, built with the same arguments. The store holds no code.
            logits_fn: The one given at the first fit, if any.
            progress: Show progress bars.
            drop_failed: If retraining a shard raises an error, give the shard up, so that the request completes.
        """
        opened = ServedStore.open(Store(Path(store)), module, logits_fn, progress, drop_failed)
        callback = cls(store, **opened.refresh()["plan"], logits_fn=logits_fn)
        callback._opened = opened
        mark_template(module)
        return callback

    @property
    def ensemble(self) -> ShardEnsemble:
        """The trained model, as a LightningModule. It is always the same object, brought up to date in place."""
        return self._served.ensemble()

    @property
    def graph(self) -> Data:
        """The stored graph, without what has been forgotten."""
        with self._served.model.opened() as manifest:
            return to_data(self._served.model.graph(manifest))

    @property
    def result(self) -> UnlearningResult | None:
        """The shards and the receipts so far, or None before the fit."""
        return self._opened.result() if self._opened else None

    @property
    def privacy_result(self) -> PrivacyResult | None:
        """The privacy spent by the shard that has spent most, or None without privacy."""
        return self._served.privacy_result()

    def forget(
        self, nodes: Iterable[Id] = (), edges: Iterable[tuple[Id, Id]] = (), features: Iterable[Id] = ()
    ) -> Receipt:
        """Remove data from the store, and retrain the shards that saw it. Repeating a request changes nothing.

        Args:
            nodes: Ids of nodes to remove, with their features, labels and edges.
            edges: Pairs of ids. Both directions go.
            features: Ids of nodes that stay, with their features set to zero.
        """
        try:
            return self._served.model.forget(nodes, edges, features)
        finally:
            if self._opened:
                self._opened.follow_request()

    def verify(self) -> Verification:
        """Check the receipts, the files and, without privacy, every tensor against a fresh fit. Raises if one fails."""
        self._served.refresh()
        return verify(self._served.model)

    @override
    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        if stage == "fit":
            require(self._opened is None, f"This {_NAME} has been fitted. Make a new one, with a new store.")

    @override
    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        checks.check_trainer(trainer, pl_module)
        graph = training_graph(trainer, _NAME)
        datamodule = getattr(trainer, "datamodule", None)
        if isinstance(datamodule, GraphDataModule) and datamodule.serves_own_graph:
            graph = from_data(
                datamodule.graph
            )  # With the nodes that an inductive loader hides: they can be forgotten too.
        plan, privacy, smoothing = self._plan, find(trainer, "privacy"), find(trainer, "smoothing")
        # The other callbacks' own checks may come later in the list, which would be after the training.
        if smoothing:
            smoothing.on_fit_start(trainer, pl_module)
        if privacy:
            check_private_trainer(trainer, pl_module)
            require(privacy.result is None, "This DifferentialPrivacy has been used before. Shards need a new one.")
            checks.check_private_shards(privacy._mechanism, graph, plan.num_shards)
            plan = replace(plan, aggregate="mean")

        graph = graph.to("cpu")
        template, num_classes = make_template(pl_module, graph, self._logits_fn)
        if not self._independent_weights:
            check_untrained(template, trained=any(p.grad is not None for p in pl_module.parameters()))
        require(privacy or graph.labelled("train_mask", num_classes).any(), "train_mask holds no labelled node.")
        recipe = write_recipe(trainer, template, num_classes, self._threads, reset=not self._independent_weights)
        learner = ShardLearner(template, recipe, self._logits_fn, trainer.strategy.root_device)
        if not privacy:  # Its own probe checks this.
            learner.check_reads_batch(graph)
        model = ShardedModel(
            Store(self.store or self._temporary_store()), learner, trainer.progress_bar_callback is not None
        )
        model.fit(graph, plan, template.state_dict() if self._independent_weights else None)
        self.store = model.store.path
        self._opened = ServedStore(model, learner, partial(_update_results, privacy, smoothing))
        self._opened.refresh()
        mark_template(pl_module)

        for name in ("limit_train_batches", "num_sanity_val_steps"):  # The outer loop has nothing left to do.
            self._undo.callback(setattr, trainer, name, getattr(trainer, name))
            setattr(trainer, name, 0)

    @property
    def _served(self) -> ServedStore:
        if self._opened is None:
            raise GraphTrustError(f"There are no shards yet. Fit a Trainer with this callback, or use {_NAME}.open.")
        return self._opened

    def _temporary_store(self) -> Path:
        folder = tempfile.mkdtemp(prefix="graphtrust-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder) / "store"


def _update_results(privacy: Any, smoothing: Any, ledger: Ledger) -> None:
    if privacy:
        privacy._record(ledger)
    if smoothing:
        smoothing._expire()
