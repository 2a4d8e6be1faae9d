"""The pages of a bundle, all generated from its manifest: card, NOTICE, plot and report."""

import re
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jinja2
import yaml

from asrport.client.manifest import choose_variant
from asrport.contract.manifest import Manifest
from asrport.contract.report import ClipResult, Report
from asrport.heads.catalog import head_for
from asrport.layouts.catalog import LAYOUTS
from asrport.validate.gates import drift
from asrport.validate.metrics import marked_words
from asrport.variants.catalog import VARIANTS, variant_for_places

CARD, PLOT, REPORT = "README.md", "export/variants.svg", "export/report.html"
DEMO = "demo.html"
MAX_REPORTED_CLIPS = 500


def markdown_text(value: object) -> str:
    """Text on one line, with all that Markdown or HTML could act on as character references."""
    line = " ".join(str(value).split())
    active = r"[\\`*\[\]<>|#&~$!{}]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|@|^[-+=]"
    active += r"|(?<=\d)[.)](?= )"  # would start a numbered list
    return re.sub(active, lambda match: f"&#{ord(match[0])};", line)


def percent(rate: float | None) -> str:
    """A rate as the pages show it."""
    return "not measured" if rate is None else f"{rate:.2%}"


def _decibels(value: float) -> str:
    return f"{value:.1f} dB"


_GATE_LABELS: dict[str, tuple[str, str, Callable[[float], str]]] = {
    "drift": ("Drift", "at most", percent),
    "wer_increase": ("Word error rate above the source's", "at most", percent),
    "snr_db": ("SNR", "at least", _decibels),
    "worst_clip_snr_db": ("SNR of the worst clip", "at least", _decibels),
    "lost_frames": ("Lost frames", "at most", percent),
}


def megabytes(size: int) -> str:
    """A size in bytes as the pages show it."""
    return f"{size / 1e6:,.0f} MB" if size >= 10**7 else f"{size / 1e6:.2f} MB"


def gate_rows(report: Report) -> dict[str, list[str]]:
    """For each gate's label, every variant's figure with its limit beside it."""
    rows = {}
    for figure, (label, side, spell) in _GATE_LABELS.items():
        cells = []
        for variant in report.variants.values():
            gate, value = variant.gates.get(figure), getattr(variant, figure)
            cell = "not measured" if value is None else spell(value)
            if gate:
                cell += f" ({side} {spell(gate.limit)}{', loosened' if gate.loosened else ''})"
            cells.append(cell)
        rows[label] = cells
    return rows


def language_lines(report: Report) -> dict[str, str]:
    """The languages in which words were compared, and those in which they were not."""
    measured = set(next(iter(report.variants.values())).drift_by_language)
    named = ", ".join(sorted(measured - {"unstated"}))
    if "unstated" in measured:
        named += ", and " * bool(named) + "clips that do not name their language"
    lines = {"Languages measured": named or "none"}
    if report.unjudged_languages:
        label = (
            "Languages that no clip names" if "unstated" in measured else "Languages not measured"
        )
        lines[label] = ", ".join(report.unjudged_languages)
    return lines


def _render(template: str, manifest: Manifest, **context: Any) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("asrport.artifacts"),
        autoescape=jinja2.select_autoescape(["html", "svg"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "text": markdown_text,
        "percent": percent,
        "megabytes": megabytes,
        "gate_rows": gate_rows,
        "language_lines": language_lines,
    }
    context |= {"manifest": manifest, "report": manifest.validation, "advice": _advice(manifest)}
    return environment.get_template(template).render(context).encode(errors="replace")


def client_path(manifest: Manifest) -> str:
    """Where a bundle's own client is."""
    return f"export/{manifest.interface.model.head.kind}.py"


def _card_header(manifest: Manifest) -> str:
    settings, kind = manifest.settings, manifest.interface.model.head.kind
    is_ancestor = settings.base_model not in (None, manifest.source.repo)
    layout = LAYOUTS.get(settings.layout)
    metadata = {
        "license": settings.license,
        **manifest.source.license_terms,
        "language": list(settings.languages),
        "base_model": settings.base_model or manifest.source.repo,
        # A recipe's base model is what a fine-tune started from, and not what was exported.
        "base_model_relation": "finetune" if is_ancestor else manifest.source.repo and "quantized",
        "datasets": list(settings.datasets),
        "pipeline_tag": "automatic-speech-recognition",
        "library_name": layout and layout.library_name,
        "tags": list(dict.fromkeys(["onnx", "fastconformer", kind, "asrport", *settings.tags])),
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
    """The model card, README.md."""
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
        head=head_for(interface.model.head),
        language_table=interface.model.language_table,
    )


def notice(manifest: Manifest, source_notice: str) -> bytes:
    """The NOTICE file, which ends with the source's own."""
    return _render("NOTICE", manifest, source_notice=source_notice.strip())


def demo_files() -> dict[str, Path]:
    """The page that runs a bundle in a browser, and its scripts, by their paths in a bundle."""
    folder = Path(__file__).with_name("demo")
    return {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*.*"))}


def _advice(manifest: Manifest) -> dict[str, str]:
    """For each place to ship to, the best of the variants that did not fail."""
    results = manifest.validation.variants if manifest.validation else {}
    sizes = {
        name: record.bytes
        for name, record in manifest.variants.items()
        if name in VARIANTS and not (name in results and results[name].failures)
    }
    return {
        place: f"{name}, {megabytes(sizes[name])}"
        for place, name in variant_for_places(sizes).items()
    }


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


def report_page(manifest: Manifest, clips: Sequence[ClipResult] | None) -> bytes:
    """The validation report. Without `clips` it has totals only."""
    differing = []
    for clip in clips or ():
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
        differing_count=None if clips is None else len(differing),
        plot=plot(manifest).decode(),
    )
