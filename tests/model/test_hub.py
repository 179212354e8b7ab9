"""Downloads, from a small local server that answers as Hugging Face does."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
from huggingface_hub import constants

import interp
from interp.errors import InputError
from interp.model.loading.source import Source

HELD, NEWER = "a" * 40, "b" * 40


class Hub(BaseHTTPRequestHandler):
    """Holds one file of any model, and goes wrong in the way that the model's name says."""

    def do_GET(self):
        file = "adapter_config.json" if "adapter/" in self.path else "config.json"
        size = 99 if "cut" in self.path else 2
        if NEWER in self.path:
            self.send(404, {})
        elif "/tree/" in self.path:
            self.send(200, [{"type": "file", "path": file, "size": size, "oid": HELD}])
        elif self.path.startswith("/api/"):
            commit = NEWER if "lagging" in self.path else HELD
            self.send(200, {"id": "a/b", "sha": commit, "siblings": [{"rfilename": file}]})
        elif "gated" in self.path:
            self.send(403, {}, **{"X-Error-Code": "GatedRepo"})
        elif self.path.endswith(f"/{file}"):
            self.send(200, {}, length=size, ETag=HELD, **{"X-Repo-Commit": HELD})
        else:
            self.send(404, {}, **{"X-Error-Code": "EntryNotFound"})

    do_HEAD = do_GET

    def send(self, status, content, length=None, **headers):
        body = json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": length or len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", address)
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "message"),
    [("a/gated", "Request access at https://huggingface.co/a/gated"), ("a/cut", "Cannot get")],
)
def test_a_failed_download_gives_a_message(hub, monkeypatch, name, message):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    with pytest.raises(InputError, match=message):
        interp.load(name)


@pytest.mark.parametrize("name", ["a/model", "a/lagging-model", "a/lagging-adapter"])
def test_the_commit_is_the_one_whose_files_are_served_and_stays_so_offline(hub, monkeypatch, name):
    source = Source.find(name)
    assert source.revision == HELD and source.has(["*config.json"])

    hub.shutdown()
    hub.server_close()
    waits = []
    monkeypatch.setattr("time.sleep", waits.append)
    assert Source.find(name) == source
    with pytest.raises(InputError, match="Cannot get"):
        Source.find("a/never-downloaded")
    assert not waits
