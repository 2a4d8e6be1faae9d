"""Reads the part of a manifest that running a bundle needs, with the standard library alone."""

import json
import warnings
from pathlib import Path, PurePosixPath
from typing import Any

from asrport.contract.graph import Interface
from asrport.contract.versions import MANIFEST_NAME, MANIFEST_VERSION, migrate
from asrport.errors import AsrportWarning, BundleError, OptionError

MAX_MANIFEST_BYTES = 16 * 10**6


def read_manifest_json(folder: Path) -> dict[str, Any]:
    """A bundle's manifest, migrated to the present keys."""
    path = folder / MANIFEST_NAME
    if not folder.exists():
        raise BundleError(f"There is no folder {folder}.")
    if not path.is_file():
        raise BundleError(f"{folder} is not a bundle: it has no {MANIFEST_NAME}.")
    if path.stat().st_size > MAX_MANIFEST_BYTES:
        raise BundleError(f"{path} is over the limit of {MAX_MANIFEST_BYTES // 10**6} MB.")
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes())
        if int(manifest["manifest_version"]) > MANIFEST_VERSION:
            raise BundleError(
                f"{path} has version {manifest['manifest_version']}, and this asrport reads up to "
                f"{MANIFEST_VERSION}. Upgrade asrport."
            )
        migrate(manifest)
    except ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError:
        raise BundleError(f"{path} is damaged, or was not written by asrport.") from None
    return manifest


def is_inside_bundle(path: str) -> bool:
    """Whether a manifest's path is a plain relative one, on every operating system."""
    parts = PurePosixPath(path).parts
    plain = bool(parts) and "/".join(parts) == path and parts[0] != "/" and ".." not in parts
    return plain and not set(path) & set("\\:\0")


def read_interface(folder: Path) -> Interface:
    """All that a client needs to know of a bundle."""
    try:
        interface = Interface.from_json(read_manifest_json(folder)["interface"])
        graphs = [graph.path for graphs in interface.graphs.values() for graph in graphs]
        inside = all(map(is_inside_bundle, [interface.vocabulary_path, *graphs]))
    except KeyError, TypeError, AttributeError:
        raise BundleError(f"{folder / MANIFEST_NAME} is damaged.") from None
    if not inside:
        raise BundleError(f"{folder / MANIFEST_NAME} names a file outside the bundle.")
    return interface


def warn_if_failed(folder: Path) -> None:
    """Warns whoever is about to use a bundle that failed validation."""
    if read_manifest_json(folder).get("status") == "failed":
        message = f"{folder} failed validation, so its text may be wrong. Its README.md says why."
        warnings.warn(message, AsrportWarning, stacklevel=1)


def choose_variant(interface: Interface, variant: str | None, provider: str = "cpu") -> str:
    """The variant that was asked for, or else the one that suits the provider."""
    device = "cpu" if provider.lower().startswith("cpu") else "gpu"
    variant = variant or next(iter(interface.preference.get(device, ())), "")
    if variant not in interface.graphs:
        raise OptionError(
            f"The bundle has no variant {variant}. It has: {', '.join(interface.graphs)}."
        )
    return variant
