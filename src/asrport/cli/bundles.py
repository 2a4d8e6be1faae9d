"""Commands on a finished bundle. None of them needs torch."""

import textwrap
from contextlib import suppress
from itertools import groupby
from typing import TYPE_CHECKING, Any

import click

import asrport
from asrport.cli import options
from asrport.cli.terminal import as_json, echo

if TYPE_CHECKING:
    from asrport.artifacts.publish import Push
    from asrport.use.evaluate import Evaluation


def print_push(result: Push, create_pr: bool, to_error: bool = False) -> None:
    lines = [f"{size:>14,}  {path}" for path, size in result.uploaded.items()]
    lines += [f"{'removed':>14}  {path}" for path in result.removed]
    access = "private" if result.private else "public"
    if result.url is None:
        lines.append(
            f"Dry run: these {len(result.uploaded)} files would go to a {access} repository."
        )
    else:
        state = "Opened a pull request" if create_pr else "Pushed"
        state = state if result.uploaded or result.removed else "Already up to date"
        lines.append(f"{state} ({access}), hashes checked: {result.url}")
    echo("\n".join(lines), err=to_error)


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
@options.as_json
def verify(bundle: str, quick: bool, wants_json: bool) -> None:
    """Check a bundle's files, and replay its fixture."""
    from asrport.cli.display import screen_progress

    manifest = asrport.verify_bundle(bundle, quick=quick, progress=screen_progress()).manifest
    if wants_json:
        echo(as_json({"bundle": bundle, "files": len(manifest.files), "status": manifest.status}))
    else:
        echo(f"{bundle}: all {len(manifest.files)} files are intact. Status: {manifest.status}.")


@click.command()
@click.argument("bundle", metavar="BUNDLE|OWNER/NAME")
@click.option("--variant", help="Default: all that it has.")
@click.option("--clips", metavar="PATH", help="Default: a minute of built-in speech.")
@options.runtime
@options.as_json
def bench(bundle: str, wants_json: bool, **settings: Any) -> None:
    """Measure speed, load time and memory on this machine."""
    from asrport.cli.display import print_table, screen_progress

    timings = asrport.bench_bundle(bundle, progress=screen_progress(), **settings)
    if wants_json:
        echo(as_json(timings))
        return
    rows = [
        (
            timing.variant,
            f"{timing.real_time_factor:.4f}",
            f"{1 / timing.real_time_factor:.1f}x",
            f"{timing.load_seconds:.2f} s",
            f"{timing.peak_bytes / 1e6:,.0f} MB",
        )
        for timing in timings
    ]
    print_table(["Variant", "Real-time factor", "Speed", "Load time", "Peak memory"], rows)


def _print_evaluations(evaluations: list[Evaluation]) -> None:
    from asrport.artifacts.pages import megabytes
    from asrport.cli.display import print_table

    def shown(words: str) -> str:
        return textwrap.shorten(words, 36, placeholder=" …") or "(nothing)"

    def rate(value: float, interval: tuple[float, float]) -> str:
        return f"{100 * value:.1f} ({100 * interval[0]:.1f} to {100 * interval[1]:.1f})"

    for bundle, own in groupby(evaluations, key=lambda found: found.bundle):
        echo(bundle)
        rows = (
            (
                found.variant,
                rate(found.wer, found.wer_interval),
                rate(found.cer, found.cer_interval),
                f"{found.times_real_time:.0f}x",
                megabytes(found.bytes),
            )
            for found in own
        )
        print_table(["Variant", "Word errors, %", "Character errors, %", "Speed", "Size"], rows)
    best = min(evaluations, key=lambda found: (found.wer, found.bytes))
    echo(f"On {best.words:,} words in {best.clips:,} clips, with 95 % intervals in brackets.")
    if best.worst:
        echo(f"\nThe worst clips of {best.bundle}, {best.variant}, as script → heard:")
    for clip in best.worst:
        echo(f"  {clip.name}: {clip.errors} wrong of {clip.words} words")
        for expected, heard in clip.differences:
            echo(f"    {shown(expected)} → {shown(heard)}")


@click.command()
@click.argument("bundles", metavar="BUNDLE...", nargs=-1, required=True)
@click.option("--clips", metavar="PATH", required=True, help="Recordings with their scripts.")
@click.option("--variant", help="Default: all that each has.")
@options.hints
@options.runtime
@options.as_json
def evaluate(bundles: tuple[str, ...], clips: str, wants_json: bool, **settings: Any) -> None:
    """Compare bundles and variants on your own audio."""
    from asrport.cli.display import screen_progress

    evaluations = asrport.evaluate_bundles(bundles, clips, progress=screen_progress(), **settings)
    if wants_json:
        echo(as_json(evaluations))
    else:
        _print_evaluations(evaluations)


@click.command()
@click.argument("bundle", metavar="BUNDLE|OWNER/NAME")
@click.option("--port", type=click.IntRange(0, 65535), help="Default: 8642, or else a free one.")
def demo(bundle: str, port: int | None) -> None:
    """Try a bundle in your browser."""
    with asrport.demo_server(bundle, port=port) as server, suppress(KeyboardInterrupt):
        echo(f"Open {server.url} in your browser. Ctrl+C stops the server.")
        server.serve_forever()


COMMANDS = (push, verify, bench, evaluate, demo)
