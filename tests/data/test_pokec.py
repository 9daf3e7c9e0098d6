import gzip
import os

import pytest
import torch
from named_files import pokec_profile, write_encoder, write_pokec

from lightning_graphtrust import GraphTrustError
from lightning_graphtrust.data import SocialDataModule
from lightning_graphtrust.data.named import text
from lightning_graphtrust.data.sources import cache_folder

transformers = pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture
def pokec(encoder):
    return lambda root="root", **options: SocialDataModule("Pokec", root=root, **{"encoder": encoder} | options)


def test_the_fullest_owners_are_kept_with_their_directed_edges(pokec):
    profiles = [
        pokec_profile(1, "kocur", f10="a", f11="b"),  # The first line is a profile, not a header.
        pokec_profile(2, "pes, macka", f10="a", f11="b", f12="c"),
        pokec_profile(3, "mam psov", f10='"a'),
        pokec_profile(9, "macka", f10="a"),
        pokec_profile(4, "mam macku"),
        pokec_profile(7, "mam psika", f9="a", f59="b"),
        pokec_profile(8, "pes", f10="a"),
        pokec_profile(5, "null"),
        "6\tcut short\n",
    ]
    write_pokec("root", profiles, [(3, 1), (1, 3), (7, 9), (9, 3), (2, 1), (4, 1), (8, 7)])
    data = pokec(profiles_per_class=2)
    ids = data.node_ids
    assert ids == ["1", "3", "7", "9"]
    assert [data.class_names[label] for label in data.graph.y] == ["cat", "dog", "dog", "cat"]
    assert [f"{ids[a]}>{ids[b]}" for a, b in data.graph.edge_index.T] == ["1>3", "3>1", "7>9", "9>3"]
    assert data.notes == {"malformed lines dropped": 1, "other profiles dropped": 4}
    assert pokec(record_local=True, profiles_per_class=2).node_ids == ["1", "3", "4", "7", "8", "9"]
    assert pokec(record_local=True, max_missing_fields=48).node_ids == ["1", "7"]
    with pytest.raises(GraphTrustError, match="both cat and dog owners with max_missing_fields=3"):
        _ = pokec(max_missing_fields=3).graph


def test_features_are_means_over_tokens_and_fields_without_the_pets(pokec, encoder):
    answers = {"f10": "ucitel", "f38": '<div> <a href="/klub/x">beh</a> &lt;3</div>', "f58": "a" * 90, "f59": "out"}
    profiles = [pokec_profile(1, "macka", **answers), pokec_profile(2, "pes", **answers, f9="out")]
    write_pokec("root", [*profiles, pokec_profile(3, "pes"), pokec_profile(4, "pes", f11="x", f12="x")], [(1, 2)])
    tokenizer, model = (kind.from_pretrained(encoder) for kind in (transformers.AutoTokenizer, transformers.AutoModel))

    def alone(answer):
        return model(**tokenizer(answer, truncation=True, max_length=32, return_tensors="pt"))[0][0].mean(0)

    x = pokec().graph.x
    assert torch.allclose(x[0], (alone("ucitel") + alone("beh <3") + alone("a" * 90)) / 3, atol=1e-6)
    assert torch.equal(x[0], x[1])  # A cat owner and a dog owner who say the same otherwise.
    assert not x[2].any()
    assert torch.allclose(x[3], alone("x"), atol=1e-6) and not torch.allclose(x[3], alone("y"), atol=1e-3)


def test_each_class_is_split_80_10_10_and_the_seed_of_the_run_is_untouched(pokec):
    write_pokec("root")
    state, graph = torch.get_rng_state(), pokec().graph
    counts = [graph.y[graph[mask]].bincount().tolist() for mask in ("train_mask", "val_mask", "test_mask")]
    assert counts == [[24, 24], [3, 3], [3, 3]]
    assert torch.equal(state, torch.get_rng_state())
    assert not cache_folder().exists()


def remove_first_profile(folder):
    path = folder / "soc-pokec-profiles.txt.gz"
    path.write_bytes(gzip.compress(gzip.decompress(path.read_bytes()).partition(b"\n")[2]))


def test_record_local_rows_do_not_change_when_a_profile_goes(pokec):
    folder = write_pokec("root")
    before = pokec(record_local=True).graph
    remove_first_profile(folder)
    after = pokec(record_local=True)
    assert all(torch.equal(after.graph[key], before[key][1:]) for key in ("x", "y", "train_mask", "test_mask"))
    assert after.graph_wide == [] != pokec().graph_wide


def test_the_feature_cache_is_declared_reused_and_never_stale(pokec, monkeypatch):
    def fail(*args):
        raise KeyboardInterrupt

    folder, path = write_pokec("root"), cache_folder() / "pokec/features.safetensors"
    first = pokec(cache_features=True)
    x = first.graph.x
    assert "until a deletion request" in first.notes["encoded text"]
    with monkeypatch.context() as patch:
        patch.setattr(text.TextEncoder, "_encode", fail)
        assert torch.equal(pokec(cache_features=True).graph.x, x)
    path.write_bytes(path.read_bytes()[:-9])
    assert torch.equal(pokec(cache_features=True).graph.x, x)
    assert not torch.equal(pokec(cache_features=True, encoder=write_encoder("other", seed=1)).graph.x, x)
    remove_first_profile(folder)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "fsync", fail)
        _ = pokec(cache_features=True).graph
    assert not path.exists()
    assert torch.allclose(pokec(cache_features=True).graph.x, x[1:], atol=1e-6)
    assert [file for file in path.parent.iterdir() if file.suffix != ".lock"] == [path]


def test_a_missing_extra_encoder_or_end_of_file_is_explained(pokec, monkeypatch):
    folder = write_pokec("root")
    with pytest.raises(GraphTrustError, match=r"encoder .*raw could not be loaded"):
        _ = pokec(encoder=str(folder.resolve())).graph
    path = folder / "soc-pokec-profiles.txt.gz"
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(GraphTrustError, match=r"profiles\.txt\.gz is not Pokec's profile table"):
        _ = pokec().graph
    monkeypatch.setattr(text, "find_spec", lambda name: None)
    with pytest.raises(GraphTrustError, match="pip install transformers"):
        _ = pokec().graph


def test_the_config_trains(graphtrust, encoder):
    write_pokec("root")
    flags = f"--data.root root --data.encoder {encoder} --trainer.max_epochs 1 --run_dir run"
    assert "Pokec: 60 nodes" in graphtrust(f"fit -c configs/pokec.yaml {flags}").out


@pytest.mark.cuda
def test_the_encoder_runs_on_a_gpu(pokec):
    write_pokec("root")
    assert torch.allclose(pokec(encoder_device="cuda").graph.x, pokec().graph.x, atol=1e-4)
