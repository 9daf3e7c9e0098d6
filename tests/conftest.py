import gc
import os
from pathlib import Path
from urllib.error import URLError
from urllib.parse import urlsplit
from urllib.request import urlopen

import pretend_gpu
import pytest
import requests
import torch
from hypothesis import settings

from lightning_graphtrust.cli import main

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")
os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_ERROR_REPORTING"] = "false"
os.environ["OMP_NUM_THREADS"] = "1"  # For subprocesses: the suite runs two workers on two cores.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each subprocess compiles the package again.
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
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("PL_GLOBAL_SEED", raising=False)  # DDP would reseed from an earlier test's command line.
    monkeypatch.setattr("urllib.request.urlopen", open_locally)
    monkeypatch.setattr(requests.Session, "send", send_locally)  # pooch downloads through requests.
    torch.manual_seed(0)


def open_locally(url, *args, **kwargs):
    address = urlsplit(getattr(url, "full_url", url))
    if address.scheme != "file" and address.hostname not in ("127.0.0.1", "localhost"):
        raise URLError("the tests are offline")
    return urlopen(url, *args, **kwargs)


def send_locally(session, request, send=requests.Session.send, **options):
    if urlsplit(request.url).hostname not in ("127.0.0.1", "localhost"):
        raise requests.ConnectionError("the tests are offline")
    return send(session, request, **options | {"proxies": {}})


@pytest.fixture
def graphtrust(capsys):
    """Runs a command line, checks its exit status, and returns what it printed."""

    def run(line, status=0):
        capsys.readouterr()
        code = main(line.split() if isinstance(line, str) else [str(word) for word in line])
        output = capsys.readouterr()
        assert code == status, output.err
        return output

    return run


def pytest_addoption(parser):
    parser.addoption("--pretend-device", choices=["cuda", "mps"], help="Make the CPU as strict as this device.")


def pytest_configure(config):
    if kind := config.getoption("pretend_device"):
        pretend_gpu.install(kind)


def pytest_collection_finish():
    """The imported libraries are most of the heap, and the collector need not search them again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_runtest_setup(item):
    for kind in ("cuda", "mps"):
        if item.get_closest_marker(kind) and not getattr(torch, kind).is_available():
            pytest.skip(f"there is no {kind.upper()} device")
