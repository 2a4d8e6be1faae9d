"""The real Hub client against a loopback mock."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
from support.hub import DROP, DROP_AFTER, TOKEN
from support.running import HEAVY, cli, python

import asrport
from asrport.artifacts.manifest import files_in, read_manifest, write_manifest
from asrport.contract.versions import MANIFEST_NAME
from asrport.errors import HubError
from asrport.support.hub import hub_errors

REPO = "me/model"


@pytest.fixture
def push(hub, own_bundle):
    def run(*arguments, repo=REPO, env=None, ok=True):
        environment = hub.environment | (env or {})
        result = cli("push", own_bundle, repo, *arguments, env=environment, without=HEAVY, ok=ok)
        assert TOKEN not in result.stdout + result.stderr
        return result.stdout + result.stderr

    return run


def assert_every_commit_agrees_with_its_manifest(hub):
    for files in hub.repos[REPO].commits.values():
        if MANIFEST_NAME in files:
            listed = json.loads(hub.blob(files[MANIFEST_NAME]).read_bytes())["files"]
            assert {file["path"]: file["sha256"] for file in listed}.items() <= files.items()


def edit(folder, **changes):
    write_manifest(folder, read_manifest(folder).model_copy(update=changes))


def test_a_bundle_goes_up_and_comes_back(hub, push, own_bundle):
    ours = set(files_in(own_bundle))
    (own_bundle / ".env").write_text("stray")
    push()
    assert set(hub.repos[REPO].files) == ours | {".gitattributes"}
    assert (len(hub.repos[REPO].commits), hub.repos[REPO].private) == (2, True)
    options, audio = {"env": hub.environment, "without": HEAVY}, own_bundle / "fixture/audio.flac"
    hub.requests.clear()
    heard = cli("transcribe", REPO, audio, "--variant", "q8", **options).stdout.strip()
    assert heard == asrport.Recognizer(own_bundle).transcribe(audio).text
    assert not [request for request in hub.requests if "fp16" in request]
    assert "intact" in cli("verify", REPO, **options).stdout
    (snapshot,) = hub.folder.glob("home/hub/*/snapshots/*")
    assert (snapshot / "NOTICE").is_symlink()
    asrport.verify_bundle(snapshot)


def test_a_second_push_sends_only_the_difference(hub, push, own_bundle, source, export):
    push()
    assert "up to date" in push()
    repo = hub.repos[REPO]
    repo.commit(repo.files | {"onnx/theirs.onnx": hub.store(b"theirs")})
    export(source("tdt"), own_bundle, variants="fp32", replace=True)
    sent = [line.split()[1] for line in push().splitlines() if line.strip()[0].isdigit()]
    assert MANIFEST_NAME in sent
    assert not [path for path in sent if path.startswith("onnx/")]
    assert set(repo.files) == {*files_in(own_bundle), ".gitattributes", "onnx/theirs.onnx"}
    assert_every_commit_agrees_with_its_manifest(hub)


@pytest.mark.parametrize(
    "fault",
    [
        ["PUT /upload", 503, 2],
        ["PUT /upload", DROP, 2],
        ["/preupload/", 429, 1],
        ["/commit/", 500, 1],
        ["/commit/", DROP, 1],
        ["/commit/", DROP_AFTER, 1],
        ["validate-yaml", DROP, 1],
    ],
    ids=str,
)
def test_passing_faults_are_survived(hub, push, fault):
    hub.faults.append(list(fault))
    push()
    assert (hub.faults[0][2], len(hub.repos[REPO].commits)) == (0, 2)
    assert MANIFEST_NAME in hub.repos[REPO].files
    assert_every_commit_agrees_with_its_manifest(hub)


@pytest.mark.parametrize(
    ("status", "advice"),
    [
        (401, "hf auth login"),
        (403, "denied"),
        (502, "again"),
        (400, "Storage quota"),
        (402, "Storage quota"),
    ],
)
@pytest.mark.slow
def test_a_push_that_is_cut_off_finishes_when_run_again(hub, push, status, advice):
    hub.faults.append(["/commit/", status, 99])
    assert advice in push(ok=False)
    assert list(hub.repos[REPO].files) == [".gitattributes"]
    hub.faults.clear()
    hub.requests.clear()
    push()
    assert not [request for request in hub.requests if request.startswith("PUT")]
    assert MANIFEST_NAME in hub.repos[REPO].files


def test_wrong_hashes_on_the_hub_are_reported(hub, push, monkeypatch):
    store = hub.store
    monkeypatch.setattr(
        hub, "store", lambda data: store(data.replace(b"This bundle is", b"That bundle is"))
    )
    assert "wrong hash for NOTICE" in push(ok=False)


@pytest.mark.parametrize(
    ("status", "cause"),
    [("failed", "failed a gate"), ("unvalidated", "never"), ("inconclusive", "too little")],
)
def test_only_force_publishes_an_unproven_bundle(hub, push, own_bundle, status, cause):
    edit(own_bundle, status=status)
    assert cause in push(ok=False)
    assert cause in push("--dry-run", ok=False)
    assert not hub.requests
    push("--force")
    (own_bundle / "NOTICE").unlink()
    assert "NOTICE: missing" in push("--force", ok=False)


def test_a_push_does_not_replace_another_models_files(hub, push):
    hub.host(REPO, {"config.json": b"{}", "README.md": b"---\nlicense: mit\n---\n"})
    assert "has its own config.json," in push("--public", ok=False)
    assert len(hub.repos[REPO].commits) == 1


def test_a_dry_run_needs_no_login_or_network(hub, push):
    listing = push("--dry-run", env={"HF_TOKEN": ""})
    assert "onnx/encoder_model.onnx_data" in listing
    assert "a private repository" in listing
    assert "a public repository" in push("--dry-run", "--public")
    assert not hub.requests


def test_a_pull_request_leaves_main_alone(hub, push):
    hub.host("other/model", {"README.md": b"theirs"})
    assert "--create-pr" in push(repo="other/model", ok=False)
    assert "/discussions/1" in push("--create-pr", "--public", repo="other/model")
    assert hub.read("other/model", "README.md") == b"theirs"


def test_the_login_is_checked_before_an_export(hub, source, tmp_path):
    def refusal(**env):
        options = {"env": hub.environment | env, "cwd": tmp_path, "without": HEAVY, "ok": False}
        return cli("export", source("tdt"), "--push", REPO, **options).stderr

    assert "not logged in" in refusal(HF_TOKEN="")
    assert "HTTP 401" in refusal(HF_TOKEN="hf_wrong")
    hub.role = "read"
    assert "read-only" in refusal()


def test_a_private_source_stays_private(hub, source, clips, tmp_path):
    hub.host("me/secret", source("tdt"), private=True)
    hub.host("me/open", {})
    options = {"env": hub.environment, "cwd": tmp_path}
    cli("export", "me/secret", "--variants", "fp32", "--clips", clips, "--push", REPO, **options)
    assert hub.repos[REPO].private
    assert b"base_model: me/secret" in hub.read(REPO, "README.md")
    assert not [path for path in hub.repos[REPO].files if TOKEN.encode() in hub.read(REPO, path)]
    assert "is public" in cli("push", "out/secret", "me/open", ok=False, **options).stderr
    assert hub.repos["me/open"].files == {}
    cli("push", "out/secret", "me/open", "--public", **options)


def test_a_failed_xet_transfer_is_a_message_without_its_url():
    with pytest.raises(HubError, match="transfer failed") as raised, hub_errors("push to me/a"):
        raise RuntimeError("Data processing error: https://cas.example/xorb?Signature=secret")
    assert "secret" not in str(raised.value)


def test_a_card_that_the_hub_refuses_stops_the_push_before_any_upload(hub, push):
    hub.faults.append(["/validate-yaml", 400, 1])
    assert "refuses the card" in push(ok=False)
    assert REPO not in hub.repos


@pytest.mark.parametrize(
    ("name", "content"), [("README.md", b"# Mine"), (MANIFEST_NAME, b'{"files": []}')]
)
def test_someones_card_or_manifest_is_not_replaced(hub, push, name, content):
    hub.host(REPO, {name: content}, private=True)
    assert f"has its own {name}" in push(ok=False)
    assert hub.read(REPO, name) == content


def test_a_card_that_was_edited_on_the_hub_is_not_replaced(hub, push):
    push()
    hub.repos[REPO].commit(hub.repos[REPO].files | {"README.md": hub.store(b"Edited")})
    assert "has its own README.md" in push(ok=False)


def test_xet_and_sha256_git_hashes_are_compared(hub, push):
    hub.is_version_2 = True
    assert "hashes checked" in push()
    assert "up to date" in push()
    repo, path = hub.repos[REPO], "onnx/encoder_model.onnx_data"
    repo.commit(repo.files | {path: hub.store(bytes(len(hub.read(REPO, path))))})
    assert path in push()


def test_a_lost_reply_opens_one_pull_request(hub, push):
    hub.host(REPO, {}, private=True)
    hub.faults.append(["/commit/", DROP_AFTER, 1])
    assert "/discussions/1" in push("--create-pr")
    assert (hub.faults[0][2], len(hub.repos[REPO].pull_titles)) == (0, 1)


@pytest.mark.slow
def test_only_a_public_source_is_pushed_in_public_and_works_offline(hub, source, clips, tmp_path):
    hub.host("some/open", source("tdt"))
    hub.host("datasets/some/clips", clips)
    exporting = ("export", "some/open", "--variants", "fp32", "--clips", "hf://datasets/some/clips")
    hearing = ("transcribe", REPO, "out/open/fixture/audio.flac")
    online = {"env": hub.environment, "cwd": tmp_path}
    cli(*exporting, "--push", REPO, **online)
    assert not hub.repos[REPO].private
    heard = cli(*hearing, **online).stdout
    hub.requests.clear()
    offline = online | {"env": hub.environment | {"HF_HUB_OFFLINE": "1"}}
    assert "passed" in cli(*exporting, **offline).stdout
    assert (cli(*hearing, **offline).stdout, hub.requests) == (heard, [])


def published_with(hub, words):
    return [
        path
        for path in hub.repos[REPO].files
        if any(w.encode() in hub.read(REPO, path) for w in words)
    ]


def test_the_clips_text_stays_behind_unless_asked_for(hub, source, export, clips, tmp_path):
    own = shutil.copytree(clips, tmp_path / "clips")
    for number, path in enumerate(own.glob("*.opus")):
        path.rename(own / f"patient{number}.opus")
        (own / f"patient{number}.txt").write_text("diagnosis")
    (own / "manifest.jsonl").unlink()
    (tmp_path / "r.toml").write_text("[source]\nlocation = 'a/b'\n[gates]\nmax_feature_error = 0")
    with pytest.raises(asrport.errors.GateError, match="on patient") as failure:
        export(
            tmp_path / "r.toml", tmp_path / "out", source=source("ctc"), clips=own, fixed_frames=400
        )
    pushing = ("push", failure.value.folder, REPO, "--force")
    cli(*pushing, env=hub.environment)
    assert published_with(hub, ["patient", "diagnosis"]) == []
    assert_every_commit_agrees_with_its_manifest(hub)
    assert "is intact" in cli("verify", REPO, env=hub.environment, ok=False).stderr
    cli(*pushing, "--with-clip-text", env=hub.environment)
    assert {"README.md", "fixture/expected.json", MANIFEST_NAME} < set(
        published_with(hub, ["patient"])
    )


def test_a_version_1_bundle_is_published_without_its_clips_text(hub, tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "bundles/version-1.tar.xz") as archive:
        archive.extractall(old := tmp_path / "old", filter="data")
    names = set(json.loads((old / "fixture/expected.json").read_bytes())["clips"]) - {"fixture"}
    assert names and not read_manifest(old).validation.synthetic
    cli("push", old, REPO, env=hub.environment)
    assert published_with(hub, names) == []
    cli("verify", REPO, env=hub.environment)
    (copy,) = hub.folder.glob("home/hub/*/snapshots/*")
    assert python(*copy.glob("export/*.py"), copy, copy / "fixture/audio.flac").stdout.strip()
