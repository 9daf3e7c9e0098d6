"""Keeping what is in memory, the ensemble and the other callbacks' results, in step with a store."""

from __future__ import annotations

from collections.abc import Callable

import torch
from lightning.pytorch import LightningModule

from lightning_graphtrust.callbacks._shard_learner import ShardLearner
from lightning_graphtrust.callbacks._template_guard import unmark_template
from lightning_graphtrust.errors import GraphTrustError, warn
from lightning_graphtrust.graph import Graph
from lightning_graphtrust.graph.modules import clone, refuse_hidden_graph
from lightning_graphtrust.graph.seeding import seeded
from lightning_graphtrust.models import NodeClassifier
from lightning_graphtrust.models.adapter import LogitsFn, count_classes
from lightning_graphtrust.models.ensemble import ShardEnsemble
from lightning_graphtrust.models.scoring import NodeScorer
from lightning_graphtrust.privacy.accounting import Ledger
from lightning_graphtrust.privacy.result import PrivacyResult
from lightning_graphtrust.unlearning import codec
from lightning_graphtrust.unlearning.aggregation import log_prior
from lightning_graphtrust.unlearning.protocol import ShardedModel
from lightning_graphtrust.unlearning.result import UnlearningResult
from lightning_graphtrust.unlearning.store import Document, Store
from lightning_graphtrust.unlearning.template import check_same, check_untrained
from lightning_graphtrust.unlearning.tombstones import Tombstones

# Precisions under which the Trainer of the first fit converted the module.
_TRUE_PRECISIONS = {"64-true": torch.float64, "bf16-true": torch.bfloat16, "16-true": torch.float16}


def make_template(module: LightningModule, like: Graph, logits_fn: LogitsFn | None) -> tuple[LightningModule, int]:
    """A CPU copy of the module with all its shapes settled, and its number of classes."""
    refuse_hidden_graph(module, like.num_nodes, "every shard would learn from the same nodes")
    template = clone(module).cpu()
    unmark_template(template)
    with seeded(0, torch.device("cpu")):
        return template.train(), count_classes(template, like, logits_fn)


def _build_in_hooks(module: LightningModule) -> None:
    try:
        module.setup("fit")
        module.configure_model()
    except Exception as error:
        raise GraphTrustError(
            f"The module lacks layers that the store has, and its setup failed without a Trainer ({error}). "
            "Build the layers before opening the store."
        ) from error


class ServedStore:
    """An open store. ``on_change`` is told the ledger of the shard that has spent most, whenever it is read."""

    def __init__(
        self, model: ShardedModel, learner: ShardLearner, on_change: Callable[[Ledger], None] = lambda _: None
    ) -> None:
        self.model = model
        self._learner = learner
        self._on_change = on_change
        self._ensemble: ShardEnsemble | None = None
        self._loaded: dict[int, str] = {}

    @classmethod
    def open(
        cls, store: Store, module: LightningModule, logits_fn: LogitsFn | None, progress: bool, drop_failed: bool
    ) -> ServedStore:
        with store.locked():
            manifest = store.read(store.manifest_path)
            graph = codec.decode_graph(store.get(manifest["graph"]))
            initial = manifest["initial_weights"] and codec.decode_tensors(store.get(manifest["initial_weights"]))
        recipe = manifest["recipe"]
        if isinstance(module, NodeClassifier):
            module.build(graph.x.size(-1), recipe["num_classes"])
        elif module.state_dict().keys() != recipe["module"]["shapes"].keys():
            _build_in_hooks(module)
        if dtype := _TRUE_PRECISIONS.get(recipe["trainer"]["precision"]):
            module.to(dtype)
        if isinstance(module, NodeScorer):
            module.private = bool(recipe["privacy"])
        template, _ = make_template(module, graph, logits_fn)
        check_same(template, recipe["module"])
        if initial:
            template.load_state_dict(initial)
        if recipe["reset"]:
            check_untrained(template)
        usable = recipe["device"] != "cuda" or torch.cuda.is_available()
        learner = ShardLearner(template, recipe, logits_fn, torch.device(recipe["device"] if usable else "cpu"))
        if not learner.private and learner.environment() != manifest["environment"]:
            warn(
                f"The store was fitted on {manifest['environment']}, and this is {learner.environment()}. Requests "
                "still retrain from scratch, but verify may no longer find equal bits."
            )
        return cls(ShardedModel(store, learner, progress, drop_failed), learner)

    def ensemble(self) -> ShardEnsemble:
        self.refresh(load=True)
        assert self._ensemble is not None
        return self._ensemble

    def refresh(self, load: bool = False) -> Document:
        """Catch up with the store, which another process may have changed, and return its manifest."""
        with self.model.opened() as manifest:
            if load and self._ensemble is None:
                self._ensemble = ShardEnsemble(manifest["plan"]["repair"], self._learner.logits_fn)
                self._ensemble.private = self._learner.private
                self._ensemble.follow(self.refresh)
            if self._ensemble is not None:
                self._load_members(self._ensemble, manifest)
        self._on_change(self._worst_ledger(manifest))
        return manifest

    def follow_request(self) -> None:
        """After an attempt at a request. If it broke off, the old shards must not be served."""
        if self._ensemble is not None:
            self._ensemble.unavailable = "A request was interrupted. Read the callback's .ensemble to complete it."
        if not self.model.store.journal_path.exists():
            self.refresh()

    def result(self) -> UnlearningResult:
        manifest = self.refresh()
        return UnlearningResult(
            **manifest["plan"],
            private=self._learner.private,
            active_shards=sum(bool(shard["weights"]) for shard in manifest["shards"]),
            dropped_shards=sum(shard["dropped"] for shard in manifest["shards"]),
            shard_sizes=tuple(shard["size"] for shard in manifest["shards"]),
            requests=manifest["requests"],
            receipts=tuple(self.model.receipt(number + 1) for number in range(manifest["requests"])),
        )

    def privacy_result(self) -> PrivacyResult | None:
        mechanism = self._learner.mechanism
        return mechanism.result(self._worst_ledger(self.refresh())) if mechanism else None

    @staticmethod
    def _worst_ledger(manifest: Document) -> Ledger:
        """Shards are disjoint, so ε is the largest of theirs. Their steps are alike, so that is the longest's."""
        return max((Ledger.from_list(shard["ledger"]) for shard in manifest["shards"]), key=lambda each: each.steps)

    def _load_members(self, ensemble: ShardEnsemble, manifest: Document) -> None:
        store, num_classes = self.model.store, self._learner.num_classes
        active = {number: shard for number, shard in enumerate(manifest["shards"]) if shard["weights"]}
        tombstones = Tombstones(
            frozenset(manifest["tombstones"]), manifest["num_nodes"], manifest["features_digest"], store.tag
        )
        if tombstones != ensemble.tombstones:
            with torch.inference_mode(False):
                members = {
                    number: ensemble.members[str(number)]
                    if self._loaded.get(number) == shard["weights"]
                    else self._learner.member(codec.decode_tensors(store.get(shard["weights"])))
                    for number, shard in active.items()
                }
                priors = [log_prior(shard["class_counts"], num_classes) for shard in active.values()]
                ensemble.set_members(members, torch.stack(priors) if priors else torch.empty(0, num_classes))
            ensemble.tombstones = tombstones
            self._loaded = {number: shard["weights"] for number, shard in active.items()}
        ensemble.unavailable = None
