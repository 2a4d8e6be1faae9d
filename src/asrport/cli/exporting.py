"""Commands that read a source."""

import shlex
import textwrap
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

import asrport
from asrport.cli import options
from asrport.cli.bundles import print_push
from asrport.cli.terminal import as_json, echo
from asrport.errors import GateError
from asrport.support.extras import require_extra
from asrport.variants.catalog import VARIANTS


def _print_variants(folder: Path, location: str | None) -> None:
    from asrport.artifacts.manifest import read_manifest
    from asrport.artifacts.pages import megabytes, percent
    from asrport.cli.display import print_table

    manifest = read_manifest(folder)
    report, rows = manifest.validation, []
    for name, variant in manifest.variants.items():
        row = [name, megabytes(variant.bytes)]
        if report:
            found = report.variants[name]
            row += [f"{found.exact}/{report.clips}", f"{found.same_tokens}/{report.clips}"]
            row += ["-" if rate is None else percent(rate) for rate in (found.drift, found.wer)]
            row += [f"{found.snr_db:.0f} dB"]
            row += [
                f"{found.times_real_time:.0f}x",
                "FAILED" if found.failures else "unsure" if report.shortfalls else "passed",
            ]
        rows.append(row)
    header = ["Variant", "Size", "Exact", "Tokens", "Drift", "WER", "SNR", "Speed", "Gates"]
    print_table(header[: len(rows[0])], rows)
    if report and report.source_wer is None:
        cause = (
            "the clips have no scripts"
            if report.judged_clips
            else f"the source mostly guesses at the {report.clip_set}, so only numeric gates apply"
        )
        source = (
            ""
            if manifest.source.repo
            else f" --source {shlex.quote(location or manifest.source.name)}"
        )
        echo(
            f"Accuracy was not measured: {cause}. With clips and scripts that suit the model, "
            f"run `asrport validate {shlex.quote(str(folder))} --clips CLIPS{source}`."
        )
    elif report:
        echo(f"The source's own WER is {percent(report.source_wer)}, on {report.clip_set}.")
    if report and not report.all_failures:
        for shortfall in report.shortfalls:
            echo(f"Too little evidence: {shortfall}.")
    status: str = manifest.status if report else "not validated"
    if report and status == "passed" and not report.judged_clips:
        status += " the numeric gates; no words were compared"
    echo(f"{folder}: {status}")


def _print_json(folder: Path) -> None:
    from asrport.artifacts.manifest import read_manifest

    parts = read_manifest(folder).model_dump(
        mode="json", include={"status", "variants", "validation"}
    )
    echo(as_json({"folder": str(folder), **parts}))


def _reported(run: Callable[[], Any], wants_json: bool, location: str | None) -> Path:
    """Runs an export or a validation, and prints its result, even if that is a failure.

    `location` is the source as the user gave it.
    """
    show = _print_json if wants_json else partial(_print_variants, location=location)
    try:
        folder: Path = run().folder
    except GateError as failure:
        show(failure.folder)
        raise
    show(folder)
    return folder


@click.command()
@click.argument("model", metavar="SOURCE")
@click.option("--out", metavar="FOLDER", help="Default: out/<name>.")
@click.option(
    "--variants",
    metavar="LIST",
    help=f"Of {','.join(VARIANTS)}, or all. Default: fp32,q8.",
)
@click.option("--decoder", type=click.Choice(["fp32", "q8"]), help="In the quantized variants.")
@click.option("--bits", type=float, help="For a weight of compact: 2.7 to 8. Default: 4.34.")
@click.option("--layout", metavar="NAME", help="The runtime to write for. `inspect` lists them.")
@options.checkpoint
@click.option("--fixed-frames", type=int, metavar="N", help="Fix the number of feature frames.")
@click.option("--batch-size", type=int, metavar="N", help="Fix the batch size.")
@click.option(
    "--skip-padding/--no-skip-padding", default=None, help="Compute only the valid frames."
)
@click.option("--streaming/--no-streaming", default=None, help="Export a chunk graph with caches.")
@click.option(
    "--max-shard-size",
    "max_shard_bytes",
    type=options.byte_size,
    metavar="SIZE",
    help="Default: 2GB.",
)
@click.option("--demo/--no-demo", default=None, help="Add a page that runs it in a browser.")
@options.clips
@options.language
@click.option("--calibration", metavar="PATH", help="Calibrate on these clips.")
@click.option("--validate/--no-validate", default=True, help="Default: validate.")
@click.option("--replace", is_flag=True, help="Do not keep the variants that FOLDER has.")
@click.option("--push", metavar="OWNER/NAME", help="Then push the bundle to the Hub.")
@options.visibility
@options.as_json
def export(model: str, push: str | None, wants_json: bool, **settings: Any) -> None:
    """Export a model to a validated bundle.

    SOURCE is a recipe's name, a recipe file, a Hub id, a folder, or a .nemo or .ckpt file.
    """
    from asrport.cli.display import screen_progress
    from asrport.recipes.resolve import RecipeOptions, resolve_recipe

    # Resolved before torch is imported, so that a wrong option is refused at once.
    recipe = resolve_recipe(
        model, **{name: settings.pop(name) for name in RecipeOptions.__annotations__}
    )
    pushing = {name: settings.pop(name) for name in ("private", "create_pr", "with_clip_text")}
    create_pr = pushing["create_pr"]
    if not push and (pushing["private"] is not None or any(pushing.values())):
        raise click.UsageError("--private, --public, --create-pr and --with-clip-text need --push.")
    if not settings["validate"] and (push or settings["clips"]):
        raise click.UsageError("--push and --clips need validation: drop --no-validate.")
    if push:
        from asrport.artifacts.publish import check_destination

        check_destination(push, create_pr)
    require_extra("export", "`asrport export`")
    progress = screen_progress()
    folder = _reported(
        lambda: asrport.export_model(recipe, progress=progress, **settings),
        wants_json,
        recipe.source.location,
    )
    if push:
        result = asrport.push_bundle(folder, push, progress=progress, **pushing)
        print_push(result, create_pr, to_error=wants_json)


@click.command()
@click.argument("bundle")
@options.clips
@options.language
@options.source
@options.tokenizer
@options.trust
@options.as_json
def validate(bundle: str, wants_json: bool, **settings: Any) -> None:
    """Validate a bundle again, and update its card and status."""
    from asrport.cli.display import screen_progress

    require_extra("export", "`asrport validate`")
    _reported(
        lambda: asrport.validate_bundle(bundle, progress=screen_progress(), **settings),
        wants_json,
        settings["source"],
    )


@click.command()
@click.argument("model", metavar="SOURCE")
@options.checkpoint
@options.as_json
def inspect(model: str, wants_json: bool, **settings: Any) -> None:
    """Say what a checkpoint is, and what can be made from it."""
    from asrport.heads.catalog import head_for

    require_extra("export", "`asrport inspect`")
    found = asrport.inspect_source(model, **settings)
    if wants_json:
        echo(as_json(found))
        return
    features, encoder, head = found.spec.features, found.spec.encoder, found.spec.head
    table, blank = found.spec.language_table, head_for(head).blank_name
    facts = {
        "Source": f"{found.name} ({found.format}), {found.parameters / 1e6:,.1f} M parameters",
        "Heads": f"{', '.join(found.heads)}; this one is {head.kind.upper()}",
        "Tokens": f"{head.classes}, with the {blank} at {head.blank_id}",
        "Durations": ", ".join(map(str, head.durations)),
        "Encoder": f"{encoder.layers} layers of width {encoder.width}, {encoder.heads} heads, "
        f"{encoder.conv_norm}, {'causal ' if encoder.causal_subsampling else ''}"
        f"{encoder.subsampling} x{encoder.subsampling_factor}",
        "Contexts": "  ".join(
            "full" if sizes == (-1, -1) else ",".join(map(str, sizes)) for sizes in found.contexts
        ),
        "Features": f"{features.mel_bins} mel bins at {features.sample_rate} Hz, "
        f"{'normalised per feature' if features.normalize else 'not normalised'}",
        "Languages": ", ".join(table.languages) if table else "",
        "Variants": ", ".join(VARIANTS),
    }
    facts |= {
        label: f"no. {refusal}" if refusal else "yes" for label, refusal in found.exports.items()
    }
    for label, fact in facts.items():
        if fact:
            echo(textwrap.fill(fact, 80, initial_indent=f"{label:26}", subsequent_indent=" " * 26))


@click.command()
def recipes() -> None:
    """List the built-in recipes."""
    from asrport.cli.display import print_table

    rows = ((name, r.source.location, r.description) for name, r in asrport.list_recipes().items())
    print_table(["Recipe", "Source", "What it makes"], rows)


@click.command()
@click.argument("action", type=click.Choice(["list", "clear"]), default="list")
def cache(action: str) -> None:
    """List or clear the cache of finished steps."""
    from asrport.cli.display import print_table
    from asrport.support.cache import cache_folder, limit_bytes

    if action == "clear" and not asrport.trim_cache():
        raise click.ClickException("An export is using the cache. Clear it when that has ended.")
    if entries := asrport.cache_entries():
        print_table(
            ["Step", "Size"], ((entry.kind, f"{entry.bytes / 1e6:,.1f} MB") for entry in entries)
        )
    used = sum(entry.bytes for entry in entries)
    echo(f"{cache_folder()}: {used / 1e9:.2f} of {limit_bytes() / 1e9:g} GB (ASRPORT_CACHE_GB)")


COMMANDS = (export, validate, inspect, recipes, cache)
