"""Reads a NeMo model: its settings, its vocabulary and its weights."""

import re
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from sentencepiece import SentencePieceProcessor

from asrport.contract.model import HeadSpec, ModelSpec, Vocabulary
from asrport.contract.recipe import Recipe
from asrport.errors import SourceError
from asrport.loaders import nemo_config
from asrport.loaders.checkpoint import (
    Checkpoint,
    Loaded,
    choose_context,
    choose_head,
    refuse,
    special_ids,
)
from asrport.loaders.nemo_archive import Archive, load_weights
from asrport.loaders.nemo_config import Section
from asrport.loaders.nemo_reference import NemoReference
from asrport.loaders.tensors import CheckpointTensors, renamed

_WINDOW, _MEL_FILTERS = "preprocessor.featurizer.window", "preprocessor.featurizer.fb"
_RENAMES = {
    r"^(ctc_)?decoder\.decoder_layers\.0": "ctc",
    r"^joint\.joint_net\.\d": "joint.out",
}
_OTHER_HEAD = {"ctc": ("decoder.prediction.", "joint."), "transducer": ("ctc.",)}


def _tokenizers(config: dict[str, Any], problems: list[str]) -> list[Section]:
    """A SentencePiece section for each language; none for a character model."""
    tokenizer = Section(config, "tokenizer", problems)
    if not tokenizer.values:
        return []
    sections = [tokenizer]
    if tokenizer.get("type") == "agg":
        languages = Section(config, "tokenizer.langs", problems).values
        sections = [Section(config, f"tokenizer.langs.{name}", problems) for name in languages]
    for section in sections:
        section.choice("type", None, "bpe")
        section.choice("special_tokens", None, None)
    return sections


def _tokenizer_member(archive: Archive, section: Section) -> str:
    """Newer archives say `nemo:<hash>_tokenizer.model`; older ones keep the trainer's path."""
    name = re.split(r"[:/\\]", str(section.get("model_path") or "tokenizer.model"))[-1]
    prefixed = (member for member in archive.names if member.endswith(f"_{name}"))
    return name if name in archive.names else max(prefixed, default=name)


def _vocabulary(config: dict[str, Any], models: list[bytes]) -> Vocabulary:
    pieces: list[str] = []
    scores: list[float] = []
    declared = []
    for model in models:
        try:
            processor = SentencePieceProcessor(model_proto=model)
        except RuntimeError:
            raise SourceError("The archive's tokenizer is not a SentencePiece model.") from None
        for index in range(processor.get_piece_size()):
            if processor.is_control(index) or processor.is_unknown(index):
                declared.append(len(pieces))
            pieces.append(processor.id_to_piece(index))
            scores.append(processor.get_score(index))
    if not models:
        # After change_vocabulary(), a CTC model's `labels` is still the old alphabet.
        labels = Section(config, "decoder", []).get("vocabulary") or config.get("labels") or []
        pieces = [str(label).replace(" ", "▁") for label in labels]
    special = special_ids(pieces, [*declared, len(pieces)])
    unknown = pieces.index("<unk>") if "<unk>" in pieces else None
    return Vocabulary((*pieces, "<blank>"), special, unknown, tuple(scores) or None)


def _tensors(state: dict[str, torch.Tensor], head: str) -> CheckpointTensors:
    kept = {}
    for key, tensor in state.items():
        name = renamed(key, _RENAMES)
        set_aside = name in (_WINDOW, _MEL_FILTERS) or name.endswith("num_batches_tracked")
        if not set_aside and not name.startswith(_OTHER_HEAD[head]):
            kept[name] = tensor
    shapes = {name: tuple(tensor.shape) for name, tensor in kept.items()}
    return CheckpointTensors(shapes, kept.__getitem__)


def read_nemo(archive: Archive, scratch: Path, recipe: Recipe) -> Checkpoint:
    config = archive.config()
    problems = nemo_config.module_problems(config)
    if not str(Section(config, "encoder", []).get("_target_")).endswith(".ConformerEncoder"):
        refuse(problems or ["it has no ConformerEncoder"])
    features = nemo_config.feature_spec(config, problems)
    encoder, contexts = nemo_config.encoder_spec(config, problems)
    tokenizers = _tokenizers(config, problems)
    heads = ("transducer",) * ("joint" in config) + ("ctc",) * ("aux_ctc" in config) or ("ctc",)
    head = choose_head(heads, recipe.head)
    members = [] if problems else [_tokenizer_member(archive, section) for section in tokenizers]
    models = [archive.read(member) for member in members]
    vocabulary = _vocabulary(config, models)
    blank = len(vocabulary.pieces) - 1
    if head == "ctc":
        head_spec = HeadSpec("ctc", blank + 1, blank, log_probs=True)
    else:
        head_spec = nemo_config.transducer_spec(config, blank, problems)
    refuse(problems)
    spec = ModelSpec(
        features, replace(encoder, context=choose_context(contexts, recipe.context)), head_spec
    )

    def load() -> Loaded:
        folder = Path(tempfile.mkdtemp(dir=scratch))
        state = load_weights(archive.weights_path(folder))
        tables = {
            _WINDOW: (features.window_samples,),
            _MEL_FILTERS: (1, features.mel_bins, features.fft_samples // 2 + 1),
        }
        refuse(
            [
                f"{name} is missing, or is not {list(shape)} as the config says"
                for name, shape in tables.items()
                if name not in state or state[name].shape != shape
            ]
        )
        for index, (section, model) in enumerate(zip(tokenizers, models, strict=True)):
            # NeMo is pointed at our copy, never at a path that the archive names.
            path, unused = folder / f"tokenizer{index}.model", folder / "vocab.txt"
            path.write_bytes(model)
            unused.touch()
            section.values.update(dir=str(folder), model_path=str(path))
            section.values.update(vocab_path=str(unused), spe_tokenizer_vocab=str(unused))
        return Loaded(
            _tensors(state, head),
            state[_WINDOW].float().numpy().copy(),
            state[_MEL_FILTERS][0].float().numpy().copy(),
            lambda: NemoReference(config, state, spec, vocabulary, recipe.streaming),
        )

    return Checkpoint("nemo", spec, vocabulary, heads, contexts, load)
