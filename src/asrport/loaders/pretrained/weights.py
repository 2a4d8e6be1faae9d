"""A transformers folder's tensors, under NeMo's names."""

import re
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open

from asrport.contract.model import HeadSpec
from asrport.errors import SourceError
from asrport.heads.attention import CLASSIFIER, DECODER_LAYERS, EMBEDDING, FINAL_NORM
from asrport.loaders.pretrained.families import WEIGHT_INDEX, WEIGHTS
from asrport.loaders.pretrained.text_decoder import position_table
from asrport.loaders.source import Source
from asrport.network.tensors import CheckpointTensors, renamed

# What transformers does not compute with.
_SET_ASIDE = re.compile(r"num_batches_tracked$|preprocessor\.featurizer\.")
_POSITIONS = f"{EMBEDDING}.position_embedding.pos_enc"
# Cohere's files mostly have NeMo's names already.
TO_NEMO = {
    r"^model\.": "",
    r"^decoder\.embed_tokens": f"{EMBEDDING}.token_embedding",
    r"^decoder\.pos_emb\.weight": _POSITIONS,
    r"^decoder\.embedding_layernorm": f"{EMBEDDING}.layer_norm",
    r"^decoder\.norm": FINAL_NORM,
    r"^decoder\.proj\.": "encoder_decoder_proj.",
    r"^proj_out": CLASSIFIER,
    r"^(decoder\.layers.*)\.self_attn": r"\1.first_sub_layer",
    r"^decoder\.layers": DECODER_LAYERS,
    r"\.encoder_attn": ".second_sub_layer",
    r"_sub_layer\.q_proj": "_sub_layer.query_net",
    r"_sub_layer\.k_proj": "_sub_layer.key_net",
    r"_sub_layer\.v_proj": "_sub_layer.value_net",
    r"_sub_layer\.o_proj": "_sub_layer.out_projection",
    r"\.mlp\.fc1": ".third_sub_layer.dense_in",
    r"\.mlp\.fc2": ".third_sub_layer.dense_out",
    r"\.input_layernorm": ".layer_norm_1",
    r"\.post_attention_layernorm": ".layer_norm_2",
    r"\.final_layernorm": ".layer_norm_3",
    r"^encoder\.subsampling\.conv_in": "encoder.pre_encode.conv.0",
    r"^encoder\.subsampling\.layers\.0\.depthwise_conv": "encoder.pre_encode.conv.2",
    r"^encoder\.subsampling\.layers\.0\.pointwise_conv": "encoder.pre_encode.conv.3",
    r"^encoder\.subsampling\.layers\.1\.depthwise_conv": "encoder.pre_encode.conv.5",
    r"^encoder\.subsampling\.layers\.1\.pointwise_conv": "encoder.pre_encode.conv.6",
    r"^encoder\.subsampling\.layers": "encoder.pre_encode.conv",
    r"^prompt_projector\.linear_1": "prompt_kernel.0",
    r"^prompt_projector\.linear_2": "prompt_kernel.2",
    r"^encoder\.subsampling\.linear": "encoder.pre_encode.out",
    r"\.([qkv])_proj": r".linear_\1",
    r"\.o_proj": ".linear_out",
    r"\.relative_k_proj": ".linear_pos",
    r"\.bias_([uv])$": r".pos_bias_\1",
    r"\.conv\.norm": ".conv.batch_norm",
    r"^ctc_head": "ctc",
    r"^encoder_projector": "joint.enc",
    r"^decoder\.embedding": "decoder.prediction.embed",
    r"^decoder\.lstm": "decoder.prediction.dec_rnn.lstm",
    r"^decoder\.decoder_projector": "joint.pred",
    r"^joint\.head": "joint.out",
}


def open_tensors(source: Source, head: HeadSpec, is_tied: bool) -> CheckpointTensors:
    """`is_tied` says that an attention decoder scores its tokens with their embeddings."""
    sharded = WEIGHTS not in source.names and WEIGHT_INDEX in source.names
    shards = set(source.read_json(WEIGHT_INDEX)["weight_map"].values()) if sharded else {WEIGHTS}
    places: dict[str, tuple[Path, str]] = {}
    shapes = {}
    for path in map(source.use, sorted(shards)):
        try:
            with safe_open(path, "pt") as file:
                stored = {key: file.get_slice(key).get_shape() for key in file.keys()}  # noqa: SIM118
        except SafetensorError as error:
            raise SourceError(f"{path.name} is truncated or not safetensors: {error}") from None
        for key in (key for key in stored if not _SET_ASIDE.search(key)):
            name = renamed(key, TO_NEMO)
            places[name], shapes[name] = (path, key), tuple(stored[key])
    if text := head.text_decoder:
        shapes.setdefault(_POSITIONS, (text.positions, text.width))
        embedding, classifier = f"{EMBEDDING}.token_embedding.weight", f"{CLASSIFIER}.weight"
        if is_tied and embedding in places and classifier not in places:
            places[classifier], shapes[classifier] = places[embedding], shapes[embedding]

    def fetch(name: str) -> torch.Tensor:
        if text and name not in places:
            return position_table(text)
        # Opened anew each time: a mapping that stayed open would keep the whole file resident.
        path, key = places[name]
        with safe_open(path, "pt") as file:
            tensor: torch.Tensor = file.get_tensor(key)
            return tensor

    return CheckpointTensors(shapes, fetch)
