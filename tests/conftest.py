import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")
os.environ["WANDB_MODE"] = "offline"
os.environ["OMP_NUM_THREADS"] = "1"  # For subprocesses: the suite runs two workers on two cores.
torch.set_num_threads(1)


def folder_from(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable]).resolve()


@pytest.fixture
def real_data(monkeypatch, request):
    with monkeypatch.context() as patch:
        patch.chdir(request.config.invocation_params.dir)
        folder = folder_from("GRAPHTRUST_DATA")
    monkeypatch.setenv("GRAPHTRUST_DATA", str(folder))
    return folder


@pytest.fixture
def golden(monkeypatch, request):
    with monkeypatch.context() as patch:
        patch.chdir(request.config.invocation_params.dir)
        return folder_from("GRAPHTRUST_GOLDEN")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has a working directory and a cache of its own, a seed, and no way to download."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("lightning_graphtrust.data.sources.user_cache_path", lambda name: tmp_path / "cache")
    monkeypatch.setattr("lightning_graphtrust.data.citation.SOURCES", unreachable_sources(tmp_path))
    torch.manual_seed(0)


def unreachable_sources(folder):
    from dataclasses import replace

    from lightning_graphtrust.data.citation import SOURCES

    return {name: replace(source, url=(folder / "nowhere").as_uri()) for name, source in SOURCES.items()}
