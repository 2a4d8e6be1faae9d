"""The native CTC files, with a tokenizer that does what transformers.js's pipeline leaves out."""

import json
from dataclasses import replace

from asrport.contract.weights import Array
from asrport.layouts import native
from asrport.layouts.layout import Files, Target, json_bytes
from asrport.layouts.nemo_style import front_end_refusals


def sidecars(target: Target, mel_filters: Array, data_files: dict[str, int]) -> Files:
    """The pipeline decodes each frame's best token, and drops special tokens first.

    So the tokenizer collapses repeats itself, and the blank is not special: dropped early, it
    would no longer keep doubled letters apart.
    """
    files = native.sidecars(target, mel_filters, data_files)
    tokenizer = json.loads(files["tokenizer.json"])
    blank = target.vocabulary.pieces[target.spec.head.blank_id]
    collapse = {"type": "CTC", "pad_token": blank, "word_delimiter_token": "|", "cleanup": False}
    tokenizer["decoder"] = {"type": "Sequence", "decoders": [collapse, tokenizer["decoder"]]}
    for token in tokenizer["added_tokens"]:
        token["special"] = token["special"] and token["content"] != blank
    return files | {"tokenizer.json": json_bytes(tokenizer)}


def refusals(target: Target) -> dict[str, bool]:
    spec, pieces = target.spec, target.vocabulary.pieces
    return front_end_refusals(target) | {
        "it runs CTC models only; a hybrid can use --head ctc": spec.head.kind != "ctc",
        "it always normalises features, and this model takes them raw": not spec.features.normalize,
        "it would decode causal subsampling's padding frame": spec.encoder.causal_subsampling,
        "its tokenizer cannot hold the same piece twice": len(set(pieces)) < len(pieces),
        "it does not stream": target.recipe.streaming,
    }


LAYOUT = replace(
    native.LAYOUT,
    sidecars=sidecars,
    refusals=refusals,
    preprocessor=None,
    library_name="transformers.js",
)
