"""A cut goes back to the module in the form that the graph came in. The oracle is PyG's own way to cut."""

import pytest
import torch
from helpers import edge_set
from idioms import IDIOMS, Net, graph, papers_and_authors
from torch_geometric import transforms

from lightning_graphtrust import GraphTrustError, NodeClassifier
from lightning_graphtrust.core.graph import NODE_TYPE, from_data, overwrite, stack, to_batch
from lightning_graphtrust.core.graph.hetero import neighbourhoods, with_neighbours
from lightning_graphtrust.core.hashing import fingerprint, graph_digest
from lightning_graphtrust.core.provenance import provenance_of
from lightning_graphtrust.core.source import read_source
from lightning_graphtrust.core.transforms import NormalizeRows
from lightning_graphtrust.models import layerwise

KEPT = torch.arange(120) % 5 != 1


def source_of(name):
    module, (train, _) = IDIOMS[name]()
    return read_source(train, module)


def test_index_splits_are_renumbered():
    source = source_of("Splits as `train_idx`")
    data, cut = source.items[0], to_batch(source.cuttable().subgraph(KEPT))
    for name in ("train_idx", "test_idx"):
        assert cut.node_id[cut[name]].tolist() == [data.node_id[row] for row in data[name] if KEPT[row]]


def test_of_several_splits_the_one_that_the_step_reads_is_taken():
    source = source_of("Two-dimensional masks")
    assert torch.equal(source.graph.mask("train_mask"), source.items[0].train_mask[:, 1])
    assert torch.equal(to_batch(source.graph).test_mask[:, 1], source.items[0].test_mask[:, 1])


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_coo])
def test_a_transposed_adjacency_keeps_its_directions_and_weights(layout):
    data, convert = graph(), transforms.ToSparseTensor(layout=layout)
    data.edge_index = data.edge_index[:, data.edge_index[0] < data.edge_index[1]]
    data.edge_weight = torch.rand(data.num_edges)
    cut = to_batch(from_data(convert(data)).subgraph(KEPT))
    assert cut.adj_t.layout == layout and "edge_index" not in cut
    assert torch.equal(cut.adj_t.to_dense(), convert(data.subgraph(KEPT)).adj_t.to_dense())


def test_a_samplers_cut_has_its_seeds_first():
    source = source_of("A node sampler, with `[:batch.batch_size]`")
    order = torch.randperm(120)[:90]
    data, cut = source.items[0], to_batch(source.graph.subgraph(order))
    assert "n_id" not in to_batch(source.cuttable().subgraph(order))
    assert set(cut.n_id[: cut.batch_size].tolist()) == set(order.tolist()) & set(source.seeds.tolist())
    assert torch.equal(cut.x, data.x[cut.n_id]) and edge_set(cut.n_id[cut.edge_index]) <= edge_set(data.edge_index)
    assert graph_digest(from_data(to_batch(from_data(cut)))) == graph_digest(from_data(cut))


def test_a_pair_goes_with_either_of_its_nodes_and_passes_no_message():
    source = source_of("Link prediction")
    data, cut = source.items[0], to_batch(source.cuttable().subgraph(KEPT))
    rows = KEPT.nonzero().view(-1)
    for name in ("edge_index", "edge_label_index"):
        assert torch.equal(rows[cut[name]], data[name][:, KEPT[data[name]].all(0)])
    assert len(cut.edge_label) == cut.edge_label_index.size(1) and torch.equal(cut.train_mask, data.train_mask[KEPT])


def test_a_heterogeneous_cut_is_pygs_own():
    data = papers_and_authors()
    data["writes"].share, data["author"].age = torch.rand(120, 2), torch.arange(30)
    flat, authors = from_data(data), torch.arange(30) % 4 > 0
    cut = to_batch(flat.subgraph(torch.cat([KEPT, authors])))
    expected = data.subgraph({"paper": KEPT, "author": authors})
    assert cut.metadata() == expected.metadata()
    for kind in (*expected.node_types, *expected.edge_types):
        assert all(torch.equal(cut[kind][name], value) for name, value in expected[kind].items())
    assert from_data(cut).ids[-1] == "author:29" and "paper:1" not in from_data(cut).ids


def test_each_unit_gets_its_own_copies_of_its_neighbours_of_other_types():
    flat, rows = from_data(papers_and_authors()), torch.tensor([0, 30, 1])
    units, groups = neighbourhoods(flat, rows, torch.tensor([0, 1, 1]))
    members = [{node for node, group in zip(units.ids, groups, strict=True) if group == g} for g in (0, 1)]
    assert members == [{"paper:0", "author:0"}, {"paper:30", "paper:1", "author:0", "author:1"}]
    assert (groups[units.edge_index[0]] == groups[units.edge_index[1]]).all() and units.num_edges == 6
    widened = with_neighbours(flat, torch.isin(torch.arange(150), rows))
    assert set(flat.subgraph(widened).ids) == members[0] | members[1] and flat.tensor(NODE_TYPE)[widened].sum() == 2


@pytest.mark.parametrize("make", [graph, papers_and_authors])
def test_an_overwritten_batch_is_restored(make):
    batch = make()
    before, flat = fingerprint(batch), from_data(batch)
    undo = overwrite(batch, flat.subgraph(~flat.mask("train_mask")))
    assert batch.num_nodes == flat.num_nodes - 72
    undo()
    assert fingerprint(batch) == before


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("arch", ["gcn", "sage", "gin", "gat", "gatv2", "supergat", "appnp", "mlp", "linear", "ppnp"])
def test_sparse_features_give_what_dense_ones_give(arch, large, monkeypatch):
    data, model = graph(), NodeClassifier(6, 3, arch, 8, heads=2, degree_features=arch == "gin" or None).eval()
    for parameter in model.parameters():
        parameter.data.normal_(std=0.3)
    dense, sparse = (from_data(data.clone().update({"x": x})) for x in (data.x, data.x.to_sparse_csr()))
    dense, sparse = (stack([each.subgraph(KEPT), each.subgraph(torch.tensor([3]))]) for each in (dense, sparse))
    monkeypatch.setattr(layerwise, "MAX_MESSAGE_VALUES", 256 if large else 2**25)
    with torch.set_grad_enabled(not large):
        outputs = [model.graph_logits(each) for each in (dense, sparse)]
    assert sparse.x.is_sparse and to_batch(sparse).x.layout == torch.sparse_csr
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=1e-4)
    if not large:
        gradients = [
            torch.autograd.grad(out.square().sum(), [*model.parameters()], allow_unused=True) for out in outputs
        ]
        torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_rows_are_normalised_as_pyg_does_it_but_each_by_itself():
    data = graph()
    torch.testing.assert_close(NormalizeRows()(data).x, transforms.NormalizeFeatures()(data).x)
    torch.testing.assert_close(
        NormalizeRows()(data.clone().update({"x": data.x.to_sparse()})).x.to_dense(), NormalizeRows()(data).x
    )
    other = data.clone()
    other.x[0] = -5
    assert torch.equal(NormalizeRows()(other).x[1:], NormalizeRows()(data).x[1:])
    assert not provenance_of(type("Set", (), {"transform": NormalizeRows()})()).transforms


def test_a_graph_without_masks_is_a_training_set_only_if_the_step_trains_on_all_of_it():
    class FirstRows(Net):
        def outputs(self, batch, split):
            return self.scores(batch)[: self.rows], batch.y[: self.rows]

    data, module = graph(), FirstRows()
    del data.train_mask, data.val_mask, data.test_mask
    module.rows = None
    assert read_source(data, module).cuttable().mask("train_mask").all()
    module.rows = 70
    with pytest.raises(GraphTrustError, match="train_mask"):
        read_source(data, module).cuttable()


@pytest.mark.parametrize("dtype", [torch.uint8, torch.long, torch.float32])
def test_a_mask_of_zeros_and_ones_keeps_its_type(dtype):
    data = graph()
    data.train_mask = data.train_mask.to(dtype)
    cut = to_batch(from_data(data).subgraph(KEPT))
    assert cut.train_mask.dtype == dtype and torch.equal(
        from_data(cut).mask("train_mask"), data.train_mask[KEPT].bool()
    )
