"""The embeddings as a PyG transform."""

import json

import torch
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from lightning_graphtrust.embed.transformer import GraphTransformer
from lightning_graphtrust.errors import require


class AddEmbedding(BaseTransform):
    """Attaches a graph's embedding as a ``[1, features]`` tensor, so that a batch has one row per graph.

    There is no private form: PyG runs a transform on every access, and each run would spend the budget again. The
    stored row also hides any later change to the graph, such as a certificate's noise, from a model that reads it.

    Args:
        embedding: A fitted ``ADOGE``, or ``HomomorphismDensities``.
        attr_name: The attribute to set.
        dtype: The tensor's type. Raw densities can vanish in float32.

    Example:
        >>> from lightning_graphtrust.embed import HomomorphismDensities
        >>> pair = Data(edge_index=torch.tensor([[0, 1], [1, 0]]), num_nodes=2)
        >>> AddEmbedding(HomomorphismDensities(["P2"]))(pair).embedding.tolist()
        [[0.5, 2.0]]
    """

    def __init__(
        self, embedding: GraphTransformer, attr_name: str = "embedding", dtype: torch.dtype = torch.float64
    ) -> None:
        require(isinstance(embedding, GraphTransformer), "AddEmbedding takes an ADOGE or a HomomorphismDensities.")
        self._settings = json.dumps(embedding.to_dict())
        self.embedding = embedding
        self.attr_name = attr_name
        self.dtype = dtype

    def forward(self, data: Data) -> Data:
        device = None if data.edge_index is None else data.edge_index.device
        data[self.attr_name] = torch.tensor(self.embedding.transform(data), dtype=self.dtype, device=device)
        return data

    def __repr__(self) -> str:
        """PyG compares this to notice that a data set was processed with another ``pre_transform``."""
        return f"AddEmbedding({self._settings}, {self.attr_name!r}, {self.dtype})"
