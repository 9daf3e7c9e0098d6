"""Unlearning without shards under privacy: a request takes its terms out of the class sums, under fresh noise."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from lightning.pytorch import LightningModule
from typing_extensions import override

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.convert import require_cuttable
from lightning_graphtrust.core.hashing import digest, graph_digest
from lightning_graphtrust.errors import Problems, require, warn
from lightning_graphtrust.integration.job import Job
from lightning_graphtrust.integration.loaders import transfer_hooks
from lightning_graphtrust.integration.solved import SolvedLearner
from lightning_graphtrust.models import NodeClassifier
from lightning_graphtrust.privacy.accounting import Ledger
from lightning_graphtrust.privacy.class_sums.deletion import Revision, Terms, keys_of, revise
from lightning_graphtrust.privacy.class_sums.sums import ClassSums
from lightning_graphtrust.privacy.result import PrivacyResult, rounded_up
from lightning_graphtrust.unlearning import codec
from lightning_graphtrust.unlearning.learner import Change
from lightning_graphtrust.unlearning.store import Document
from lightning_graphtrust.unlearning.store.receipts import Promise

SUBTRACTED, REVISED, UNCHANGED = "subtracted under fresh noise", "revised under fresh noise", "sums unchanged"
_FALLBACK = (
    "Data of a node outside training has gone. It was in every term's view of its neighbours, so from now on the model "
    'reads each node\'s own features alone, as with neighbours="none" and twice the noise. A new fit restores the rest.'
)


class ClassSumsLearner(SolvedLearner):
    """Its one entry holds the weights, which ε covers, and each node's term, which it does not."""

    arch, settings = "class_sums", ("in_channels", "num_classes", "neighbours")
    private = True

    def __init__(self, recipe: Document) -> None:
        super().__init__(recipe)
        self.mechanism = self._module().privacy_mechanism(**recipe["privacy"]["mechanism"])

    @classmethod
    @override
    def check_fit(cls, job: Job, problems: Problems) -> None:
        problems.require(
            job.find("privacy"),
            "Class sums forget under DifferentialPrivacy. Without privacy, use arch=ridge, which needs no shards "
            "either.",
        )
        problems.require(
            not transfer_hooks(job.trainer, job.module),
            "The batch transfer hooks would not apply to the stored graph. Do that work before the data is loaded.",
        )
        job.source().cuttable()

    @classmethod
    @override
    def check_module(cls, module: LightningModule, recipe: Document | None = None) -> None:
        require(
            type(module) is NodeClassifier and module.hparams["arch"] == "class_sums",
            'Class sums are served as NodeClassifier(arch="class_sums") itself, not as a subclass or other model.',
        )

    @classmethod
    @override
    def read_fit(cls, job: Job) -> tuple[Graph, Document]:
        mechanism = job.find("privacy").mechanism
        return require_cuttable(job.source().whole).to("cpu"), {"privacy": {"mechanism": mechanism.settings()}}

    @override
    def learn(self, change: Change) -> list[Document]:
        [entry], graph, module = change.entries, change.graph.in_order(), self._module()
        sums, revised, ledger = self._revised(change, graph)
        module.net.hold(revised.sums.to_tensors())
        objects = {"weights": module.state_dict(), "terms": revised.terms.to_tensors()}
        if fell_back := sums.basis is not None and revised.sums.basis is None:
            warn(_FALLBACK)
        return [
            entry
            | {"fingerprint": self._fingerprint(graph, revised.terms), "ledger": ledger.to_list()}
            | {"objects": {purpose: change.put(codec.encode_tensors(each)) for purpose, each in objects.items()}}
            | {"noise_added": revised.sums.sigma > sums.sigma, "fell_back": fell_back}
        ]

    @override
    def replay(self, change: Change) -> Iterator[tuple[int, Document]]:
        fingerprint = self._fingerprint(change.graph.in_order(), self._stored(change)[1])
        yield 0, change.entries[0] | {"fingerprint": fingerprint}

    @override
    def check(self, change: Change) -> None:
        super().check(change)
        sums, revised, ledger = self._revised(change, change.graph.in_order())
        require(
            sums.basis is None or revised.sums.basis is not None,
            "This update corrects a node outside training, whose old data is part of every term under neighbours=alike "
            "or apart. Forget that node, after which the model reads no neighbours, or fit anew.",
        )
        cap, epsilon = self.mechanism.cap, ledger.epsilon(self.mechanism.delta)
        require(
            not revised.swapped or cap is None or epsilon <= cap,
            f"This update corrects training nodes, which would take ε to {rounded_up(epsilon)}, past its cap of "
            f"{cap}. Forget those nodes or their features, which costs the others nothing, or fit with a higher "
            "max_epsilon.",
        )

    @override
    def promise(self, change: Change, entries: list[Document]) -> Promise:
        [entry], details = entries, {"epsilon": self._epsilon(entries), "delta": self.mechanism.delta}
        fallback, epsilon = f" {_FALLBACK}" * entry["fell_back"], rounded_up(details["epsilon"])
        if not entry["noise_added"]:
            statement = "No training node's term was affected. Nothing is left of what was removed or replaced."
            return Promise(UNCHANGED, statement + fallback, details)
        if change.kind == "update":
            taken = "The sums took any new terms under fresh noise. A term that a request took out stays out."
            return Promise(REVISED, f"{taken} ε is {epsilon}.", details)
        own = self._epsilon(entries, further=1)
        statement = (
            "Every term that read the data has left the class sums, which now hold the other terms and more noise. ε "
            f"stays {epsilon} for all other nodes. A node whose term has left has ε = {rounded_up(own)} against "
            "someone who holds the model from before and after."
        )
        return Promise(SUBTRACTED, statement + fallback, details | {"epsilon_of_removed_nodes": own})

    @override
    def statement(self) -> str:
        return (
            "A request takes each affected training node's term out of the class sums, under fresh noise. The other "
            "nodes' ε stays as it is, and that node's grows by one release, as the receipt states. This presumes that "
            "each node's features come from that node alone."
        )

    @override
    def privacy_result(self, entries: list[Document]) -> PrivacyResult:
        result = self.mechanism.result(Ledger.from_list(entries[0]["ledger"]))
        removed = (
            "a node whose term a request took out, against someone who holds the model from before and "
            f"after: its ε is {rounded_up(self._epsilon(entries, further=1))}"
        )
        return replace(result, scope=result.scope._replace(not_covered=(removed, *result.scope.not_covered)))

    def _revised(self, change: Change, graph: Graph) -> tuple[ClassSums, Revision, Ledger]:
        """The sums before the change, the state after it, and what has then been spent. Nothing is stored."""
        spent, before = change.entries[0]["ledger"], change.before.in_order() if change.before else None
        if before is None:
            sums = self._module().net.start(graph, reserve=True)
            terms = Terms.none(sums)
        else:
            sums, terms = self._stored(change)
        ledger = Ledger.from_list(spent) if spent else self.mechanism.events(1)
        sigma = ledger.history[0][0]
        revised = revise(sums, terms, before, graph, sigma, corrects=change.kind == "update")
        return sums, revised, ledger.spend(sigma, 1.0, 2 * revised.swapped)

    def _stored(self, change: Change) -> tuple[ClassSums, Terms]:
        weights, terms = (
            codec.decode_tensors(change.read(change.entries[0]["objects"][p])) for p in ("weights", "terms")
        )
        sums = self.member(weights).net.class_sums
        return sums, Terms.from_tensors(terms, len(sums.sums))

    def _fingerprint(self, graph: Graph, terms: Terms) -> str:
        """Of the graph, and of whether every term belongs to one of its training nodes."""
        training = keys_of(graph)[graph.labelled("train_mask", self.num_classes)]
        return digest({"graph": graph_digest(graph), "strays": len(np.setdiff1d(terms.keys, training))})

    def _epsilon(self, entries: list[Document], further: int = 0) -> float:
        """Of the ledger, with so many further releases."""
        ledger = Ledger.from_list(entries[0]["ledger"])
        return float(ledger.spend(ledger.history[0][0], 1.0, further).epsilon(self.mechanism.delta))
