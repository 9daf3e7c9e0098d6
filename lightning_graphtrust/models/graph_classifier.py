"""The LightningModule for graph classification."""

from collections.abc import Iterable
from typing import Any, Literal, cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.data import Batch, Data
from typing_extensions import override

from lightning_graphtrust.core.source import GraphSource, read_source
from lightning_graphtrust.core.task import Task
from lightning_graphtrust.errors import GraphTrustError, require, require_choice
from lightning_graphtrust.integration.loaders import Stage, source_of, stage_loaders
from lightning_graphtrust.models.graph_networks import MESSAGE_PASSING, POOLINGS, PooledNetwork, require_features
from lightning_graphtrust.models.scoring import Predictions, Scorer
from lightning_graphtrust.models.settings import (
    check_settings,
    fill_settings,
    make_optimizer,
    read_sizes,
    refuse_building_in_workers,
    refuse_edge_weights,
)

_EMBEDDINGS = ("adoge", "hom")
_EMBEDDED_AT_ONCE = 256


class GraphClassifier(Scorer):
    """Classifies whole graphs, trained with the mean cross-entropy over a batch's labelled graphs.

    No layer mixes graphs, so a graph's logits do not depend on its batch.

    Args:
        in_channels: The number of node features. If unset, it is read from the data when a Trainer starts.
        num_classes: The number of classes, likewise. If both are set, the network is built before any data is seen,
            so set degree_features and label_columns too.
        arch: gin or gcn; or a head on an embedding: adoge, or hom for homomorphism densities.
        hidden_channels: The width of the hidden layers.
        lr: The learning rate.
        num_layers: The number of message-passing layers, or of the layers of a head, where 1 is linear.
        dropout: The dropout rate in the head.
        pooling: How the nodes of a graph become one vector: mean, sum or max.
        degree_features: Add each node's degree to its features, inside the forward pass. By default, if the
            DataModule is featureless.
        embedding: The arguments of ADOGE or HomomorphismDensities, such as {"pairs": false}.
        label_columns: For adoge, how many of the first features are one-hot labels, which are not centred. By
            default, as the DataModule says.
        standardize: Scale the embedding by its mean and deviation over the training graphs. By default it is on,
            except under differential privacy, since ε would not cover those statistics.
        weight_decay: The optimizer's L2 penalty.
        optimizer: adam or sgd.
        net: Your own network, in place of arch. Its forward takes (x, edge_index, batch).

    >>> GraphClassifier(in_channels=4, num_classes=3)(torch.ones(2, 4), torch.tensor([[0], [1]])).shape
    torch.Size([1, 3])
    """

    graph_level = True

    def __init__(
        self,
        in_channels: int | None = None,
        num_classes: int | None = None,
        arch: str = "gin",
        hidden_channels: int = 64,
        lr: float = 0.003,
        *,
        num_layers: int = 3,
        dropout: float = 0.2,
        pooling: str = "sum",
        degree_features: bool | None = None,
        embedding: dict[str, Any] | None = None,
        label_columns: int | None = None,
        standardize: bool | None = None,
        weight_decay: float = 0.0,
        optimizer: Literal["adam", "sgd"] = "adam",
        net: nn.Module | None = None,
    ) -> None:
        super().__init__()
        require_choice("arch", arch, MESSAGE_PASSING + _EMBEDDINGS)
        require_choice("pooling", pooling, POOLINGS)
        require(
            (arch in _EMBEDDINGS and net is None) or not (embedding or standardize),
            "embedding and standardize apply only when arch is adoge or hom.",
        )
        self.save_hyperparameters(ignore="net")
        check_settings(self.hparams)
        self.net = net
        self._stock = net is None
        if in_channels is not None and num_classes is not None:
            self.build(in_channels, num_classes)

    def build(self, in_channels: int, num_classes: int, degree_features: bool = False, label_columns: int = 0) -> None:
        """Create the network, unless there is one. Values given to the constructor take precedence."""
        if self.net is not None:
            return
        found = {"in_channels": in_channels, "num_classes": num_classes, "degree_features": degree_features}
        settings = fill_settings(self, **found, label_columns=label_columns)
        shape = {name: settings[name] for name in (*found, "arch", "hidden_channels", "num_layers", "dropout")}
        if settings["arch"] in MESSAGE_PASSING:
            self.net = PooledNetwork(**shape, pooling=settings["pooling"])
        else:
            from lightning_graphtrust.models.embedding_head import EmbeddingHead  # It loads scikit-learn.

            self.net = EmbeddingHead(**shape, label_columns=settings["label_columns"], embedding=settings["embedding"])

    @override
    def setup(self, stage: str) -> None:
        if self.net is None:
            refuse_building_in_workers(self, stage)
            data = getattr(self.trainer, "datamodule", None)
            sizes = read_sizes(data, lambda: self._data_set(cast(Stage, stage)))
            self.build(**sizes, label_columns=getattr(data, "label_columns", 0))

    @override
    def check_fit(self) -> None:
        if not self._stock or self.hparams["arch"] == "gin":
            refuse_edge_weights(self, ["gcn", "adoge"])

    @override
    def on_fit_start(self) -> None:
        super().on_fit_start()
        if (head := self._embedding_head) is None:
            return
        wanted = self.hparams["standardize"]
        require(
            not (self.private and (wanted or head.standardized)),
            "Standardising uses the mean and deviation of all training graphs, which ε does not cover. Under "
            "differential privacy, leave standardize unset and start from a new model.",
        )
        if self.private:  # The module may keep nothing of the data, so each step embeds its own sample.
            return
        standardize = wanted is not False and not head.standardized
        head.remember(self._batches("fit", needed=standardize), standardize)
        if self.trainer.limit_val_batches:
            head.remember(self._batches("fit_validation", needed=False), standardize=False)

    @override
    def on_fit_end(self) -> None:
        if (head := self._embedding_head) is not None:
            head.forget()

    @override
    def forward(
        self, x: Tensor, edge_index: Tensor, batch: Tensor | None = None, edge_weight: Tensor | None = None
    ) -> Tensor:
        """``[graphs, classes]`` logits. ``batch`` gives each node's graph; without it, there is one."""
        if self.net is None:
            raise GraphTrustError("The network is not built yet. Pass in_channels and num_classes, or fit it first.")
        require_features(x)
        batch = edge_index.new_zeros(x.size(0)) if batch is None else batch
        if not self._stock:
            return self.net(x, edge_index, batch)
        require(
            x.shape[1:] == (self.hparams["in_channels"],),
            f"The model takes {self.hparams['in_channels']} features per node (in_channels), but `x` has shape "
            f"{list(x.shape)}.",
        )
        return self.net(x, edge_index, batch, edge_weight)

    @override
    def training_step(self, batch: Data, batch_idx: int = 0) -> Tensor:
        _, logits, labels = self._labelled(batch)
        loss = functional.cross_entropy(logits, labels, reduction="sum") / max(len(labels), 1)
        if not self.private:
            size = max(len(labels), 1)
            self.log("train_loss", loss, prog_bar=True, on_step=False, on_epoch=True, batch_size=size, sync_dist=True)
        return loss

    @override
    def validation_step(self, batch: Data, batch_idx: int = 0) -> None:
        self.record(*self._labelled(batch))

    @override
    def test_step(self, batch: Data, batch_idx: int = 0) -> None:
        self.record(*self._labelled(batch))

    @override
    def predict_step(self, batch: Data, batch_idx: int = 0, dataloader_idx: int = 0) -> Predictions:
        """One row per graph. Without ``graph_id``, the ids are the positions in the batch."""
        logits = self._logits(batch)
        ids = batch.get("graph_id", range(len(logits)))
        ids = ids.tolist() if isinstance(ids, Tensor) else [ids] if isinstance(ids, str) else ids
        return Predictions([str(name) for name in ids], logits.argmax(1), logits.float().softmax(1))

    @override
    def configure_optimizers(self) -> torch.optim.Optimizer:
        return make_optimizer(self)

    @property
    def _embedding_head(self) -> Any:
        return self.net if self._stock and self.hparams["arch"] in _EMBEDDINGS else None

    def _data_set(self, stage: Stage) -> GraphSource:
        """All the graphs behind a stage's loader, since its sampler's share may lack a class."""
        loaders = stage_loaders(self.trainer, stage)
        return read_source(getattr(loaders[0], "dataset", loaders) if len(loaders) == 1 else loaders, self)

    def _batches(self, stage: Stage, needed: bool) -> Iterable[Data]:
        """All of a stage's graphs, in every process. A loader of another kind is run only if they are ``needed``."""
        try:
            graphs = source_of(self.trainer, stage).items
        except GraphTrustError:
            return (batch for loader in stage_loaders(self.trainer, stage) if needed for batch in loader)
        starts = range(0, len(graphs), _EMBEDDED_AT_ONCE)
        return (Batch.from_data_list(graphs[start : start + _EMBEDDED_AT_ONCE]) for start in starts)

    def _logits(self, batch: Data) -> Tensor:
        weights = {} if batch.edge_weight is None else {"edge_weight": batch.edge_weight}
        return self(batch.x, batch.edge_index, batch.batch, **weights)

    def _labelled(self, batch: Data) -> tuple[Task, Tensor, Tensor]:
        logits, y = self._logits(batch), batch.y
        require(
            isinstance(y, Tensor) and not y.is_floating_point() and y.numel() == len(logits),
            "GraphClassifier needs one integer class number per graph in `y`. Use NodeClassifier for labels of nodes. "
            "Regression and multi-label targets are not supported.",
        )
        labels = y.reshape(-1).long()
        require((labels < logits.size(1)).all(), f"The graphs have labels beyond the model's {logits.size(1)} classes.")
        return Task("graph", "multiclass", logits.size(1)), logits[labels >= 0], labels[labels >= 0]
