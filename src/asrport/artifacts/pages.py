"""The pages of a bundle, all generated from its manifest: card, NOTICE, plot and report."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import jinja2
import yaml

from asrport.client.recognizer import choose_variant
from asrport.contract.manifest import Manifest
from asrport.contract.report import ClipResult
from asrport.contract.variants import VARIANTS
from asrport.layouts.catalog import LAYOUTS
from asrport.validate.gates import drift
from asrport.validate.metrics import marked_words

CARD, PLOT, REPORT = "README.md", "export/variants.svg", "export/report.html"
MAX_REPORTED_CLIPS = 500


def markdown_text(value: object) -> str:
    """On one line, with all that Markdown or HTML could act on as character references."""
    line = " ".join(str(value).split())
    active = r"[\\`*\[\]<>|#&~$!{}]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|@|^[-+=]"
    active += r"|(?<=\d)[.)](?= )"  # would start a numbered list
    return re.sub(active, lambda match: f"&#{ord(match[0])};", line)


def percent(rate: float | None) -> str:
    return "not measured" if rate is None else f"{rate:.2%}"


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f} MB" if size >= 10**7 else f"{size / 1e6:.2f} MB"


def _render(template: str, manifest: Manifest, **context: Any) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("asrport.artifacts"),
        autoescape=jinja2.select_autoescape(["html", "svg"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"text": markdown_text, "percent": percent, "megabytes": megabytes}
    context |= {"manifest": manifest, "report": manifest.validation, "catalog": VARIANTS}
    return environment.get_template(template).render(context).encode(errors="replace")


def client_path(manifest: Manifest) -> str:
    return f"export/{manifest.interface.model.head.kind}.py"


def _card_header(manifest: Manifest) -> str:
    settings, kind = manifest.settings, manifest.interface.model.head.kind
    metadata = {
        "license": settings.license,
        **manifest.source.license_terms,
        "language": list(settings.languages),
        "base_model": manifest.source.repo,
        "base_model_relation": manifest.source.repo and "quantized",
        "pipeline_tag": "automatic-speech-recognition",
        "library_name": LAYOUTS[settings.layout].library_name,
        "tags": ["onnx", "fastconformer", kind, "asrport"],
    }
    # In double quotes, YAML escapes every line break, so no value can close the header.
    stated = {key: value for key, value in metadata.items() if value}
    plain = yaml.safe_dump(stated, sort_keys=False)
    is_plain = not re.search(r"---|['\"<]", plain)
    return (
        plain
        if is_plain
        else yaml.safe_dump(stated, sort_keys=False, default_style='"', width=10**9)
    )


def card(manifest: Manifest) -> bytes:
    interface = manifest.interface
    variant = choose_variant(interface, None)
    return _render(
        "card.md",
        manifest,
        header=_card_header(manifest),
        client=client_path(manifest),
        variant=variant,
        graphs=interface.graphs[variant],
        features=asdict(interface.model.features),
        head=interface.model.head,
    )


def notice(manifest: Manifest, source_notice: str) -> bytes:
    return _render("NOTICE", manifest, source_notice=source_notice.strip())


def demo(manifest: Manifest) -> bytes:
    return _render("demo.html", manifest)


def plot(manifest: Manifest) -> bytes:
    """Size against drift and against speed. Where words were not judged, SNR stands for drift."""
    assert manifest.validation
    results = manifest.validation.variants
    fidelity = (
        (
            "Drift, % of words (lower is better)",
            {n: 100 * (r.drift or 0) for n, r in results.items()},
        )
        if manifest.validation.judged_clips
        else ("SNR, dB (higher is better)", {n: max(r.snr_db, 0) for n, r in results.items()})
    )
    speed = ("Speed, times real time", {name: r.times_real_time for name, r in results.items()})
    sizes = {name: record.bytes / 1e6 for name, record in manifest.variants.items()}
    return _render("plot.svg", manifest, panels=[fidelity, speed], sizes=sizes)


def report_page(manifest: Manifest, clips: Sequence[ClipResult]) -> bytes:
    differing = []
    for clip in clips:
        errors = {name: drift([clip], name) for name in clip.variants}
        marked = {
            name: marked_words(clip.source.text, clip.variants[name].text)
            for name in errors
            if errors[name].errors
        }
        if marked:
            differing.append((max(e.errors for e in errors.values()), clip, marked))
    differing.sort(key=lambda row: -row[0])
    return _render(
        "report.html",
        manifest,
        differing=differing[:MAX_REPORTED_CLIPS],
        differing_count=len(differing),
        plot=plot(manifest).decode(),
    )
