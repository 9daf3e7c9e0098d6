"""Small, made-up files in the exact formats of the sets whose real files the tests lack."""

import gzip
import pickle
import string
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy import sparse


def _folder(root, name):
    folder = Path(root, name)
    folder.mkdir(parents=True)
    return folder


def write_pubmed(root):
    """Protocol-2 pickles with TF-IDF features, one-hot labels and a shuffled test index."""
    folder, generator = _folder(root, "planetoid/PubMed/raw"), np.random.default_rng(0)
    known, n = 600, 650
    y = np.arange(n) % 3
    x = (generator.random((n, 500)) * (generator.random((n, 500)) < 0.1)).astype(np.float32)
    test, one_hot = generator.permutation(np.arange(known, n)), np.eye(3, dtype=np.int32)[y]
    graph = defaultdict(list)
    for source, target in generator.integers(n, size=(1500, 2)).tolist():
        graph[source].append(target)
        graph[target].append(source)
    parts = {"graph": graph}
    for prefix, rows in (("", np.arange(60)), ("all", np.arange(known)), ("t", test)):
        parts |= {f"{prefix}x": sparse.csr_matrix(x[rows]), f"{prefix}y": one_hot[rows]}
    for part, value in parts.items():
        # Python 2 wrote bytes as strings, and needed no call to rebuild them.
        with (folder / f"ind.pubmed.{part}").open("wb") as file:
            _Python2(file, protocol=2).dump(value)
    (folder / "ind.pubmed.test.index").write_text("".join(f"{row}\n" for row in test))
    return x, y


class _Python2(pickle._Pickler):
    def save_bytes(self, value):
        self.write(pickle.BINSTRING + len(value).to_bytes(4, "little") + value)

    dispatch = pickle._Pickler.dispatch | {bytes: save_bytes}


def write_reddit(root, n=410):
    folder, generator = _folder(root, "reddit/raw"), np.random.default_rng(0)
    y = generator.permutation(np.repeat([0, 1, 40], [n - 210, 150, 60])).astype(np.int32)
    np.savez(
        folder / "reddit_data.npz",
        feature=generator.normal(size=(n, 602)),
        label=y,
        node_types=generator.choice([1, 2, 3], n, p=[0.66, 0.1, 0.24]).astype(np.int32),
        node_ids=np.arange(n),
    )
    upper = np.triu(generator.random((n, n)) < 0.05, 1)
    sparse.save_npz(folder / "reddit_graph.npz", sparse.coo_matrix((upper | upper.T).astype(np.float64)))
    return folder


def write_elliptic(root, per_step=6, classes=("1", "2", "unknown")):
    """Returns each id's step, class and features, and the edges. The class table is in another order."""
    folder, generator = _folder(root, "elliptic/raw"), np.random.default_rng(0)
    ids = [str(node) for node in generator.choice(400_000_000, 49 * per_step, replace=False)]
    nodes = {
        node: (row // per_step + 1, classes[row % len(classes)], generator.normal(size=165))
        for row, node in enumerate(ids)
    }
    edges = [(ids[row], ids[row + 1]) for row in range(len(ids)) if (row + 1) % per_step]
    (folder / "elliptic_txs_features.csv").write_text(
        "".join(f"{node},{step},{','.join(map(repr, x.tolist()))}\n" for node, (step, _, x) in nodes.items())
    )
    (folder / "elliptic_txs_classes.csv").write_text(
        "txId,class\n" + "".join(f"{node},{nodes[node][1]}\n" for node in sorted(nodes))
    )
    (folder / "elliptic_txs_edgelist.csv").write_text("txId1,txId2\n" + "".join(f"{a},{b}\n" for a, b in edges))
    return nodes, edges


def pokec_profile(node, pets, **answers):
    """A line of 59 fields and a trailing tab. ``f12="x"`` sets the twelfth field."""
    fields = [str(node), "1", "14", "1", "zilinsky kraj, zilina", *["2012-05-25 11:20:00.0"] * 2, "26", *["null"] * 51]
    fields[13] = pets
    for name, answer in answers.items():
        fields[int(name[1:]) - 1] = answer
    return "\t".join(fields) + "\t\n"


def write_pokec(root, profiles=None, pairs=None):
    folder = _folder(root, "pokec/raw")
    if profiles is None:
        pets, hobbies = ["macka", "mam psa", "rybky"], ["čítanie kníh", "beh, turistika", "plávanie"]
        profiles = [pokec_profile(node, pets[node % 3], f12=f"{hobbies[node % 3]} {node}") for node in range(1, 91)]
        pairs = [(node, node + 3) for node in range(1, 88)]
    (folder / "soc-pokec-profiles.txt.gz").write_bytes(gzip.compress("".join(profiles).encode()))
    (folder / "soc-pokec-relationships.txt.gz").write_bytes(
        gzip.compress("".join(f"{a}\t{b}\n" for a, b in pairs).encode())
    )
    return folder


def write_encoder(folder, seed=0):
    """A one-layer BERT with random weights, whose tokens are letters."""
    import torch
    from transformers import BertConfig, BertModel, BertTokenizer

    letters = string.ascii_lowercase + string.digits + "<>/,"
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{letter}" for letter in letters)]
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        BertModel(BertConfig(vocab_size=len(words), max_position_embeddings=32, **sizes)).save_pretrained(folder)
    Path(folder, "vocab.txt").write_text("\n".join(words))
    BertTokenizer.from_pretrained(folder).save_pretrained(folder)
    return str(folder)
