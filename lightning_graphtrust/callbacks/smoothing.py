"""The callback for the sparse smoothing certificate."""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from torch import nn
from torch_geometric.data import Data
from typing_extensions import override

from lightning_graphtrust.callbacks._base import Guarantee, find, log_metrics
from lightning_graphtrust.callbacks._template_guard import refuse_template
from lightning_graphtrust.certify.noise import Noise, NoiseSampler
from lightning_graphtrust.certify.result import Votes
from lightning_graphtrust.certify.reuse import reusing_input_layers
from lightning_graphtrust.certify.smoothed import SmoothingResult, decide, reach
from lightning_graphtrust.certify.voting import Ballot
from lightning_graphtrust.errors import require, require_count, warn
from lightning_graphtrust.graph import Graph, from_data
from lightning_graphtrust.graph.hashing import digest, graph_digest
from lightning_graphtrust.graph.modules import evaluating, refuse_hidden_graph
from lightning_graphtrust.graph.transforms import refuse_edge_transforms
from lightning_graphtrust.models.adapter import LogitsFn, logits_of
from lightning_graphtrust.models.ensemble import ShardEnsemble
from lightning_graphtrust.models.loaders import only_graph, stage_loaders, whole_graph
from lightning_graphtrust.models.scoring import served_graph
from lightning_graphtrust.unlearning.tombstones import Tombstones

_NAME = "SmoothingCertificate"


class SmoothingCertificate(Guarantee):
    """Certifies a model's majority vote under random edge and feature flips against an attacker's flips.

    fit trains on noisy batches, test ends with the certificate of the test nodes, and predict serves the vote.
    The method is sparse smoothing (Bojchevski, Gasteiger and Günnemann, ICML 2020).

    Args:
        edge_noise: (p+, p-), the probabilities of adding an absent edge and of deleting a present one.
        feature_noise: The same for binary features.
        samples: The number of votes. It caps the radius that can be certified.
        alpha: The probability, for each node, that its certificate is wrong.
        pre_samples: The number of separate votes that pick the class to certify.
        undirected: Flip both directions of an edge together, and count radii in undirected edges.
        train_noise: Train on noisy batches, without which the vote is less accurate.
        plain: Let predict serve the module's own, uncertified prediction.
        seed: The seed of the votes. By default, that of torch's global generator.
        batch_size: The most samples per forward pass. By default it follows the graph's size.
        logits_fn: A function (module, data) that returns the logits, if the module's forward does not.
    """

    role = "smoothing"

    def __init__(
        self,
        edge_noise: tuple[float, float] = (0.0, 0.4),
        feature_noise: tuple[float, float] = (0.0, 0.0),
        samples: int = 10_000,
        alpha: float = 0.01,
        *,
        pre_samples: int = 100,
        undirected: bool = True,
        train_noise: bool = True,
        plain: bool = False,
        seed: int | None = None,
        batch_size: int | None = None,
        logits_fn: LogitsFn | None = None,
    ) -> None:
        super().__init__(logits_fn)
        require_count("samples", samples)
        require_count("pre_samples", pre_samples)
        require_count("seed", seed or 0, minimum=0)
        require_count("batch_size", 1 if batch_size is None else batch_size)
        require(0 < alpha < 1, f"alpha must lie between 0 and 1, not {alpha!r}.")
        self._noise = Noise(edge_noise, feature_noise, undirected)
        self._samples, self._pre_samples, self._alpha = samples, pre_samples, alpha
        self._train_noise = train_noise
        self._plain = plain
        self._seed = seed
        self._batch_size = batch_size
        self._result: SmoothingResult | None = None
        self._certified: tuple[nn.Module, Tombstones | None] | None = None
        self._tested: Graph | None = None

    @property
    def result(self) -> SmoothingResult | None:
        """The last certificate. It turns stale when the model changes, and loses the nodes that are forgotten."""
        if self._certified:
            _catch_up(self._certified[0])
        self._expire()
        return self._result

    def certify(self, module: nn.Module, data: Data, progress: bool = False) -> SmoothingResult:
        """Certify the labelled nodes in ``data.test_mask`` without a Trainer, and keep the outcome in ``result``."""
        _catch_up(module)
        return self._certify(module, served_graph(module, data), progress)

    def predict(self, module: nn.Module, data: Data, progress: bool = False) -> Votes:
        """The vote for every node of ``data``, with its radii and abstentions."""
        _catch_up(module)
        return self._vote(module, served_graph(module, data), self._vote_seed(), progress)

    @override
    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Whatever can be known now is said now, not after the training.
        loaders = stage_loaders(trainer, "fit")
        data = only_graph(loaders)
        self._check_model(pl_module, data and data.num_nodes)
        self._check_loaders(loaders)
        if data is not None:
            self._noise.check_certifiable(from_data(data, cuttable=False))

    @override
    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        self._undo.close()
        if find(trainer, "privacy"):  # Privacy applies the noise itself, after its cut.
            return
        graph = from_data(batch, cuttable=False)
        if trainer.global_step == 0:
            self._noise.check_applicable(graph)
            with evaluating(pl_module), torch.no_grad():
                logits_of(pl_module, graph.copy(), self._logits_fn)
        if not self._train_noise:
            return
        noisy = self._augment(graph)
        if getattr(batch, "num_graphs", 1) > 1:
            noisy = noisy.within(batch.batch)
        changed = {"x": noisy.x, "edge_index": noisy.edge_index, **noisy.edges}
        self._undo.callback(batch.update, {name: batch[name] for name in changed})
        batch.update(changed)

    @override
    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any) -> None:
        self._undo.close()

    @override
    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._check_loaders(stage_loaders(trainer, "test"), whole=True)

    @override
    def on_test_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, *args: Any, **kwargs: Any
    ) -> None:
        self._tested = served_graph(pl_module, batch).copy()

    @override
    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        graph, self._tested = self._tested, None
        if graph is None:
            return
        result = self._certify(pl_module, graph, progress=trainer.progress_bar_callback is not None)
        if not (find(trainer, "privacy") or getattr(pl_module, "private", False)):  # It reads the private graph.
            log_metrics(trainer, {f"certified_accuracy_{r}": share for r, share in result.certified_accuracy.items()})

    @override
    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._plain:
            return
        self._check_loaders(stage_loaders(trainer, "predict"), whole=True)
        progress = trainer.progress_bar_callback is not None
        # No hook can replace a prediction, so the vote stands in for the module's step until predict ends.
        vars(pl_module)["predict_step"] = lambda batch, *_, **__: self.predict(pl_module, batch, progress)
        self._undo.callback(vars(pl_module).pop, "predict_step")

    @override
    def _training_settings(self) -> dict[str, Any] | None:
        return asdict(self._noise) if self._train_noise else None

    def _augment(self, graph: Graph) -> Graph:
        """Training noise. It follows torch's generator, which is a shard's own, or secret in a private step."""
        if not self._train_noise:
            return graph
        return NoiseSampler(graph, self._noise)(np.random.default_rng(torch.randint(2**62, (4,)).tolist()))

    def _expire(self) -> None:
        if self._result is None or self._certified is None:
            return
        module = self._certified[0]
        tombstones = _tombstones(module)
        if tombstones != self._certified[1] or digest(module.state_dict()) != self._result.weights_digest:
            remaining = [tombstones is None or not tombstones.covers(node) for node in self._result.votes.ids]
            self._result = self._result.outdated(torch.tensor(remaining, dtype=torch.bool))

    def _check_model(self, module: nn.Module, num_nodes: int | None) -> None:
        refuse_hidden_graph(module, num_nodes, "the noise would not reach it")
        kind, radius = next(iter(reach(self._noise, self._samples, self._alpha).items()))
        if radius < 1:
            warn(f"{self._samples} samples cannot certify any {kind.replace('_', ' ')}. Raise samples or the noise.")

    def _check_loaders(self, loaders: list[Any], whole: bool = False) -> None:
        if whole:
            whole_graph(loaders, _NAME)
        for loader in loaders if any(self._noise.edge_noise) else ():
            refuse_edge_transforms(loader)

    def _vote_seed(self) -> int:
        return torch.initial_seed() if self._seed is None else self._seed

    def _vote(self, module: nn.Module, graph: Graph, seed: int, progress: bool) -> Votes:
        refuse_template(module, _NAME)
        self._check_model(module, graph.num_nodes)
        graph = graph.to(next(module.parameters(), graph.x).device)
        # Without autocast, which Lightning applies in predict but not here in test: both must be one classifier.
        with (
            evaluating(module),
            reusing_input_layers(module) as on_features,
            torch.autocast(graph.x.device.type, enabled=False),
        ):
            ballot = Ballot(
                lambda noisy: logits_of(module, noisy, self._logits_fn),
                graph,
                self._noise,
                seed,
                self._batch_size,
                on_features,
            )
            votes, pre_votes = ballot.count(self._samples, self._pre_samples, progress)
        return decide(graph.ids, votes, pre_votes, self._noise, self._alpha)

    def _certify(self, module: nn.Module, graph: Graph, progress: bool) -> SmoothingResult:
        targets = (graph.mask("test_mask") & (graph.labels >= 0)).cpu()
        require(targets.any(), "test_mask holds no labelled node, so there is nothing to certify.")
        seed = self._vote_seed()
        name = (
            f"the {len(module.members)}-shard ensemble" if isinstance(module, ShardEnsemble) else type(module).__name__
        )
        self._result = SmoothingResult(
            classifier=f"the majority vote of {name} under noise",
            noise=self._noise,
            samples=self._samples,
            pre_samples=self._pre_samples,
            alpha=self._alpha,
            seed=seed,
            votes=self._vote(module, graph, seed, progress).select(targets),
            labels=graph.labels.cpu()[targets],
            weights_digest=digest(module.state_dict()),
            graph_digest=graph_digest(graph),
        )
        self._certified = (module, _tombstones(module))
        return self._result


def _catch_up(module: nn.Module) -> None:
    if isinstance(module, ShardEnsemble):
        module.catch_up()


def _tombstones(module: nn.Module) -> Tombstones | None:
    return module.tombstones if isinstance(module, ShardEnsemble) else None
