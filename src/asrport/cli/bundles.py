"""Commands on a finished bundle. None of them needs torch."""

from typing import TYPE_CHECKING, Any

import click

import asrport
from asrport.cli import options
from asrport.cli.terminal import echo

if TYPE_CHECKING:
    from asrport.artifacts.publish import Push


def print_push(result: Push, create_pr: bool) -> None:
    for path, size in result.uploaded.items():
        echo(f"{size:>14,}  {path}")
    for path in result.removed:
        echo(f"{'removed':>14}  {path}")
    access = "private" if result.private else "public"
    if result.url is None:
        echo(f"Dry run: these {len(result.uploaded)} files would go to a {access} repository.")
    else:
        state = "Opened a pull request" if create_pr else "Pushed"
        state = state if result.uploaded or result.removed else "Already up to date"
        echo(f"{state} ({access}), hashes checked: {result.url}")


@click.command()
@click.argument("bundle")
@click.argument("repo", metavar="OWNER/NAME")
@options.visibility
@click.option("--dry-run", is_flag=True, help="Check and list the files, with no login or network.")
@click.option(
    "--force", is_flag=True, help="Push a failed or unvalidated bundle; its card says so."
)
def push(bundle: str, repo: str, **settings: Any) -> None:
    """Publish a bundle on the Hugging Face Hub."""
    from asrport.cli.display import screen_progress

    result = asrport.push_bundle(bundle, repo, progress=screen_progress(), **settings)
    print_push(result, settings["create_pr"])


@click.command()
@click.argument("bundle", metavar="BUNDLE|OWNER/NAME")
@click.option("--quick", is_flag=True, help="Check sizes and hashes only.")
def verify(bundle: str, quick: bool) -> None:
    """Check a bundle's files, and replay its fixture."""
    from asrport.cli.display import screen_progress

    manifest = asrport.verify_bundle(bundle, quick=quick, progress=screen_progress()).manifest
    echo(f"{bundle}: all {len(manifest.files)} files are intact. Status: {manifest.status}.")


@click.command()
@click.argument("bundle", metavar="BUNDLE|OWNER/NAME")
@click.option("--variant", help="Default: all that it has.")
@click.option("--clips", metavar="PATH", help="Default: a minute of built-in speech.")
@options.runtime
def bench(bundle: str, **settings: Any) -> None:
    """Measure speed, load time and memory on this machine."""
    from asrport.cli.display import print_table, screen_progress

    rows = [
        (
            timing.variant,
            f"{timing.real_time_factor:.4f}",
            f"{1 / timing.real_time_factor:.1f}x",
            f"{timing.load_seconds:.2f} s",
            f"{timing.peak_bytes / 1e6:,.0f} MB",
        )
        for timing in asrport.bench_bundle(bundle, progress=screen_progress(), **settings)
    ]
    print_table(["Variant", "Real-time factor", "Speed", "Load time", "Peak memory"], rows)


COMMANDS = (push, verify, bench)
