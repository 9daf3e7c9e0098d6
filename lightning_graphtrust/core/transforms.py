"""Stand-ins for PyG's transforms that let one node change the data of others."""

import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import BaseTransform


class NormalizeRows(BaseTransform):
    """Divides each node's features by the sum of their magnitudes, if that is above 1.

    For a bag of words it gives what PyG's ``NormalizeFeatures`` gives, but it subtracts no minimum over all nodes, so
    every guarantee accepts it.

    >>> NormalizeRows()(Data(x=torch.tensor([[1.0, 3.0], [0.0, 0.5]]))).x
    tensor([[0.2500, 0.7500],
            [0.0000, 0.5000]])
    """

    record_local = True

    def forward(self, data: Data | HeteroData) -> Data | HeteroData:
        for store in data.node_stores:
            if "x" in store:
                store.x = store.x * (1 / torch.sum(store.x.abs(), -1, keepdim=True).to_dense().clamp(min=1))
        return data
