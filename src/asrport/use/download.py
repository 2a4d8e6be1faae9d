"""Finds a bundle on disk, or fetches the part of one that is needed from the Hub."""

import glob
from pathlib import Path

from asrport.client.manifest import (
    choose_variant,
    is_inside_bundle,
    read_interface,
    read_manifest_json,
)
from asrport.contract.graph import MEL_FILTERS_PATH, WINDOW_PATH
from asrport.contract.versions import MANIFEST_NAME
from asrport.errors import BundleError


def find_bundle(
    location: str | Path, variant: str | None = None, whole: bool = False, provider: str = "cpu"
) -> Path:
    """A bundle's folder. From the Hub comes every file if `whole`, else what one variant needs."""
    if (path := Path(location).expanduser()).exists():
        return path.parent if path.name == MANIFEST_NAME else path
    # Imported late, so that a bundle on disk starts at once.
    import huggingface_hub

    from asrport.support.hub import hub_errors, is_repo_id, with_retries

    repo = str(location)
    # out/typo has the form of a Hub id, but where out/ holds a bundle, a path was meant.
    if (
        not is_repo_id(repo)
        or (path.parent / MANIFEST_NAME).exists()
        or any(path.parent.glob(f"*/{MANIFEST_NAME}"))
    ):
        raise BundleError(f"There is no bundle at {location}.")
    with hub_errors(f"find {repo} on disk, or download it from the Hub"):
        folder = Path(
            with_retries(lambda: huggingface_hub.hf_hub_download(repo, MANIFEST_NAME))
        ).parent
        interface, manifest = read_interface(folder), read_manifest_json(folder)
        try:
            needed = [record["path"] for record in manifest["files"]]
            if not whole:
                needed = [interface.vocabulary_path, MEL_FILTERS_PATH, WINDOW_PATH]
                needed += manifest["variants"][choose_variant(interface, variant, provider)][
                    "files"
                ]
            patterns = [glob.escape(name) for name in needed if is_inside_bundle(name)]
        except KeyError, TypeError:
            raise BundleError(f"The manifest of {repo} is damaged.") from None
        with_retries(
            lambda: huggingface_hub.snapshot_download(
                repo, revision=folder.name, allow_patterns=patterns
            )
        )
    return folder
