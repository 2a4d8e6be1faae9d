"""The part of the Hub's HTTP API that huggingface_hub uses here, on loopback, with faults."""

import base64
import hashlib
import json
import re
import shutil
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import hf_xet

TOKEN = "hf_secretsecretsecret"
LFS_BYTES = 20_000
REPO = r"(?P<repo>[^/]+/[^/]+)"
DROP, DROP_AFTER = "drop", "drop after"


@dataclass
class Repo:
    """A commit maps paths to the SHA256 of their content."""

    private: bool = False
    commits: dict = field(default_factory=dict)
    refs: dict = field(default_factory=dict)
    pull_titles: list = field(default_factory=list)

    def commit(self, files, ref="main", sha=None):
        sha = sha or hashlib.sha1(f"{len(self.commits)}{files}".encode()).hexdigest()
        self.commits[sha], self.refs[ref] = files, sha
        return sha

    @property
    def files(self):
        return self.commits[self.refs["main"]]


class Hub(ThreadingHTTPServer):
    """`faults` holds [pattern of "METHOD path", status or DROP, times] entries."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.url = folder, f"http://127.0.0.1:{self.server_port}"
        self.repos, self.faults, self.requests, self.role = {}, [], [], "write"
        self.is_version_2 = False
        (folder / "blobs").mkdir(parents=True)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    @property
    def environment(self):
        return {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(self.folder / "home"),
            "HF_HUB_CACHE": str(self.folder / "home/hub"),
            "HF_TOKEN": TOKEN,
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
        }

    def blob(self, oid):
        return self.folder / "blobs" / oid

    def store(self, data):
        oid = hashlib.sha256(data).hexdigest()
        self.blob(oid).write_bytes(data)
        return oid

    def read(self, repo, path):
        return self.blob(self.repos[repo].files[path]).read_bytes()

    def host(self, name, files, sha=None, private=False, ref="main"):
        """`files` is a folder, or a mapping of paths to bytes."""
        if isinstance(files, Path):
            paths = (path for path in files.rglob("*") if path.is_file())
            files = {path.relative_to(files).as_posix(): path.read_bytes() for path in paths}
        repo = self.repos.setdefault(name, Repo(private))
        return repo.commit({path: self.store(data) for path, data in files.items()}, ref, sha)

    def entry(self, path, oid):
        size = self.blob(oid).stat().st_size
        entry = {"type": "file", "path": path, "size": size, "oid": oid[:40]}
        if self.is_version_2:  # Xet hashes alone, and git objects named by SHA-256
            if size > LFS_BYTES:
                return entry | {"xetHash": hf_xet.hash_files([str(self.blob(oid))])[0].hash}
            blob = b"blob %d\0" % size + self.blob(oid).read_bytes()
            return entry | {"oid": hashlib.sha256(blob).hexdigest()}
        if size > LFS_BYTES:
            return entry | {"lfs": {"oid": oid, "size": size, "pointerSize": 130}}
        return entry | {
            "oid": hashlib.sha1(b"blob %d\0" % size + self.blob(oid).read_bytes()).hexdigest()
        }


class Handler(BaseHTTPRequestHandler):
    ROUTES = (
        ("whoami", "GET /api/whoami-v2"),
        ("create", "POST /api/repos/create"),
        ("nothing", "POST /api/validate-yaml"),
        ("info", rf"GET /api/(?P<kind>models|datasets)/{REPO}(/revision/(?P<revision>.+))?"),
        ("tree", rf"GET /api/(?P<kind>models|datasets)/{REPO}/tree/(?P<revision>.+)"),
        ("discussions", rf"GET /api/models/{REPO}/discussions"),
        ("preupload", rf"POST /api/models/{REPO}/preupload/.+"),
        ("commit", rf"POST /api/models/{REPO}/commit/.+"),
        ("batch", rf"POST /{REPO}\.git/info/lfs/objects/batch"),
        ("upload", r"PUT /upload/(?P<oid>\w+)"),
        (
            "resolve",
            rf"(GET|HEAD) /((?P<kind>datasets)/)?{REPO}/resolve/(?P<revision>[^/]+)/(?P<path>.+)",
        ),
    )

    def log_message(self, *arguments):
        pass

    def reply(self, value, status=200, code=None):
        if self.muted:
            return
        data = json.dumps(value).encode()
        self.send_response(status)
        if code:
            self.send_header("X-Error-Code", code)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def route(self):
        hub, self.muted = self.server, False
        request = f"{self.command} {unquote(urlsplit(self.path).path)}"
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.signed_in = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        hub.requests.append(request)
        for fault in hub.faults:
            if fault[2] > 0 and re.search(fault[0], request):
                fault[2] -= 1
                if fault[1] != DROP_AFTER:
                    return (
                        None
                        if fault[1] == DROP
                        else self.reply({"error": "Storage quota exceeded"}, fault[1])
                    )
                self.muted = True
        if self.command == "POST" and not self.signed_in and "validate-yaml" not in request:
            return self.reply({"error": "Invalid credentials"}, 401)
        for name, pattern in self.ROUTES:
            if match := re.fullmatch(pattern, request):
                return self.dispatch(name, match.groupdict())
        return self.reply({"error": "no such route"}, 404)

    do_GET = do_HEAD = do_POST = do_PUT = route

    def dispatch(self, name, parts):
        if "repo" in parts:
            self.name = "datasets/" * (parts.pop("kind", None) == "datasets") + parts.pop("repo")
            self.repo = self.server.repos.get(self.name)
            if self.repo is None or (self.repo.private and not self.signed_in):
                return self.reply(
                    {"error": "not found"}, 404 if self.signed_in else 401, "RepoNotFound"
                )
            revision = parts.pop("revision", None) or "main"
            self.sha = self.repo.refs.get(revision, revision)
            if self.sha not in self.repo.commits:
                return self.reply({"error": "no such revision"}, 404, "RevisionNotFound")
            self.files = self.repo.commits[self.sha]
        return getattr(self, name if name != "commit" else "make_commit")(**parts)

    def nothing(self):
        self.reply({})

    def whoami(self):
        if not self.signed_in:
            return self.reply({"error": "Invalid credentials"}, 401)
        auth = {"type": "access_token", "accessToken": {"role": self.server.role}}
        return self.reply({"type": "user", "name": "me", "orgs": [{"name": "team"}], "auth": auth})

    def create(self):
        request = json.loads(self.body)
        name = f"{request['organization']}/{request['name']}"
        exists = name in self.server.repos
        if not exists:
            private = request.get("visibility") == "private"
            self.server.host(name, {".gitattributes": b"*.onnx filter=lfs\n"}, private=private)
        self.reply({"url": f"{self.server.url}/{name}"}, 409 if exists else 200)

    def info(self):
        siblings = [
            {"rfilename": path, "size": self.server.blob(oid).stat().st_size}
            for path, oid in self.files.items()
        ]
        self.reply(
            {"id": self.name, "sha": self.sha, "private": self.repo.private, "siblings": siblings}
        )

    def tree(self):
        self.reply([self.server.entry(path, oid) for path, oid in self.files.items()])

    def discussions(self):
        common = {"status": "open", "isPullRequest": True, "createdAt": "2026-01-01T00:00:00.000Z"}
        common["repo"] = {"name": self.name, "type": "model"}
        found = [common | {"title": t, "num": n} for n, t in enumerate(self.repo.pull_titles, 1)]
        self.reply({"discussions": found, "count": len(found), "start": 0})

    def preupload(self):
        files = [
            {"path": file["path"], "shouldIgnore": False}
            | {"uploadMode": "lfs" if file["size"] > LFS_BYTES else "regular"}
            for file in json.loads(self.body)["files"]
        ]
        self.reply({"files": files})

    def batch(self):
        objects = json.loads(self.body)["objects"]
        for item in objects:
            if not self.server.blob(item["oid"]).exists():
                item["actions"] = {"upload": {"href": f"{self.server.url}/upload/{item['oid']}"}}
        self.reply({"transfer": "basic", "objects": objects})

    def upload(self, oid):
        self.reply({}, 200 if self.server.store(self.body) == oid else 400)

    def make_commit(self):
        files = dict(self.files)
        for line in map(json.loads, self.body.splitlines()):
            key, value = line["key"], line["value"]
            if key == "header" and value.get("parentCommit", self.sha) != self.sha:
                return self.reply({"error": "the branch moved"}, 412)
            if key == "file":
                files[value["path"]] = self.server.store(base64.b64decode(value["content"]))
            elif key == "lfsFile":
                if not self.server.blob(value["oid"]).exists():
                    return self.reply({"error": "not uploaded"}, 422)
                files[value["path"]] = value["oid"]
            elif key == "deletedFile":
                del files[value["path"]]
        is_pull = "create_pr=1" in self.path
        if is_pull:
            self.repo.pull_titles.append(json.loads(self.body.splitlines()[0])["value"]["summary"])
        number = len(self.repo.pull_titles)
        sha = self.repo.commit(files, f"refs/pr/{number}" if is_pull else "main")
        base = f"{self.server.url}/{self.name}"
        pull = f"{base}/discussions/{number}" if is_pull else None
        return self.reply(
            {"commitUrl": f"{base}/commit/{sha}", "commitOid": sha, "pullRequestUrl": pull}
        )

    def resolve(self, path):
        if path not in self.files:
            return self.reply({"error": "no such file"}, 404, "EntryNotFound")
        entry = self.server.entry(path, self.files[path])
        self.send_response(200)
        self.send_header("X-Repo-Commit", self.sha)
        self.send_header("ETag", f'"{entry.get("lfs", entry)["oid"]}"')
        self.send_header("Content-Length", str(entry["size"]))
        self.end_headers()
        if self.command == "GET":
            with self.server.blob(self.files[path]).open("rb") as file:
                shutil.copyfileobj(file, self.wfile)
        return None
