import hashlib
import io
import shutil
import threading
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from lightning_graphtrust import GraphTrustError
from lightning_graphtrust.data import SocialDataModule, social, sources
from lightning_graphtrust.data.sources import Source, cache_folder, locate


@pytest.fixture
def server(monkeypatch):
    """Serves ``files``. A name in ``cut`` gets only half of its announced bytes."""
    state = SimpleNamespace(files={"a": b"abc", "b": b"defg"}, cut=set(), requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path[1:]
            state.requests.append(name)
            if name not in state.files:
                return self.send_error(404)
            content = state.files[name]
            self.send_response(200)
            self.send_header("Content-Type", "text/html" if content.startswith(b"<html") else "text/plain")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.write(content[: len(content) // 2] if name in state.cut else content)

        def log_message(self, *args):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("GRAPHTRUST_DATA", raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        state.url = f"http://127.0.0.1:{httpd.server_port}"
        yield state
        httpd.shutdown()


def cached():
    files = (path for path in cache_folder().rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path.relative_to(cache_folder()).as_posix(): path.read_bytes() for path in files}


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def test_a_download_is_checked_and_made_once(server):
    with pytest.raises(GraphTrustError, match="checksum"):
        locate(Source("set", ("a", "b"), server.url, "0" * 64))
    assert cached() == {}
    server.requests.clear()
    source = Source("set", ("a", "b"), server.url, hashlib.sha256(b"abcdefg").hexdigest())
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(locate, [source] * 3)) == {cache_folder() / "set"}
    assert cached() == {"set/a": b"abc", "set/b": b"defg"}
    assert server.requests == ["a", "b"]


def test_the_data_folder_comes_first_and_is_never_written_to(server, monkeypatch):
    Path("data/set").mkdir(parents=True)
    Path("data/set/a").write_bytes(b"own")
    monkeypatch.setenv("GRAPHTRUST_DATA", "data")
    assert locate(Source("set", ("a",), server.url)) == Path("data/set")
    with pytest.raises(GraphTrustError, match=r"not under data\. Fetch b from http.* and put it in data.set"):
        locate(Source("set", ("a", "b"), server.url), root="data")
    assert server.requests == []
    assert locate(Source("set", ("a", "b"), server.url)) == cache_folder() / "set"
    assert [path.name for path in Path("data/set").iterdir()] == ["a"]


@pytest.mark.parametrize(
    ("fault", "message"), [("cut", "broke off after 2 of 4"), ("page", "web page"), ("gone", "404")]
)
def test_a_failed_download_leaves_nothing_and_can_be_repeated(server, fault, message):
    source = Source("set", ("a", "b"), server.url)
    if fault == "cut":
        server.cut.add("b")
    else:
        server.files = {"a": b"abc"} | ({"b": b"<html>Sign in</html>"} if fault == "page" else {})
    with pytest.raises(GraphTrustError, match=rf"{message}.*Fetch a, b from .* put them in .*set"):
        locate(source)
    assert cached() == {}
    server.files["b"], server.cut = b"defg", set()
    locate(source)
    assert cached() == {"set/a": b"abc", "set/b": b"defg"}


def test_an_interrupted_or_killed_download_leaves_nothing_in_the_way(server, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    source = Source("set", ("a",), server.url)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sources.os, "fsync", interrupt)
        locate(source)
    assert cached() == {}
    (cache_folder() / "set/download.partial").mkdir()
    (cache_folder() / "set/download.partial/a").write_bytes(b"a")
    locate(source)
    assert cached() == {"set/a": b"abc"}


def test_a_full_disk_is_noticed_first(server, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=2))
    with pytest.raises(GraphTrustError, match="needs 3 bytes, and the cache's disk has 2 free"):
        locate(Source("set", ("a",), server.url))


def test_an_archive_is_fetched_once_and_only_the_wanted_files_are_kept(server):
    server.files["all.zip"] = zipped({"deep/a": b"abc", "../b": b"defg", "other": b""})
    locate(Source("set", ("a", "b"), (f"{server.url}/all.zip",) * 2))
    assert cached() == {"set/a": b"abc", "set/b": b"defg"}
    assert server.requests == ["all.zip"]
    with pytest.raises(GraphTrustError, match=r"holds 0 files called c.*Fetch c from the archive http"):
        locate(Source("set", ("c",), (f"{server.url}/all.zip",)))
    server.files["all.zip"] = b"no archive"
    with pytest.raises(GraphTrustError, match="not a zip file"):
        locate(Source("set", ("c",), (f"{server.url}/all.zip",)))


def test_large_files_do_not_pass_through_memory(server):
    size = 2**24
    server.files |= {"plain": bytes(size), "packed.zip": zipped({"packed": bytes(size)})}
    tracemalloc.start()
    try:
        folder = locate(Source("set", ("plain", "packed"), (f"{server.url}/plain", f"{server.url}/packed.zip")))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (folder / "plain").stat().st_size == (folder / "packed").stat().st_size == size
    assert peak < size / 2


def test_when_the_host_is_dead_the_error_says_where_local_files_go(real_data, server, monkeypatch):
    """https://github.com/pyg-team/pytorch_geometric/issues/10672"""
    assert not any("graphmining" in url for each in social.SOURCES.values() for url in each.addresses.values())
    source = social.SOURCES["Facebook-pages"]
    urls = tuple(f"{server.url}/{url.partition('/input/')[2]}" for url in source.url)
    monkeypatch.setitem(social.SOURCES, "Facebook-pages", replace(source, url=urls))
    with pytest.raises(GraphTrustError, match="404") as error:
        _ = SocialDataModule("FacebookPagePage").graph
    assert f"musae_facebook_edges.csv from {server.url}/edges/facebook_edges.csv" in str(error.value)
    place = Path(str(error.value).partition("put them in ")[2].partition(", or set")[0])
    for name in source.files:
        shutil.copyfile(real_data / "facebook_pages" / name, place / name)
    assert SocialDataModule("FacebookPagePage").graph.num_nodes == 22_470


def test_a_downloaded_set_stays_as_small_as_its_files_and_the_notes_name_the_copy(real_data, server, monkeypatch):
    source, local = social.SOURCES["Twitch-PTBR"], SocialDataModule("Twitch-PTBR", root=str(real_data))
    files = {name: (real_data / source.folder / name).read_bytes() for name in source.files}
    server.files = files
    monkeypatch.setitem(social.SOURCES, "Twitch-PTBR", replace(source, url=server.url))
    downloaded = SocialDataModule("Twitch-PTBR")
    assert torch.equal(downloaded.graph.x, local.graph.x)
    assert cached() == {f"twitch/PTBR/{name}": content for name, content in files.items()}
    assert "no deletion request" in downloaded.notes["downloaded files"]
    assert "downloaded files" not in local.notes
