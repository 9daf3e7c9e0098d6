"""Other people's projects, each with one habit that public PyG code has. They import nothing of ours.

Each function returns a module and its data: a DataModule, or a training and a test loader. Every task is easy, and
every module logs a `score` from 0 to 1 in its test step.
"""

import lightning.pytorch as lightning
import torch
from plain import make_graph
from torch import nn
from torch.nn import functional
from torch_geometric import transforms
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.lightning import LightningDataset, LightningNodeData
from torch_geometric.loader import DataLoader, NodeLoader, RandomNodeLoader
from torch_geometric.nn import GAE, GCNConv, GraphConv, HeteroConv, SAGEConv, global_mean_pool, to_hetero
from torch_geometric.sampler import BaseSampler, SamplerOutput
from torch_geometric.utils import k_hop_subgraph, negative_sampling, to_undirected

IDIOMS = {}


def idiom(name):
    return lambda function: IDIOMS.setdefault(name, function)


def graph(classes=3):
    data = make_graph(120, 6, classes)
    data.x = (data.x + functional.one_hot(data.y, 6)).clamp(max=1) * (torch.rand(120, 6) < 0.98)
    data.x[:, :classes] = functional.one_hot(data.y, classes)
    return data


def whole(data):
    return DataLoader([data]), DataLoader([data])


def molecules(label):
    """Rings whose atoms mostly show the class."""
    graphs = []
    for number in range(60):
        ends, kind = torch.arange(size := 4 + number % 3), number % 2
        x = functional.one_hot(torch.where(ends == 0, 2, kind), 6).float()
        edge_index = to_undirected(torch.stack([ends, (ends + 1) % size]))
        graphs.append(Data(x, edge_index, y=label(kind), graph_id=f"m{number}"))
    return graphs[:44], graphs[44:]


def batched(label):
    train, test = molecules(label)
    return DataLoader(train, 22, shuffle=True), DataLoader(test, 16)


class Steps:
    """`outputs(batch, split)` gives what the loss compares."""

    criterion = staticmethod(functional.cross_entropy)

    def __init__(self, outputs=3):
        super().__init__()
        self.conv = GCNConv(6, outputs)

    def forward(self, x, edge_index):
        return self.conv(x, edge_index)

    def scores(self, batch):
        return self(batch.x, batch.edge_index)

    def outputs(self, batch, split):
        mask = batch[f"{split}_mask"]
        return self.scores(batch)[mask], batch.y[mask]

    def score(self, out, y):
        return (out.argmax(1) == y).float().mean()

    def training_step(self, batch, batch_idx):
        return self.criterion(*self.outputs(batch, "train"))

    def test_step(self, batch, batch_idx):
        out, y = self.outputs(batch, "test")
        self.log("score", self.score(out, y), batch_size=len(y))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.15)


class Net(Steps, lightning.LightningModule):
    pass


class Binary:
    criterion = staticmethod(functional.binary_cross_entropy_with_logits)

    def score(self, out, y):
        return ((out > 0) == y).float().mean()


class Regression:
    criterion = staticmethod(functional.mse_loss)

    def score(self, out, y):
        return 1 - functional.mse_loss(out, y) / y.var()


class Pooled(Net):
    def forward(self, x, edge_index, batch):
        return global_mean_pool(self.conv(x, edge_index), batch)

    def outputs(self, batch, split):
        return self(batch.x, batch.edge_index, batch.batch), batch.y


class Seeds(Net):
    def outputs(self, batch, split):
        return self.scores(batch)[: batch.batch_size], batch.y[: batch.batch_size]


class OneHop(BaseSampler):
    """In place of PyG's NeighborSampler, which needs a package that a plain install lacks."""

    def __init__(self, data):
        self.data = data

    def sample_from_edges(self, *args):
        raise NotImplementedError

    def sample_from_nodes(self, index):
        reached = k_hop_subgraph(index.node, 1, self.data.edge_index)[0]
        node = torch.cat([index.node, reached[~torch.isin(reached, index.node)]])
        place = torch.full((self.data.num_nodes,), -1).index_put((node,), torch.arange(len(node)))
        edge = (place[self.data.edge_index] >= 0).all(0).nonzero().view(-1)
        return SamplerOutput(node, *place[self.data.edge_index[:, edge]], edge, metadata=(index.input_id, None))


@idiom("`forward(x, edge_index)`")
def usual():
    return Net(), whole(graph())


@idiom("`import pytorch_lightning`")
def other_package():
    import pytorch_lightning

    return type("Net", (Steps, pytorch_lightning.LightningModule), {})(), whole(graph())


@idiom("`torch.compile(module)`")
def compiled():
    class Summing(Net):  # PyG's layers take long to compile.
        def __init__(self):
            super().__init__()
            self.conv = nn.Linear(6, 3)

        def forward(self, x, edge_index):
            return self.conv(x.index_add(0, edge_index[1], x[edge_index[0]], alpha=0.1))

    return torch.compile(Summing(), backend="eager", dynamic=True), whole(graph())


@idiom("`forward(data)`, with log-probabilities")
def takes_data():
    class TakesData(Net):
        criterion = staticmethod(functional.nll_loss)

        def forward(self, data):
            return self.conv(data.x, data.edge_index).log_softmax(1)

        def scores(self, batch):
            return self(batch)

    return TakesData(), whole(graph())


@idiom("`forward` returns an embedding")
def embedding():
    class Embedding(Net):
        def __init__(self):
            super().__init__(8)
            self.head = nn.Linear(8, 3)

        def scores(self, batch):
            return self.head(self(batch.x, batch.edge_index))

    return Embedding(), whole(graph())


@idiom("`forward` returns a tuple")
def pair():
    class Pair(Net):
        def forward(self, x, edge_index):
            return x[:, :3].flip(1), self.conv(x, edge_index)

        def scores(self, batch):
            return self(batch.x, batch.edge_index)[1]

    return Pair(), whole(graph())


@idiom("`forward` returns probabilities")
def probabilities():
    class Probabilities(Net):
        def forward(self, x, edge_index):
            return self.conv(x, edge_index).softmax(1)

        def criterion(self, out, y):
            return functional.nll_loss((out + 1e-9).log(), y)

    return Probabilities(), whole(graph())


@idiom("`forward` reads `y`, and returns the loss")
def returns_loss():
    class ReturnsLoss(Net):
        def forward(self, data, mode="train"):
            mask = data[f"{mode}_mask"]
            out = self.conv(data.x, data.edge_index)[mask]
            return functional.cross_entropy(out, data.y[mask]), self.score(out, data.y[mask])

        def training_step(self, batch, batch_idx):
            return self.forward(batch)[0]

        def test_step(self, batch, batch_idx):
            self.log("score", self.forward(batch, "test")[1], batch_size=1)

    return ReturnsLoss(), whole(graph())


@idiom("The step passes `edge_attr` as the weights")
def other_arguments():
    class Weighted(Net):
        def forward(self, x, edge_index, edge_weight=None):
            return self.conv(x, edge_index, edge_weight)

        def scores(self, batch):
            return self(batch.x, batch.edge_index, batch.edge_attr)

    data = graph()
    misleading = to_undirected(torch.randint(120, (2, 900)))
    misleading = misleading[:, data.y[misleading[0]] != data.y[misleading[1]]]
    data.edge_attr = torch.cat([torch.ones(data.num_edges), torch.full((misleading.size(1),), 1e-3)])
    data.edge_index = torch.cat([data.edge_index, misleading], 1)
    return Weighted(), whole(data)


@idiom("Lazy layers")
def lazy():
    module = Net()
    module.conv = GCNConv(-1, 3)
    return module, whole(graph())


@idiom("Initialisation in `__init__`")
def initialised():
    class Initialised(Net):
        def __init__(self):
            super().__init__()
            nn.init.normal_(self.conv.lin.weight, std=0.01)

    return Initialised(), whole(graph())


@idiom("One logit, with BCE")
def one_logit():
    class OneLogit(Binary, Net):
        def outputs(self, batch, split):
            out, y = super().outputs(batch, split)
            return out.squeeze(-1), y.float()

    return OneLogit(1), whole(graph(2))


@idiom("Labels stored as floats")
def float_labels():
    class Floats(Net):
        def outputs(self, batch, split):
            out, y = super().outputs(batch, split)
            return out, y.long()

    data = graph()
    return Floats(), whole(data.update({"y": data.y.float()}))


@idiom("Labels of shape `[nodes, 1]`, numbered from 1")
def shifted_labels():
    class FromOne(Net):
        def outputs(self, batch, split):
            out, y = super().outputs(batch, split)
            return out, y.view(-1) - 1

    data = graph()
    return FromOne(), whole(data.update({"y": data.y[:, None] + 1}))


@idiom("Node regression")
def regression():
    data = graph()
    return type("Values", (Regression, Net), {})(1), whole(data.update({"y": data.y[:, None] * 0.7 - 0.5}))


@idiom("Multi-label nodes")
def multilabel():
    data = graph()
    y = torch.stack([data.y == 0, data.y != 1], 1).float()
    return type("Labels", (Binary, Net), {})(2), whole(data.update({"y": y}))


@idiom("Splits as `train_idx`")
def index_splits():
    class Indexed(Net):
        def outputs(self, batch, split):
            return self.scores(batch)[batch[f"{split}_idx"]], batch.y[batch[f"{split}_idx"]]

    data = graph()
    for split in ("train", "val", "test"):
        data[f"{split}_idx"] = data.pop(f"{split}_mask").nonzero().view(-1)
    return Indexed(), whole(data)


@idiom("Two-dimensional masks")
def wide_masks():
    class Column(Net):
        def outputs(self, batch, split):
            mask = batch[f"{split}_mask"][:, 1]
            return self.scores(batch)[mask], batch.y[mask]

    data = graph()
    for name in ("train_mask", "val_mask", "test_mask"):
        data[name] = torch.stack([data[name].flip(0), data[name], data[name].roll(30)], 1)
    return Column(), whole(data)


@idiom("`adj_t`")
def adjacency():
    class Sparse(Net):
        def scores(self, batch):
            return self(batch.x, batch.adj_t)

    return Sparse(), whole(transforms.ToSparseTensor(layout=torch.sparse_csr)(graph()))


@idiom("Sparse features")
def sparse_features():
    data = graph()
    return Net(), whole(data.update({"x": data.x.to_sparse()}))


@idiom("A node sampler, with `[:batch.batch_size]`")
def sampler():
    data = graph()
    seeds = [data.pop(f"{split}_mask") for split in ("train", "test", "val")]
    return Seeds(), tuple(NodeLoader(data, OneHop(data), each, batch_size=40) for each in seeds[:2])


@idiom("`LightningNodeData`")
def node_data():
    data = graph()
    return Seeds(), LightningNodeData(data, node_sampler=OneHop(data), batch_size=40, pin_memory=False)


@idiom("`RandomNodeLoader`")
def random_parts():
    data = graph()
    return Net(), (RandomNodeLoader(data, 2, shuffle=True), DataLoader([data]))


def papers_and_authors():
    data, hetero = graph(), HeteroData()
    hetero["author"].x = functional.one_hot(torch.arange(30) % 3, 4).float()
    hetero["paper"].update({name: data[name] for name in ("x", "y", "train_mask", "val_mask", "test_mask")})
    hetero["author", "writes", "paper"].edge_index = torch.stack([torch.arange(120) % 30, torch.arange(120)])
    hetero["paper", "cites", "paper"].edge_index = data.edge_index
    return transforms.ToUndirected()(hetero)


class Hetero(Net):
    def outputs(self, batch, split):
        mask = batch["paper"][f"{split}_mask"]
        return self(batch.x_dict, batch.edge_index_dict)["paper"][mask], batch["paper"].y[mask]


class Sage(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = SAGEConv((-1, -1), 3)

    def forward(self, x, edge_index):
        return self.conv(x, edge_index)


@idiom("`HeteroData` with `to_hetero`")
def converted():
    data, module = papers_and_authors(), Hetero()
    module.conv = to_hetero(Sage(), data.metadata())
    return module, whole(data)


@idiom("`HeteroData` with `HeteroConv`")
def hetero_conv():
    data, module = papers_and_authors(), Hetero()
    layers = {("author", "writes", "paper"): GraphConv((4, 6), 3), ("paper", "cites", "paper"): GCNConv(6, 3)}
    module.conv = HeteroConv(layers | {("paper", "rev_writes", "author"): SAGEConv((6, 4), 3)})
    return module, whole(data)


@idiom("Link prediction")
def links():
    class Links(Binary, Net):
        def outputs(self, batch, split):
            z, pairs, y = self.scores(batch), batch.edge_label_index, batch.edge_label
            if split == "train":
                drawn = negative_sampling(batch.edge_index, batch.num_nodes, pairs.size(1))
                pairs, y = torch.cat([pairs, drawn], 1), torch.cat([y, y.new_zeros(drawn.size(1))])
            return (z[pairs[0]] * z[pairs[1]]).sum(1), y

    split = transforms.RandomLinkSplit(0.0, 0.2, is_undirected=True, add_negative_train_samples=False)
    train, _, test = split(graph())
    return Links(4), (DataLoader([train]), DataLoader([test]))


@idiom("Link prediction with `GAE`")
def autoencoder():
    class Autoencoder(Binary, Net):
        def __init__(self):
            super().__init__()
            self.conv = GAE(GCNConv(6, 4))

        def training_step(self, batch, batch_idx):
            return self.conv.recon_loss(self.scores(batch), batch.pos_edge_label_index)

        def outputs(self, batch, split):
            pairs = torch.cat([batch.pos_edge_label_index, batch.neg_edge_label_index], 1)
            labels = torch.cat([batch.pos_edge_label, batch.neg_edge_label])
            return self.conv.decode(self.scores(batch), pairs, sigmoid=False), labels

    options = {"is_undirected": True, "split_labels": True, "add_negative_train_samples": False}
    train, _, test = transforms.RandomLinkSplit(0.0, 0.2, **options)(graph())
    return Autoencoder(), (DataLoader([train]), DataLoader([test]))


@idiom("Graph classification")
def graphs():
    return Pooled(2), batched(lambda kind: torch.tensor([kind]))


@idiom("`LightningDataset`, with one logit per graph")
def graph_data():
    class OneLogit(Binary, Pooled):
        def outputs(self, batch, split):
            return self(batch.x, batch.edge_index, batch.batch).squeeze(), batch.y.squeeze()

    train, test = molecules(lambda kind: torch.tensor([float(kind)]))
    return OneLogit(1), LightningDataset(train, test_dataset=test, batch_size=22, pin_memory=False)


@idiom("Graph regression on one column of `y`")
def graph_regression():
    class Column(Regression, Pooled):
        def outputs(self, batch, split):
            return self(batch.x, batch.edge_index, batch.batch).view(-1), batch.y[:, 1]

    return Column(1), batched(lambda kind: torch.tensor([[5.5, kind - 0.3, -2.0]]))


@idiom("Multi-label graphs")
def graph_labels():
    return type("Labels", (Binary, Pooled), {})(2), batched(lambda kind: torch.tensor([[kind, 1.0 - kind]]))


@idiom("BatchNorm")
def batch_norm():
    class Normed(Net):
        def __init__(self):
            super().__init__()
            self.norm = nn.BatchNorm1d(6)

        def forward(self, x, edge_index):
            return self.conv(self.norm(x), edge_index)

    return Normed(), whole(graph())


@idiom("`GCNConv(cached=True)`")
def cached():
    module = Net()
    module.conv.cached = True
    return module, whole(graph())
