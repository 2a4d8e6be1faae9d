"""The FA32M card's parity file, which every fixed-frame CTC bundle has for each variant."""

import json
from collections.abc import Sequence
from difflib import SequenceMatcher

from asrport.contract.graph import Interface
from asrport.contract.report import ClipResult, Report
from asrport.heads.catalog import head_for

PREFIX = "parity_full"


def belongs_to(interface: Interface) -> bool:
    """Whether a bundle has parity files."""
    return bool(interface.fixed_frames) and head_for(interface.model.head).scores_frames


def parity_file(report: Report, clips: Sequence[ClipResult], variant: str) -> tuple[str, bytes]:
    """The name and content of one variant's file."""
    rows, similarities = [], []
    for clip in clips:
        found, source = clip.variants[variant], clip.source
        tied = found.exact and not found.same_tokens
        similarities.append(SequenceMatcher(None, source.text, found.text, autojunk=False).ratio())
        rows.append(
            {
                "clip": clip.name,
                "seconds": clip.seconds,
                "script": clip.script,
                "source_text": source.text,
                "onnx_text": found.text,
                "onnx_text_from_audio": found.audio_text,
                "exact_match": found.text == source.text or tied,
                "differs_by_a_tie": tied,
                "char_similarity": similarities[-1],
                "argmax_steps": len(source.tokens),
                "argmax_steps_equal": found.equal_steps,
            }
        )
    matches = sum(row["exact_match"] is True for row in rows)
    nonempty = sum(bool(row["onnx_text"]) for row in rows)
    summary = {
        "created_at_utc": report.created_at_utc,
        "clips": len(rows),
        "exact_transcript_matches": matches,
        "exact_transcript_parity": matches / len(rows),
        "source_nonempty": report.source_nonempty,
        "onnx_nonempty": nonempty,
        "onnx_nonempty_rate": nonempty / len(rows),
        "mean_char_similarity": sum(similarities) / len(rows),
        "min_char_similarity": min(similarities),
        "argmax_step_agreement": report.variants[variant].step_agreement,
        "audio_to_text_matches": report.variants[variant].same_text_from_audio,
        "wall_sec": sum(clip.variants[variant].seconds for clip in clips),
        "source": f"PyTorch {report.reference} preprocessor + encoder + CTC fp32",
        "candidate": f"ONNX {variant} encoder + CTC with processed_signal_length",
        "clip_set": report.clip_set,
        "rows": rows,
    }
    name = f"{PREFIX}{len(rows)}_len_{variant}.json"
    return name, json.dumps(summary, indent=2, ensure_ascii=False).encode()
