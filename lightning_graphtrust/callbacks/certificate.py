"""The callback that drives any certifier: it trains for it, certifies after a test, and serves its classifier."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Generic

from lightning.pytorch import LightningModule, Trainer
from torch import nn
from torch_geometric.data import Data
from typing_extensions import Self, override

from lightning_graphtrust.callbacks._base import Guarantee
from lightning_graphtrust.certify.attack.bound import attack_section
from lightning_graphtrust.certify.certifier import Certifier, Result, require_agreement, tested
from lightning_graphtrust.certify.context import Context
from lightning_graphtrust.certify.kept import Kept
from lightning_graphtrust.certify.result import Rows
from lightning_graphtrust.certify.votes import UNREACHED
from lightning_graphtrust.core.graph import Graph, to_batch
from lightning_graphtrust.core.modules import refuse_hidden_graph
from lightning_graphtrust.core.predictor import LogitsFn, Predictor, served_graph
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.core.source import GraphSource, read_source
from lightning_graphtrust.core.task import Kind
from lightning_graphtrust.core.withheld import TrainingNodes, is_private, withheld
from lightning_graphtrust.errors import GraphTrustError, Problems, require
from lightning_graphtrust.integration.batches import augment_batch, require_unchanged_batches, serve_predictions
from lightning_graphtrust.integration.job import Job
from lightning_graphtrust.integration.template_guard import refuse_template
from lightning_graphtrust.integration.trainers import log_metrics


class Certificate(Guarantee, Generic[Result]):
    """The base of every certificate's callback. A subclass has the arguments for users, and builds the certifier.

    Args:
        certifier: The method.
        baseline: If the attacker changes edges, also score a model that ignores them. None if that is no choice.
        plain: Let predict serve the module's own, uncertified prediction.
        logits_fn: A function (module, data) that returns the logits, if they cannot be found otherwise.
        task: binary or multiclass, if the labels do not tell.
    """

    def __init__(
        self,
        certifier: Certifier,
        baseline: bool | None = True,
        plain: bool = False,
        logits_fn: LogitsFn | None = None,
        task: Kind | None = None,
    ) -> None:
        super().__init__(logits_fn, task)
        self.certifier, self.role = certifier, certifier.key
        self.serves = not plain and type(certifier).predict is not Certifier.predict
        self._baseline, self._checks = baseline, True
        self._kept: Kept[Result] | None = None
        self._fitted: tuple[nn.Module, Graph | None] | None = None  # The last fit's module and graph.
        self._is_news = False  # Whether the result is from the Trainer's current call.

    @property
    def result(self) -> Result | None:
        """The last certificate. It turns stale when the model changes, and loses the nodes that are forgotten."""
        if self._kept is None:
            return None
        _catch_up(self._kept.predictor.module)
        self._kept.expire()
        return self._kept.result

    def on_store_change(self, unlearning: Any) -> None:
        """A store calls this after each request, so that forgotten nodes leave the result at once."""
        if self._kept:
            self._kept.expire()

    def certify(self, module: nn.Module, data: Data | Sequence[Data], progress: bool = False) -> Result:
        """Certify without a Trainer, and keep the outcome in ``result``.

        Args:
            module: The trained model.
            data: A graph, whose labelled nodes in ``test_mask`` are certified, or a list or Batch of labelled graphs.
            progress: Show progress bars.
        """
        return self._certify(*self._read(module, read_source(data, module)), Context(progress=progress))

    def predict(self, module: nn.Module, data: Data | Sequence[Data], progress: bool = False) -> Rows:
        """The certified answer for every node or graph, with its radii. The arguments are those of :meth:`certify`."""
        return self._predict(*self._read(module, read_source(data, module)), Context(progress=progress))

    def attack(
        self,
        module: nn.Module | None = None,
        data: Data | None = None,
        budgets: Sequence[float] | None = None,
        progress: bool = False,
        ranks: Ranks | None = None,
    ) -> Result:
        """Attack the classifier just certified, within its threat model. ``result.attack`` keeps that upper bound.

        Args:
            module: The model that was certified, which is also the default.
            data: The graph that it was certified on, likewise.
            budgets: In the unit of the radii. By default the start, middle and end of the curve.
            progress: Show a progress bar.
            ranks: The processes that share the budgets.
        """
        result, kept = self.result, self._kept
        if result is None or kept is None or result.stale:
            raise GraphTrustError("There is no current certificate to attack. Certify first.")
        predictor = kept.predictor if module is None else kept.predictor.on(module)
        if (graph := kept.graph if data is None else served_graph(predictor.module, data)) is None:
            raise GraphTrustError("The graph was certified in another process. Pass it as data.")
        section = attack_section(self.certifier, result, predictor, graph, budgets, Context(ranks or Ranks(), progress))
        kept.result = replace(result, attack=section)
        return kept.result

    def training_only(self) -> Self:
        """For a shard's Trainer: it changes the batches, and leaves the checks to the callback of the whole fit."""
        self._checks = False
        return self

    @override
    def traits(self) -> set[str]:
        return {self.role, "training_noise"} if self.certifier.training_settings() is not None else {self.role}

    @override
    def check(self, job: Job, problems: Problems) -> None:
        if not self._checks:
            return
        sources = []
        with suppress(GraphTrustError):  # Any loader may train a model. Only the test's must be readable.
            sources.append(job.source())
        test = job.known_source("test")
        for source in sources + ([test] if test else []):
            with problems.collect():
                try:
                    predictor = job.predictor  # The other guarantees' own, found before they changed the module.
                except GraphTrustError:
                    predictor = self._predictor(job.module, source)
                problems.extend(self.certifier.problems(predictor.task, source, predictor))
                if source is test and predictor.task.classifies:
                    tested(predictor, source.graph)

    @override
    def prepare(self, job: Job) -> None:
        self._is_news, self.certifier.private = False, job.find("privacy") is not None

    @override
    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        self.undo.close()
        # Privacy augments by itself, after its cut.
        if self.certifier.training_settings() is not None and not self.certifier.private:
            self.undo.callback(augment_batch(batch, pl_module, self.certifier.augment))

    @override
    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any) -> None:
        self.undo.close()

    @override
    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # A later call of the Trainer forgets the loader. A sharded fit's graph is not kept, as requests would miss it.
        self._fitted = (
            None if self.job.find("unlearning") or not self._checks else (pl_module, self._training(pl_module))
        )

    @override
    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._testing = self._read(pl_module, self.job.source())
        if not self.job.source().is_one_graph:
            require_unchanged_batches(trainer, pl_module, self.job.source().loader)

    @override
    def on_test_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, *args: Any, **kwargs: Any
    ) -> None:
        if self.job.source().is_one_graph:  # The batch has been through the transfer hooks, and the loader's has not.
            self._testing = self._testing[0], served_graph(pl_module, batch).copy()

    @override
    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        predictor, graph = vars(self).pop("_testing")
        context = replace(self._context(trainer), training=self._training(pl_module))
        result = self._certify(predictor, graph, context)
        if withheld(pl_module) or not self._is_private(pl_module):  # Otherwise it has read private nodes.
            prefix = f"{self.role}_" * (len(self.job.of_kind("certificate")) > 1)
            log_metrics(trainer, {prefix + name: value for name, value in result.metrics().items()})

    @override
    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if next((each for each in self.job.of_kind("certificate") if each.serves), None) is not self:
            return
        source, context = self.job.source(), self._context(trainer)
        predictor, _ = self._read(pl_module, source)
        if source.level == "graph":  # Each process has batches of its own.
            context = Context(among=len(source.items))
        else:
            require(
                source.is_one_graph, f"{type(self).__name__} predicts on one whole PyG Data graph as the only batch."
            )
        serving = serve_predictions(pl_module, lambda b: self._predict(predictor, served_graph(pl_module, b), context))
        self.undo.enter_context(serving)

    @override
    def outcome(self) -> Any:
        return (self.result, self._kept.predictor.to_dict()) if self._is_news and self._kept else None

    @override
    def adopt(self, outcome: Any, pl_module: LightningModule) -> None:
        result, call = outcome
        self._kept = Kept(result, Predictor.from_dict(pl_module, call, self.logits_fn))

    def _read(self, module: nn.Module, source: GraphSource) -> tuple[Predictor, Graph]:
        """The model and the graph that it serves, unless anything about them would void the certificate."""
        _catch_up(module)
        refuse_template(module, type(self).__name__)
        predictor = self._predictor(module, source)
        Problems(self.certifier.problems(predictor.task, source, predictor)).refuse()
        return predictor, served_graph(module, to_batch(source.graph, None))

    def _predictor(self, module: nn.Module, source: GraphSource) -> Predictor:
        refuse_hidden_graph(module, source.graph.num_nodes, UNREACHED)
        return Predictor.of(module, source.graph, self.logits_fn, self.task, real=True)

    def _predict(self, predictor: Predictor, graph: Graph, context: Context) -> Rows:
        require_agreement(predictor, graph, context.ranks)
        rows = self.certifier.predict(predictor, graph, context).with_snapshots(graph)
        return rows.select(graph.predicted.cpu()) if graph.is_hetero else rows

    def _certify(self, predictor: Predictor, graph: Graph, context: Context) -> Result:
        module = predictor.module
        if self._fitted and self._fitted[0] is module and self._fitted[1]:
            context = replace(context, training=self._fitted[1])
        if self._is_private(module) and not graph.is_collection:
            context = replace(context, training=self._public(module, graph))
        self._kept, self._is_news = Kept.certify(self.certifier, predictor, graph, context, self._baseline), True
        return self._kept.result

    def _training(self, module: nn.Module) -> Graph | None:
        """What is left of the graph behind the Trainer's training loader, if it has one that can be read."""
        with suppress(GraphTrustError):
            if not self._is_private(module) and (source := self.job.known_source("fit")) and source.level == "node":
                return served_graph(module, to_batch(source.graph, None))
        return None

    def _public(self, module: nn.Module, graph: Graph) -> Graph:
        """What a student may learn from. It is kept, so under privacy it never sees a training node."""
        return TrainingNodes("snapshot" in graph.nodes).dropped(graph) if self._is_private(module) else graph

    def _context(self, trainer: Trainer) -> Context:
        return Context(self.job.ranks, trainer.progress_bar_callback is not None and trainer.is_global_zero)

    def _is_private(self, module: nn.Module) -> bool:
        return self.certifier.private or is_private(module)


def _catch_up(module: Any) -> None:
    """An ensemble takes in the requests that others have made of its store."""
    if hasattr(module, "catch_up"):
        module.catch_up()
