import gzip
import hashlib
import http.server
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from nsai.errors import UserError
from nsai.io.archives import files_under
from nsai.io.cache import cached
from nsai.io.datasets import Source

CONTENTS = gzip.compress(bytes(range(256)) * 100)


@pytest.fixture
def server(monkeypatch, tmp_path):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.requests += 1
            body = b"<html>Sign in to continue</html>" if httpd.fault == "html" else CONTENTS
            self.send_response(404 if httpd.fault == "gone" else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:50] if httpd.fault == "cut" else body)

        def log_message(self, *_):
            pass

    monkeypatch.setenv("NSAI_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.fault, httpd.requests = None, 0
        url = f"http://127.0.0.1:{httpd.server_port}/a.gz"
        httpd.source = Source("set", ["a.gz", "a"], url, f"md5:{hashlib.md5(CONTENTS).hexdigest()}")
        threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
        yield httpd
        httpd.shutdown()


def test_a_file_is_downloaded_once(server):
    assert server.source.locate().read_bytes() == server.source.locate().read_bytes() == CONTENTS
    assert server.requests == 1


@pytest.mark.parametrize(
    ("fault", "cause"), [("cut", "download failed"), ("gone", "download failed"), ("html", "hash differs")]
)
def test_a_bad_download_is_explained_and_leaves_nothing(server, fault, cause):
    server.fault = fault
    with pytest.raises(UserError, match=rf"a.gz is missing.*{cause}.*Get it from http.*put it in data/set"):
        server.source.locate(Path("data"))
    assert not [path for path in Path("cache").rglob("*") if path.is_file() and path.name != ".lock"]
    server.fault = None
    assert server.source.locate().read_bytes() == CONTENTS


def test_a_users_copy_comes_first(server, monkeypatch):
    Path("data/set").mkdir(parents=True)
    Path("data/set/a").touch()
    monkeypatch.setenv("NSAI_DATA", "data")
    assert server.source.locate() == Path("data/set/a")
    assert server.requests == 0


def test_nothing_is_downloaded_without_a_hash(server):
    with pytest.raises(UserError, match="no published hash"):
        Source("set", ["a.gz"], server.source.url).locate()
    assert server.requests == 0


def test_a_cached_value_lasts_until_its_source_changes(monkeypatch):
    monkeypatch.setenv("NSAI_CACHE", "cache")
    source = Path("source")
    source.write_text("one")
    assert cached("x", [source], source.read_text) == cached("x", [source], lambda: "not asked") == "one"
    source.write_text("three")
    assert cached("x", [source], source.read_text) == "three"
    assert len(list(Path("cache").rglob("*.pt"))) == 1


def test_files_of_one_size_and_age_that_swap_names_are_noticed():
    first, second = Path("first"), Path("second")
    for path, text in [(first, "one"), (second, "two")]:
        path.write_text(text)
        os.utime(path, (0, 0))
    assert cached("x", [first], first.read_text) == "one"
    second.replace(first)
    assert cached("x", [first], first.read_text) == "two"


@pytest.mark.parametrize("kept", [0, 10, -30])
def test_a_damaged_cache_is_made_again(monkeypatch, kept):
    monkeypatch.setenv("NSAI_CACHE", "cache")
    cached("x", [], lambda: "first")
    [file] = Path("cache").rglob("*.pt")
    file.write_bytes(file.read_bytes()[:kept])
    assert cached("x", [], lambda: "again") == cached("x", [], lambda: "not asked") == "again"


def test_a_cache_that_cannot_be_written_names_its_variable(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("NSAI_CACHE", "file")
    with pytest.raises(UserError, match=r"The cache file cannot be written: .* Set NSAI_CACHE"):
        cached("x", [], str)


def test_of_several_at_once_one_downloads_and_one_fills_the_cache(server):
    made = []

    def make():
        made.append(time.sleep(0.1))
        return "value"

    with ThreadPoolExecutor(3) as threads:
        found = set(threads.map(lambda _: (server.source.locate(), cached("x", [], make)), range(3)))
    assert len(found) == len(made) == server.requests == 1


def test_linked_folders_are_followed_but_not_in_a_circle():
    Path("classes").mkdir()
    Path("elsewhere").mkdir()
    Path("elsewhere/a.png").touch()
    Path("classes/cat").symlink_to("../elsewhere")
    Path("elsewhere/back").symlink_to("../classes")
    assert files_under(Path("classes")) == [Path("classes/cat/a.png")]
