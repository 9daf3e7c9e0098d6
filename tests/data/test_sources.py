import hashlib
import io
import shutil
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from collection import rings_and_stars, write_tu

from lightning_graphtrust import GraphTrustError
from lightning_graphtrust.data import GraphCollectionDataModule, SocialDataModule
from lightning_graphtrust.data.named import catalogue
from lightning_graphtrust.data.sources import Source, cache_folder, checksum, locate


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


def served(server, *names, **checksums):
    return Source("set", {name: f"{server.url}/{name}" for name in names}, checksums)


def test_a_download_is_checked_and_made_once(server):
    with pytest.raises(GraphTrustError, match="checksum"):
        locate(served(server, "a", "b", a="0" * 64))
    assert cached() == {}
    server.requests.clear()
    source = served(server, "a", "b", a=hashlib.sha256(b"abc").hexdigest())
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(locate, [source] * 3)) == {cache_folder() / "set"}
    assert cached() == {"set/a": b"abc", "set/b": b"defg"}
    assert server.requests == ["a", "b"]


def test_a_text_file_may_come_with_either_line_ending(server):
    server.files["a.csv"] = b"1,2\r\n"
    locate(served(server, "a.csv", **{"a.csv": hashlib.sha256(b"1,2\n").hexdigest()}))
    assert cached() == {"set/a.csv": b"1,2\r\n"}


def test_the_checksums_are_those_of_the_real_files(real_data):
    sources = [*catalogue.CITATION.values(), *catalogue.SOCIAL.values(), *catalogue.EVOLVING.values()]
    expected = {real_data / each.folder / name: value for each in sources for name, value in each.checksums.items()}
    assert len(expected) == 35 and {path: checksum(path) for path in expected} == expected


def test_the_data_folder_comes_first_and_is_never_written_to(server, monkeypatch):
    Path("data/set").mkdir(parents=True)
    Path("data/set/a").write_bytes(b"own")
    monkeypatch.setenv("GRAPHTRUST_DATA", "data")
    assert locate(served(server, "a")) == Path("data/set")
    with pytest.raises(GraphTrustError, match=r"not under data\. Fetch b from http.* and put the files in data.set"):
        locate(served(server, "a", "b"), root="data")
    assert server.requests == []
    assert locate(served(server, "a", "b")) == cache_folder() / "set"
    assert [path.name for path in Path("data/set").iterdir()] == ["a"]


@pytest.mark.parametrize(("fault", "message"), [("cut", "IncompleteRead"), ("page", "web page"), ("gone", "404")])
def test_a_failed_download_leaves_no_broken_file_and_can_be_repeated(server, fault, message):
    if fault == "cut":
        server.cut.add("b")
    else:
        server.files = {"a": b"abc"} | ({"b": b"<html>Sign in</html>"} if fault == "page" else {})
    with pytest.raises(GraphTrustError, match=rf"{message}.*Fetch a from .*, b from .* put the files in .*set"):
        locate(served(server, "a", "b"))
    assert cached() == {"set/a": b"abc"}
    server.files["b"], server.cut = b"defg", set()
    locate(served(server, "a", "b"))
    assert cached() == {"set/a": b"abc", "set/b": b"defg"}


def test_what_a_killed_download_left_is_not_used(server):
    (cache_folder() / "set/download.partial").mkdir(parents=True)
    (cache_folder() / "set/download.partial/a").write_bytes(b"a")
    locate(served(server, "a"))
    assert cached() == {"set/a": b"abc"}


def test_an_archive_is_fetched_once_and_only_the_wanted_files_are_kept(server):
    server.files["all.zip"] = zipped({"deep/a": b"abc", "../b": b"defg", "other": b""})
    locate(Source("set", dict.fromkeys("ab", f"{server.url}/all.zip")))
    assert cached() == {"set/a": b"abc", "set/b": b"defg"}
    assert server.requests == ["all.zip"]
    absent = Source("set", {"c": f"{server.url}/all.zip"})
    with pytest.raises(GraphTrustError, match=r"holds 0 files called c.*Fetch c from http"):
        locate(absent)
    server.files["all.zip"] = b"no archive"
    with pytest.raises(GraphTrustError, match="not a zip file"):
        locate(absent)


def test_a_collection_is_downloaded_once(server, monkeypatch):
    write_tu(Path("files/MUTAG"), rings_and_stars(2), "MUTAG")
    server.files["MUTAG.zip"] = Path(shutil.make_archive("MUTAG", "zip", "files")).read_bytes()
    monkeypatch.setitem(catalogue.COLLECTIONS, "MUTAG", served(server, "MUTAG.zip"))
    assert [len(GraphCollectionDataModule(name="mutag").graphs) for _ in range(2)] == [2, 2]
    assert server.requests == ["MUTAG.zip"]


def test_when_the_host_is_dead_the_error_says_where_local_files_go(real_data, server, monkeypatch):
    """https://github.com/pyg-team/pytorch_geometric/issues/10672"""
    source = catalogue.SOCIAL["Twitch-PTBR"]
    monkeypatch.setitem(catalogue.SOCIAL, "Twitch-PTBR", replace(source, files=served(server, *source.files).files))
    with pytest.raises(GraphTrustError, match="404") as error:
        _ = SocialDataModule("Twitch-PTBR").graph
    place = Path(str(error.value).partition("put the files in ")[2].partition(", or set")[0])
    for name in source.files:
        shutil.copyfile(real_data / source.folder / name, place / name)
    assert SocialDataModule("Twitch-PTBR").graph.num_nodes == 1912


def test_a_downloaded_set_stays_as_small_as_its_files_and_the_notes_name_the_copy(real_data, server, monkeypatch):
    source, local = catalogue.SOCIAL["Twitch-PTBR"], SocialDataModule("Twitch-PTBR", root=str(real_data))
    server.files = files = {name: (real_data / source.folder / name).read_bytes() for name in source.files}
    monkeypatch.setitem(catalogue.SOCIAL, "Twitch-PTBR", replace(source, files=served(server, *files).files))
    downloaded = SocialDataModule("Twitch-PTBR")
    assert torch.equal(downloaded.graph.x, local.graph.x)
    assert cached() == {f"twitch/PTBR/{name}": content for name, content in files.items()}
    assert "no deletion request" in downloaded.notes["downloaded files"]
    assert "downloaded files" not in local.notes
