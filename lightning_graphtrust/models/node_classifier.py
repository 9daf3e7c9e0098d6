"""The LightningModule for node classification."""

import inspect
from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any, Literal, cast

import torch
from lightning.pytorch.utilities import rank_zero_info
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.data import Data
from torch_geometric.nn import MessagePassing
from typing_extensions import override

from lightning_graphtrust.core.calls import argument_names, call_forward
from lightning_graphtrust.core.graph import Graph, from_data
from lightning_graphtrust.core.graph.container import FULL_DEGREE
from lightning_graphtrust.core.graph.forms import formless
from lightning_graphtrust.errors import GraphTrustError, require, require_choice, require_count
from lightning_graphtrust.integration.loaders import Stage, has_loader, source_of
from lightning_graphtrust.integration.modules import initial_hparams
from lightning_graphtrust.models.architectures import ARCHITECTURES, Architecture, ClosedForm
from lightning_graphtrust.models.defaults import LINEAR_CLIP_NORM, PLAIN, PRIVATE_ARCH, private_defaults
from lightning_graphtrust.models.networks import WithDegrees, attention_loss, without_edge_loss
from lightning_graphtrust.models.scoring import NodeScorer
from lightning_graphtrust.models.selection import Choice, choose, required_by_guarantees
from lightning_graphtrust.models.settings import (
    check_settings,
    fill_settings,
    make_optimizer,
    read_sizes,
    refuse_building_in_workers,
    refuse_edge_weights,
)
from lightning_graphtrust.privacy.class_sums.mechanism import NeighbourClassSums, OwnClassSums


class NodeClassifier(NodeScorer):
    """Classifies the nodes of a graph, trained with cross-entropy on the labelled nodes in ``train_mask``.

    Args:
        in_channels: The number of features. If unset, it is read from the data when a Trainer starts.
        num_classes: The number of classes, likewise.
        arch: One of gcn, sage, gin, gat, gatv2, supergat, appnp, mlp and linear; ridge or class_sums, which are solved
            for in one step; or ppnp, label_propagation or feature_propagation, which the PageRank certificate covers.
            auto tries ridge, gcn, sage and mlp on the validation nodes when a fit starts. By default gcn, or auto for
            tables on the command line, or linear under privacy unless the constructor is given both sizes.
        hidden_channels: The width of the hidden layers, over all attention heads together. By default 64, or 16
            under privacy.
        lr: The learning rate. By default 0.01, or under privacy one that suits the arch and the number of steps.
        num_layers: The number of layers. For linear, the number of propagation steps.
        dropout: The dropout rate between layers. By default 0.5, or 0 under privacy.
        heads: The number of attention heads in the hidden layers of gat, gatv2 and supergat.
        weight_decay: The optimizer's L2 penalty. By default 0.0005, or 0 under privacy.
        optimizer: adam or sgd.
        attention_loss_weight: The weight of SuperGAT's loss over edges. It is off under differential privacy,
            because its non-edges join different subgraphs.
        degree_features: Add each node's degree to its features. By default, only if the data has no features.
        class_weights: Each class's weight in the loss. Declare them: counting classes in the data would leak under
            privacy and survive unlearning.
        damping: The probability that the PageRank walk goes on, for the three models that use it.
        neighbours: For class_sums. With none, a node's term reads its own features. With alike, for graphs whose
            linked nodes share classes, and apart, for the others, it also reads its neighbours outside training.
        net: Your own network, in place of arch. Its forward takes (x, edge_index) or a Data.

    >>> NodeClassifier(in_channels=4, num_classes=3)(torch.ones(2, 4), torch.tensor([[0], [1]])).shape
    torch.Size([2, 3])
    """

    def __init__(
        self,
        in_channels: int | None = None,
        num_classes: int | None = None,
        arch: str | None = None,
        hidden_channels: int | None = None,
        lr: float | None = None,
        *,
        num_layers: int = 2,
        dropout: float | None = None,
        heads: int = 8,
        weight_decay: float | None = None,
        optimizer: Literal["adam", "sgd"] = "adam",
        attention_loss_weight: float = 1.0,
        degree_features: bool | None = None,
        class_weights: list[float] | None = None,
        damping: float = 0.85,
        neighbours: Literal["none", "alike", "apart"] = "none",
        net: nn.Module | None = None,
    ) -> None:
        super().__init__()
        require_choice("arch", arch or "gcn", (*ARCHITECTURES, "auto"))
        require(arch != "auto" or net is None, "arch=auto chooses among the stock networks. Leave out net, or arch.")
        require_choice("neighbours", neighbours, ("none", "alike", "apart"))
        require(neighbours == "none" or arch == "class_sums", "neighbours is a setting of arch=class_sums.")
        require_count("heads", heads)
        require(all(weight > 0 for weight in class_weights or ()), f"class_weights must be positive: {class_weights}.")
        require(
            not degree_features
            or (net is None and ARCHITECTURES.get(arch or "", ARCHITECTURES["gcn"]).degree_features),
            "degree_features is for the stock message-passing networks. PageRank models must not read the edges "
            "before they propagate, and your own net can count degrees in its forward.",
        )
        self.save_hyperparameters(ignore="net")
        self._unset = {name for name in PLAIN if self.hparams[name] is None}
        self._set(**{name: PLAIN[name] for name in self._unset})
        check_settings(self.hparams)
        self.net = net
        self._stock = net is None
        self.choice: Choice | None = None  # What arch=auto took, and why.
        if in_channels is not None and num_classes is not None and arch != "auto":
            self.build(in_channels, num_classes)

    def build(self, in_channels: int, num_classes: int, degree_features: bool = False) -> None:
        """Create the network, unless there is one. Values given to the constructor take precedence."""
        if self.net is not None:
            return
        require(self.hparams["arch"] != "auto", "arch=auto chooses during a fit. Fit first, or name the architecture.")
        settings = fill_settings(self, in_channels=in_channels, num_classes=num_classes)
        weights = settings["class_weights"]
        require(
            weights is None or len(weights) == settings["num_classes"],
            f"class_weights must have one entry for each of the {settings['num_classes']} classes, not {weights}.",
        )
        wanted = degree_features if settings["degree_features"] is None else settings["degree_features"]
        if wanted and self._architecture.degree_features:
            wider = {"in_channels": settings["in_channels"] + WithDegrees.WIDTH}
            self.net = WithDegrees(self._architecture.build({**fill_settings(self, degree_features=True), **wider}))
        else:
            self.net = self._architecture.build(settings)

    def suit_privacy(self, steps: int, rebuild: bool = False) -> None:
        """Give the settings that were left unset the values that suit DP-Adam.

        Args:
            steps: The length of training.
            rebuild: Whether a network that is built already may be replaced by one of another shape.
        """
        if self.net is not None and not (rebuild and self._stock):
            self._unset -= {"arch", "hidden_channels"}
        arch = PRIVATE_ARCH if "arch" in self._unset else self.hparams["arch"]
        self.settle(private_defaults(arch if self._stock else "gcn", self.hparams["heads"], steps))

    def settle(self, settings: Mapping[str, Any]) -> None:
        """Take these values for the settings that were left unset. Another shape means a new network."""
        new = {name: value for name, value in settings.items() if name in self._unset and value != self.hparams[name]}
        self._unset = set()
        self._set(**new)
        if self.net is None or not self._stock:
            return
        if new.keys() & {"arch", "hidden_channels"}:
            self.net = None
            self.build(self.hparams["in_channels"], self.hparams["num_classes"])
        elif "dropout" in new:
            for layer in self.net.modules():
                if isinstance(getattr(layer, "dropout", None), float) and not isinstance(layer, MessagePassing):
                    vars(layer)["dropout"] = new["dropout"]

    @property
    def private_clip_norm(self) -> float | None:
        """The clipping norm that suits it, if that is not the usual one."""
        is_linear = self._stock and (self.hparams["arch"], self.hparams["optimizer"]) == ("linear", "adam")
        return LINEAR_CLIP_NORM if is_linear else None

    @override
    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.settle(checkpoint.get("hyper_parameters", {}))
        super().on_load_checkpoint(checkpoint)

    @override
    def configure_callbacks(self) -> list[Any]:
        """The one hook before the callbacks' ``setup``, in which the guarantees ask for the architecture."""
        if self.hparams["arch"] == "auto" and (choice := required_by_guarantees(self.trainer)):
            self._take(choice)
        return []

    @override
    def setup(self, stage: str) -> None:
        if self.net is None:
            refuse_building_in_workers(self, stage)
            datamodule = getattr(self.trainer, "datamodule", None)
            sizes = read_sizes(datamodule, lambda: source_of(self.trainer, cast(Stage, stage)))
            if self.hparams["arch"] == "auto" and stage == "fit":
                self._take(choose(self.trainer, partial(self._candidate, sizes)))
            self.build(**sizes)

    @override
    def check_fit(self) -> None:
        if not self._reads_edge_weights:
            refuse_edge_weights(
                self, [name for name, each in ARCHITECTURES.items() if each.edge_weights and name != "mlp"]
            )

    @override
    def on_train_start(self) -> None:
        if isinstance(self.net, ClosedForm) and not (self.private and self.privacy_mechanism):  # Which solves it.
            stages: list[Stage] = ["fit", "fit_validation"]
            graphs = [source_of(self.trainer, s).graph.to(self.device) for s in stages if has_loader(self.trainer, s)]
            self.net.solve(graphs[0], graphs[1] if len(graphs) > 1 else None)

    @override
    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """``[nodes, classes]`` logits."""
        x = x if x.layout == torch.strided else x.to_sparse_coo().coalesce()
        return self._net_logits(
            Graph(edge_index, {"x": x}, {} if edge_weight is None else {"edge_weight": edge_weight})
        )

    @override
    def graph_logits(self, graph: Graph) -> Tensor:
        overridden = type(self).forward is not NodeClassifier.forward
        return call_forward(self, graph) if overridden else self._net_logits(graph)

    @override
    def training_step(self, batch: Data, batch_idx: int = 0) -> Tensor:
        if isinstance(self.net, ClosedForm):  # One empty step leads to the validation and the checkpoint.
            self.trainer.should_stop = True
            return 0 * self.net.unused.sum()
        graph = from_data(batch, cuttable=False)
        require(
            FULL_DEGREE not in graph.nodes or not self._architecture.whole_graph,
            f"arch={self.hparams['arch']} propagates over the whole graph, so it cannot train on sampled "
            "neighbourhoods. Unset num_neighbors.",
        )
        loss, rows = self.training_loss(graph)
        if self.private:
            return loss
        self.log("train_loss", loss, prog_bar=True, on_step=False, on_epoch=True, batch_size=rows, sync_dist=True)
        return loss + self.hparams["attention_loss_weight"] * attention_loss(self)

    def training_loss(self, graph: Graph) -> tuple[Tensor, int]:
        """The mean cross-entropy of the labelled training nodes, and their number."""
        with without_edge_loss(self) if self.private and self._stock else nullcontext():
            _, logits, labels = self.labelled_rows(graph, "train")
        require(len(labels), "train_mask holds no labelled node, so there is nothing to learn from.")
        weights = self.hparams["class_weights"] and logits.new_tensor(self.hparams["class_weights"])
        # torch's own weighted mean divides by the summed weights, which would tie each node to the others' labels.
        loss = functional.cross_entropy(logits, labels, weights, reduction="none").mean()
        return loss, len(labels)

    @override
    def configure_optimizers(self) -> torch.optim.Optimizer:
        return make_optimizer(self)

    @property
    def privacy_mechanism(self) -> Any:
        """The release that takes the place of DP-Adam for this architecture, or None."""
        if self._stock and self.hparams["arch"] == "class_sums":
            return OwnClassSums if self.hparams["neighbours"] == "none" else NeighbourClassSums
        return None

    @property
    def _architecture(self) -> Architecture:
        return ARCHITECTURES[self.hparams["arch"]]

    @property
    def _reads_edge_weights(self) -> bool:
        if self._stock or self.net is None:
            return self._architecture.edge_weights
        names = argument_names(self.net)[0]
        return "edge_weight" in names or "edge_index" not in names

    def _set(self, **settings: Any) -> None:
        for stored in (self.hparams, initial_hparams(self)):
            stored.update(settings)

    def _take(self, choice: Choice) -> None:
        self.choice = choice
        rank_zero_info(f"arch={choice}.")
        self._set(arch=choice.arch, **{} if ARCHITECTURES[choice.arch].degree_features else {"degree_features": None})

    def _candidate(self, sizes: dict[str, Any], arch: str) -> "NodeClassifier":
        names = inspect.signature(NodeClassifier).parameters.keys() - {"net"}
        candidate = NodeClassifier(**{name: value for name, value in self.hparams.items() if name in names})
        candidate._set(arch=arch)
        candidate.build(**sizes)
        return candidate

    def _net_logits(self, graph: Graph) -> Tensor:
        if self.net is None:
            raise GraphTrustError("The network is not built yet. Pass in_channels and num_classes, or fit it first.")
        if self._stock and graph.x.shape[1:] != (self.hparams["in_channels"],):
            raise GraphTrustError(
                f"The model takes {self.hparams['in_channels']} features per node (in_channels), but `x` has shape "
                f"{list(graph.x.shape)}."
            )
        if isinstance(self.net, ClosedForm):
            return self.net.graph_logits(formless(graph))
        return call_forward(self.net, formless(graph) if self._stock else graph)
