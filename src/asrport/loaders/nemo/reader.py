"""Reads a NeMo model: its settings, its vocabulary and its weights."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sentencepiece import SentencePieceProcessor

from asrport.contract.model import ModelSpec, Vocabulary
from asrport.contract.recipe import Recipe
from asrport.errors import SourceError
from asrport.heads.attention import EMBEDDING, AttentionHead
from asrport.heads.ctc import Ctc
from asrport.heads.transducer import Transducer
from asrport.loaders.checkpoint import (
    Checkpoint,
    Loaded,
    Request,
    SourceFormat,
    choose_context,
    choose_head,
    refuse,
    special_ids,
    with_endings,
)
from asrport.loaders.nemo import config as nemo_config
from asrport.loaders.nemo import lightning
from asrport.loaders.nemo.archive import CONFIG, Archive
from asrport.loaders.nemo.config import Section
from asrport.loaders.nemo.lightning import LightningCheckpoint
from asrport.loaders.nemo.multitask import multitask_spec, padded_vocabulary
from asrport.loaders.nemo.package import Package
from asrport.loaders.source import Source
from asrport.network.tensors import CheckpointTensors, renamed

if TYPE_CHECKING:
    import torch

_WINDOW, _MEL_FILTERS = "preprocessor.featurizer.window", "preprocessor.featurizer.fb"
_RENAMES = {
    r"^(ctc_)?decoder\.decoder_layers\.0": "ctc",
    r"^joint\.joint_net\.\d": "joint.out",
    r"position_embedding\.weight$": "position_embedding.pos_enc",
}
_HEAD_SPECS = {Ctc.option: nemo_config.ctc_spec, Transducer.option: nemo_config.transducer_spec}
# The tensors that each head leaves unused, such as those of a hybrid's other head.
_UNUSED = {
    Ctc.option: ("decoder.prediction.", "joint."),
    Transducer.option: ("ctc.",),
    AttentionHead.option: (f"{EMBEDDING}.token_type_embedding.",),
}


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


def _vocabulary(config: dict[str, Any], models: list[bytes]) -> Vocabulary:
    pieces: list[str] = []
    scores: list[float] = []
    declared = []
    for model in models:
        try:
            processor = SentencePieceProcessor(model_proto=model)
        except RuntimeError:
            raise SourceError("The model's tokenizer is not a SentencePiece model.") from None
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
        if not set_aside and not name.startswith(_UNUSED[head]):
            kept[name] = tensor
    shapes = {name: tuple(tensor.shape) for name, tensor in kept.items()}
    return CheckpointTensors(shapes, kept.__getitem__)


def _heads(package: Package, config: dict[str, Any]) -> tuple[str, ...]:
    """Many transducers' configs have an unused `aux_ctc` section, so the tensors decide."""
    if "transf_decoder" in config:
        return (AttentionHead.option,)
    if "joint" not in config:
        return (Ctc.option,)
    if "aux_ctc" in config and any(n.startswith("ctc_decoder.") for n in package.tensor_names()):
        return (Transducer.option, Ctc.option)
    return (Transducer.option,)


def _check_tokenizer(config: dict[str, Any], vocabulary: Vocabulary) -> None:
    """Another tokenizer of the same size would fit the weights, and spell nonsense."""
    trained = Section(config, "joint" if "joint" in config else "decoder", []).get("vocabulary")
    if trained and set(map(str, trained)) != set(vocabulary.pieces[:-1]):
        raise SourceError(
            "This is not the tokenizer that the checkpoint was trained with: its pieces are not "
            "those that the checkpoint's config lists."
        )


def _read(package: Package, request: Request) -> Checkpoint:
    config, recipe = package.config(), request.recipe
    problems = nemo_config.module_problems(config)
    if not str(Section(config, "encoder", []).get("_target_")).endswith(".ConformerEncoder"):
        refuse(problems or ["it has no ConformerEncoder"])
    features = nemo_config.feature_spec(config, problems)
    encoder, contexts = nemo_config.encoder_spec(config, problems)
    tokenizers, heads = _tokenizers(config, problems), _heads(package, config)
    head = choose_head(heads, recipe.head)
    models = [] if problems else [package.tokenizer(section.values) for section in tokenizers]
    vocabulary = _vocabulary(config, models)
    if head == AttentionHead.option:
        vocabulary = padded_vocabulary(vocabulary)
        head_spec = multitask_spec(config, vocabulary.pieces, models, encoder.width, problems)
    else:
        head_spec = _HEAD_SPECS[head](config, len(vocabulary.pieces) - 1, problems)
    prompt = nemo_config.language_prompt(config, encoder.width, problems)
    refuse(problems)
    if recipe.source.tokenizer:
        _check_tokenizer(config, vocabulary)
    left, *chunk, right = choose_context(contexts, recipe.context)
    encoder = replace(encoder, context=(left, right), buffered_chunk=sum(chunk))

    def load() -> Loaded:
        from asrport.loaders.nemo.reference import MultiTaskReference, NemoReference

        reference = MultiTaskReference if head == AttentionHead.option else NemoReference
        folder = Path(tempfile.mkdtemp(dir=request.cache.scratch))
        state = package.weights(folder)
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
        return Loaded(
            _tensors(state, head),
            state[_WINDOW].float().numpy().copy(),
            state[_MEL_FILTERS][0].float().numpy().copy(),
            lambda: reference(package, state, recipe, folder),
        )

    return Checkpoint(
        "nemo",
        ModelSpec(features, encoder, with_endings(head_spec, vocabulary), prompt),
        vocabulary,
        heads,
        contexts,
        load,
        reference_extra="nemo",
        unpacked_bytes_per_weight=4,
    )


def _model_file(source: Source, wanted: str | None) -> str | None:
    """The one archive or training checkpoint that the source holds."""
    for suffix in (".nemo", lightning.SUFFIX):
        found = [name for name in source.names if name.lower().endswith(suffix)]
        if wanted in found:
            return wanted
        if len(found) > 1:
            raise SourceError(
                f"{source.name} holds several models: {', '.join(found)}. "
                "Give the path of one, or name it as `file` in a recipe's [source]."
            )
        if found and not str(wanted).endswith(lightning.SUFFIX):
            return found[0]
    is_lone_file = source.names == [source.name]
    return source.name if is_lone_file else None


class Nemo(SourceFormat):
    """A `.nemo` archive, its unpacked folder, or a Lightning checkpoint."""

    expects = f"a .nemo file; a Lightning .ckpt; {CONFIG}"

    def recognizes(self, source: Source, recipe: Recipe) -> bool:
        return CONFIG in source.names or _model_file(source, recipe.source.file) is not None

    def read(self, source: Source, request: Request) -> Checkpoint:
        wanted = request.recipe.source
        file = None if CONFIG in source.names else _model_file(source, wanted.file)
        if file and file.lower().endswith(lightning.SUFFIX):
            scratch = request.cache.scratch
            return _read(LightningCheckpoint(source, file, wanted.tokenizer, scratch), request)
        return _read(Archive(source, file), request)
