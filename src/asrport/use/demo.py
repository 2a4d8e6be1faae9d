"""Serves a bundle and the demo page to this machine's own browser."""

import mimetypes
import shutil
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

from asrport.artifacts.manifest import read_manifest
from asrport.artifacts.pages import DEMO, demo_files
from asrport.client.manifest import warn_if_failed
from asrport.contract.versions import MANIFEST_NAME
from asrport.errors import OptionError
from asrport.heads.catalog import head_for
from asrport.layouts.catalog import LAYOUTS
from asrport.use.download import find_bundle

# A browser's cache belongs to a port, so the default stays the same from run to run.
DEFAULT_PORT = 8642
_LOOPBACK = "127.0.0.1"
_HEADERS = {
    # These two isolate the page, without which a browser gives wasm no threads.
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Embedder-Policy": "require-corp",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class _Handler(BaseHTTPRequestHandler):
    server: DemoServer

    def do_GET(self) -> None:
        name = unquote(urlsplit(self.path).path).removeprefix("/") or DEMO
        # Another site can point its own name at this address, and would then read the model.
        if self.headers.get("Host", "").partition(":")[0] not in (_LOOPBACK, "localhost"):
            self.send_error(HTTPStatus.FORBIDDEN)
        elif (path := self.server.files.get(name)) is None or not path.is_file():
            self.send_error(HTTPStatus.NOT_FOUND)
        else:
            kind = mimetypes.guess_file_type(name)[0] or "application/octet-stream"
            own = {"Content-Type": kind, "Content-Length": str(path.stat().st_size)}
            self.send_response(HTTPStatus.OK)
            for header in (_HEADERS | own).items():
                self.send_header(*header)
            self.end_headers()
            with path.open("rb") as file, suppress(ConnectionError):  # a cancelled download
                shutil.copyfileobj(file, self.wfile)

    def log_message(self, format: str, *arguments: object) -> None:
        """Keeps the terminal quiet."""


class DemoServer(ThreadingHTTPServer):
    """Serves `files`, by their names, and nothing else. Call `serve_forever`, and open `url`."""

    def __init__(self, files: dict[str, Path], port: int) -> None:
        super().__init__((_LOOPBACK, port), _Handler)
        self.files, self.url = files, f"http://{_LOOPBACK}:{self.server_port}/"


def demo_server(bundle: str | Path, *, port: int | None = None) -> DemoServer:
    """A server for any bundle that a browser can run. It takes a free port if the usual is busy."""
    folder = find_bundle(bundle, whole=True).resolve()
    manifest = read_manifest(folder)
    interface, layout = manifest.interface, LAYOUTS.get(manifest.settings.layout)
    ports = next(iter(interface.graphs.values()))[0].inputs
    is_fixed = any(isinstance(size, int) for size in ports[0].shape[:2])
    if not (layout and layout.is_native and interface.preprocessor) or is_fixed:
        raise OptionError(
            "The demo needs a bundle in the native layout, made without --streaming, "
            "--fixed-frames or --batch-size."
        )
    if not head_for(interface.model.head).has_times:
        raise OptionError("The demo page cannot run a model with an attention decoder.")
    warn_if_failed(folder)
    # In the Hub's cache, a snapshot's files are links into the repository's own folder.
    home = folder.parents[1] if folder.parent.name == "snapshots" else folder
    names = [MANIFEST_NAME, *(file.path for file in manifest.files)]
    paths = {name: (folder / name).resolve() for name in names}
    files = {name: path for name, path in paths.items() if path.is_relative_to(home)}
    try:
        return DemoServer(files | demo_files(), DEFAULT_PORT if port is None else port)
    except OSError as error:
        if port is not None:
            raise OptionError(f"Cannot listen on port {port}: {error.strerror}.") from None
        return DemoServer(files | demo_files(), 0)
