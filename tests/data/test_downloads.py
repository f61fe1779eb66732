"""Downloads, against a loopback server that misbehaves."""

import io
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from gnnlib.data import download
from gnnlib.data.download import fetch
from gnnlib.data.load import load_dataset
from gnnlib.data.sources import SOURCES, Source
from gnnlib.errors import MissingDataError


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests += 1
        fault = server.faults.pop(0) if server.faults else None
        if isinstance(fault, int):
            return self.send_error(fault)
        self.send_response(200)
        if fault != "truncate silently":
            self.send_header("Content-Length", str(len(server.body)))
        self.end_headers()
        if fault == "slow":
            server.done.wait(0.1)
        self.wfile.write(server.body if fault in (None, "slow") else server.body[: len(server.body) // 2])
        if fault == "stall":
            server.done.wait()

    def log_message(self, *args):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    for name, value in {"GNNLIB_DATA": str(tmp_path), "GNNLIB_OFFLINE": "0", "no_proxy": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(download, "PAUSES", (0, 0))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.faults, server.requests, server.done = b"data" * 1000, [], 0, threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.done.set()
        server.shutdown()


def one_file(server, remote="a.txt"):
    return Source("tu", "toy/raw", {"a.txt": f"{server.url}/{remote}"})


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


@pytest.mark.parametrize("fault", ["truncate", 503])
def test_a_passing_fault_is_retried(server, fault):
    server.faults = [fault] * 2
    folder = fetch("toy", one_file(server))
    assert [file.read_bytes() for file in folder.iterdir()] == [server.body] and server.requests == 3


@pytest.mark.parametrize(
    ("fault", "requests", "reason"),
    [("truncate", 3, "bytes early"), ("stall", 3, "timed out"), (404, 1, "404")],
)
def test_a_lasting_fault_leaves_nothing(server, tmp_path, monkeypatch, fault, requests, reason):
    server.faults = [fault] * 3
    if fault == "stall":
        monkeypatch.setattr(download, "TIMEOUT", 0.3)
    with pytest.raises(MissingDataError, match=f"{reason}.*Put a.txt in"):
        fetch("toy", one_file(server))
    assert server.requests == requests and not list((tmp_path / "toy/raw").iterdir())


def test_offline_asks_nothing(server, monkeypatch):
    monkeypatch.setenv("GNNLIB_OFFLINE", "1")
    with pytest.raises(MissingDataError, match="GNNLIB_OFFLINE"):
        fetch("toy", one_file(server))
    assert server.requests == 0


def test_two_workers_download_once(server):
    server.faults = ["slow"]
    with ThreadPoolExecutor(2) as pool:
        folders = list(pool.map(fetch, ["toy"] * 2, [one_file(server)] * 2))
    assert (folders[1] / "a.txt").read_bytes() == server.body and server.requests == 1


def test_an_archive_is_checked_and_stays_in_its_folder(server, tmp_path):
    server.body, server.faults = zipped({"TOY/a.txt": "1", "TOY/../b.txt": "2"}), ["truncate silently"]
    fetch("toy", one_file(server, "TOY.zip"))
    assert list(tmp_path.rglob("*.txt")) == [tmp_path / "toy/raw/a.txt"] and server.requests == 2


def test_an_archive_without_the_file_is_reported(server):
    server.body = zipped({"TOY/b.txt": "2"})
    with pytest.raises(MissingDataError, match="archive does not hold"):
        fetch("toy", one_file(server, "TOY.zip"))


def test_a_dataset_is_downloaded_on_first_use_only(server, monkeypatch):
    np.savez(buffer := io.BytesIO(), node_features=np.eye(6), node_labels=[0, 1] * 3, edges=[[0, 1]])
    server.body = buffer.getvalue()
    monkeypatch.setitem(SOURCES["questions"].files, "questions.npz", f"{server.url}/questions.npz")
    assert [load_dataset("questions").num_nodes for _ in range(2)] == [6, 6] and server.requests == 1
