"""What a family costs at its real size: the time and memory of its export, and of its q8.

    PYTHONPATH=tests python benchmarks/full_size.py unified|ending|cohere FOLDER

`unified` has Parakeet v3's weights, without the durations, in NeMo's unified class. The other
two have random weights, and Cohere's are not validated, since such a model never ends its text.
"""

import multiprocessing
import os
import sys
from pathlib import Path

from commands import measure

import asrport

SIZE_OF_PARAKEET = {"d_model": 1024, "n_heads": 8, "n_layers": 24, "mels": 128}


def sentencepiece_of(vocabulary):
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    model = ModelProto()
    for index, piece in enumerate(vocabulary.pieces[:-1]):
        model.pieces.add(piece=piece, score=-index)
    model.pieces[vocabulary.unknown_id].type = ModelProto.SentencePiece.UNKNOWN
    return model.SerializeToString()


def unified(path):
    from support import nemo_models, parakeet

    from asrport.recipes.resolve import resolve_recipe
    from asrport.recipes.working import opened_source
    from asrport.support.cache import open_cache

    recipe = resolve_recipe(parakeet.download("tdt"))
    with open_cache() as cache, opened_source(recipe, cache, False, False) as (_, checkpoint):
        tensors, classes = checkpoint.load().tensors, checkpoint.spec.head.classes
    settings = nemo_models.KINDS["unified"] | SIZE_OF_PARAKEET | {"xscaling": False}
    settings |= {"use_bias": False, "subsampling_conv_channels": 256, "max_symbols": 10}
    settings |= {"lstm_layers": 2, "lstm_width": 640, "joint_width": 640}
    tokenizer = sentencepiece_of(checkpoint.vocabulary)
    model = nemo_models.build_nemo(path.with_suffix(".parts"), tokenizer=tokenizer, **settings)
    state = model.state_dict()
    for name in tensors.shapes:
        rows = classes if name.startswith("joint.out") else None
        state[name.replace("joint.out", "joint.joint_net.2")].copy_(tensors.read(name)[:rows])
    nemo_models.save_nemo(model, path)


def ending(path):
    from support import nemo_models

    settings = nemo_models.KINDS["ending"] | {"d_model": 512, "n_heads": 8, "n_layers": 17}
    settings |= {"mels": 128, "subsampling_conv_channels": 256, "pieces": 1026, "lstm_width": 640}
    settings["att_context_size"] = [70, 1]
    nemo_models.save_nemo(nemo_models.build_nemo(path.with_suffix(".parts"), **settings), path)


def cohere(path):
    from support import attention_models

    pieces = attention_models.PIECES
    pieces = [*pieces, *(f"w{index}" for index in range(len(pieces), 16384))]
    model, processor = attention_models.build("cohere", pieces, encoder=None, decoder={})
    attention_models.save(path, model.bfloat16(), processor)


# How each is built, its source's name, and the options of its export.
FAMILIES = {
    "unified": (unified, "unified.nemo", []),
    "ending": (ending, "ending.nemo", ["--streaming"]),
    "cohere": (cohere, "cohere", ["--no-validate"]),
}


def main(family, folder):
    (build, name, options), folder = FAMILIES[family], Path(folder).absolute()
    source, out = folder / name, folder / f"{family}-q8"
    if not source.exists():
        # In another process, since a child's peak memory counts its parent's.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(build, (source,))
    command = ["-m", "asrport", "export", source, "--variants", "q8", "--out", out, *options]
    environment = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
    print("export:", measure(command, folder, environment), flush=True)
    print(*asrport.bench_bundle(out))


if __name__ == "__main__":
    main(*sys.argv[1:])
