"""A linear or MLP head on a whole-graph embedding, which is computed from the graphs that the forward pass gets."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from lightning_graphtrust.core.memory import available_memory, require_memory
from lightning_graphtrust.embed import ADOGE, HomomorphismDensities
from lightning_graphtrust.embed.batch import GraphBatch
from lightning_graphtrust.embed.convert import from_tensors
from lightning_graphtrust.errors import require
from lightning_graphtrust.models.graph_networks import perceptron, require_features

_OURS = {"device", "progress", "node_label", "node_features", "label_columns"}  # The classifier decides these.
_LIMIT = 10.0  # Standard deviations. A feature that hardly varies in training would otherwise swamp the rest.


class EmbeddingHead(nn.Module):
    """The embedding has no weights and no gradient. Its columns follow from the arguments alone, never from the data.

    Rows are remembered by the content of their graph. A graph that noise has changed is therefore embedded again, and
    a certificate sees the true effect of its noise. They take up to a quarter of the free memory. The scaling is stored
    with the weights, so a resumed fit keeps it.
    """

    mean: Tensor
    scale: Tensor
    standardized: Tensor

    def __init__(
        self,
        arch: str,
        in_channels: int,
        hidden_channels: int,
        num_classes: int,
        num_layers: int,
        dropout: float,
        degree_features: bool,
        label_columns: int,
        embedding: dict[str, Any] | None,
    ) -> None:
        super().__init__()
        kind: Any = ADOGE if arch == "adoge" else HomomorphismDensities
        settings = dict(embedding or {})
        known = sorted(kind().get_params().keys() - _OURS)
        require(settings.keys() <= set(known), f"For {arch}, embedding takes {', '.join(known)}; got {list(settings)}.")
        require(
            _is_plain(list(settings.values())),
            "embedding is saved in checkpoints, so it may hold only numbers, texts and lists. Give a pattern by its "
            "name or as a list of edges.",
        )
        self.embedding = kind(**settings)
        if arch == "hom":
            width = len(self.embedding.fit().patterns_) + 1
        else:
            if degree_features and in_channels == 1:  # The one column of a featureless graph tells nothing.
                self.embedding.set_params(signals=settings.get("signals", "degree"))
            self.embedding.set_params(label_columns=label_columns).fit(Data(torch.zeros(1, in_channels)))
            if degree_features and self.embedding.signals == "attributes":
                self.embedding.signals_ = replace(self.embedding.signals_, degree=True)
            width = self.embedding.num_features_out
        widths = [width, *[hidden_channels] * (num_layers - 1), num_classes]
        require_memory(16 * width * widths[1], f"A head on {width:,} features", "Set pairs to false in embedding.")
        self.head = perceptron(widths, dropout)
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.register_buffer("standardized", torch.tensor(False))
        self._rows: dict[bytes, Tensor] = {}

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        graphs = self._graphs(x, edge_index, batch, edge_weight)
        keys = _fingerprints(graphs) if self._rows else []
        known = keys and all(key in self._rows for key in keys)
        rows = torch.stack([self._rows[key] for key in keys]) if known else self._embed(graphs)
        scaled = (rows.to(self.mean) - self.mean) * self.scale
        return self.head(scaled.clamp(-_LIMIT, _LIMIT) if self.standardized else scaled)

    def remember(self, batches: Iterable[Data], standardize: bool) -> None:
        """Embed these graphs once, as far as memory allows. With ``standardize``, they also set the scaling."""
        room, count = available_memory() // 4, 0
        sums = torch.zeros(2, len(self.mean), dtype=torch.float64)
        for data in batches:
            graphs = self._graphs(data.x, data.edge_index, data.batch, data.edge_weight, data.get("graph_id"))
            rows = self._embed(graphs)
            if (len(self._rows) + len(rows)) * rows[0].nbytes <= room:
                self._rows.update(zip(_fingerprints(graphs), rows, strict=True))
            sums += torch.stack([rows.double().sum(0), rows.double().square().sum(0)])
            count += len(rows)
        if standardize and count:
            mean, squares = sums / count
            deviation = (squares - mean**2).clamp(min=0).sqrt()
            varies = deviation > 1e-6 * mean.abs() + 1e-10  # By more than rounding.
            self.mean.copy_(mean)
            self.scale.copy_(torch.where(varies, 1 / deviation, 0))
            self.standardized.fill_(True)

    def forget(self) -> None:
        self._rows = {}

    def _graphs(self, x: Tensor, edge_index: Tensor, batch: Tensor | None, weights: Any, ids: Any = None) -> GraphBatch:
        require_features(x)
        batch = edge_index.new_zeros(len(x)) if batch is None else batch
        weights = weights if self.embedding.edge_weights else None
        return from_tensors(edge_index, batch, weights, x, names=ids if isinstance(ids, list) else None)

    def _embed(self, graphs: GraphBatch) -> Tensor:
        self.embedding.device = self.mean.device if self.mean.is_cuda else "cpu"  # Not every other device has float64.
        rows = self.embedding.transform(graphs)
        if isinstance(self.embedding, HomomorphismDensities):
            rows = self.embedding.rescale(rows)
            rows[:, -1] = np.log(rows[:, -1])
        return torch.tensor(rows, dtype=torch.float32)


def _is_plain(value: object) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return value is None or type(value) in (bool, int, float, str)


def _fingerprints(graphs: GraphBatch) -> list[bytes]:
    """A hash of all that each graph's embedding depends on."""
    matrix, features, keys = graphs.adjacency, np.asarray(graphs.features, dtype=float), []
    for start, stop in pairwise([*graphs.starts.tolist(), len(features)]):
        bounds = matrix.indptr[start : stop + 1].astype(np.int64)
        entries = slice(bounds[0], bounds[-1])
        state = hashlib.sha256(b"%d," % (stop - start))
        for part in (bounds - bounds[0], matrix.indices[entries].astype(np.int64) - start, matrix.data[entries]):
            state.update(part.tobytes())
        state.update(features[start:stop].tobytes())
        keys.append(state.digest())
    return keys
