"""The demo's server."""

import http.client
import re
import subprocess
import sys

import pytest

import asrport
from asrport.errors import OptionError


def test_it_serves_the_bundle_on_loopback_and_nothing_else(own_bundle):
    for folder in (own_bundle, own_bundle.parent):
        (folder / "secret").write_text("private")
    (own_bundle / "NOTICE").unlink()
    (own_bundle / "NOTICE").symlink_to(own_bundle.parent / "secret")
    command = [sys.executable, "-m", "asrport", "demo", own_bundle, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        address = re.search(r"http://(127\.0\.0\.1:\d+)/", server.stdout.readline())[1]

        def get(path, **headers):
            connection = http.client.HTTPConnection(address)
            connection.request("GET", path, headers=headers)
            return connection.getresponse()

        try:
            assert get("/").headers["Cross-Origin-Embedder-Policy"] == "require-corp"
            assert get("/tokens.json").read() == (own_bundle / "tokens.json").read_bytes()
            for path in ("/secret", "/../secret", "/%2e%2e/secret", "/NOTICE", "/onnx/"):
                assert get(path).status == 404
            assert get("/tokens.json", Host="other.example").status == 403
        finally:
            server.terminate()
    assert server.returncode == 0


def test_a_bundle_that_the_page_cannot_run_is_refused(bundle):
    with pytest.raises(OptionError, match="native layout"):
        asrport.demo_server(bundle("tdt", "onnx-asr"))
