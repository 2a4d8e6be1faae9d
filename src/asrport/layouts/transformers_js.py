"""The native CTC files, with a tokenizer that does what transformers.js's pipeline leaves out."""

import json

import numpy as np

from asrport.contract.weights import Array
from asrport.heads.ctc import Ctc
from asrport.layouts.layout import Files, Made, Target, json_bytes
from asrport.layouts.native import Native
from asrport.layouts.nemo_style import front_end_refusals


class TransformersJs(Native):
    """For the automatic-speech-recognition pipeline."""

    is_native = False
    library_name = "transformers.js"

    def sidecars(self, target: Target, made: Made) -> Files:
        """The pipeline decodes each frame's best token, and drops special tokens first.

        So the tokenizer collapses repeats itself, and the blank is not special: dropped early, it
        would no longer keep doubled letters apart.
        """
        files = super().sidecars(target, made)
        tokenizer = json.loads(files["tokenizer.json"])
        blank = target.vocabulary.pieces[target.spec.head.blank_id]
        collapse = {
            "type": "CTC",
            "pad_token": blank,
            "word_delimiter_token": "|",
            "cleanup": False,
        }
        tokenizer["decoder"] = {"type": "Sequence", "decoders": [collapse, tokenizer["decoder"]]}
        for token in tokenizer["added_tokens"]:
            token["special"] = token["special"] and token["content"] != blank
        return files | {"tokenizer.json": json_bytes(tokenizer)}

    def refusals(self, target: Target) -> dict[str, bool]:
        spec, pieces = target.spec, target.vocabulary.pieces
        is_raw = not spec.features.normalize
        return front_end_refusals(target) | {
            "it runs CTC models only; a hybrid can use --head ctc": not isinstance(
                target.head, Ctc
            ),
            "it always normalises features, and this model takes them raw": is_raw,
            "it would decode causal subsampling's padding frame": spec.encoder.causal_subsampling,
            "its tokenizer cannot hold the same piece twice": len(set(pieces)) < len(pieces),
            "it does not stream": target.recipe.streaming,
        }

    def padding_frame(self, target: Target) -> Array:
        """A certain blank. The pipeline decodes the frame of padding that some clips end with."""
        head = target.spec.head
        return np.where(np.arange(head.classes) == head.blank_id, 0.0, -100.0)

    def preprocessor(self, target: Target) -> None:
        return None
