"""The `Nemotron` model of parakeet-rs, the Rust crate."""

from asrport.contract.graph import F32, GraphSpec, Port
from asrport.layouts import nemo_style
from asrport.layouts.cache_aware import CacheAwareLayout, cache_ports, hidden_size
from asrport.layouts.layout import Files, Target

# These are constants in its code.
CHUNK_FRAMES, MEL_BINS, LSTM_SHAPE, AUTO_PROMPT = 7, 128, (2, 640), 101


class ParakeetRs(CacheAwareLayout):
    """An encoder, and one graph for the prediction and joint networks."""

    def graphs(self, target: Target, variant: str) -> tuple[GraphSpec, ...]:
        leading, encoded = (target.spec.encoder.layers, 1), (hidden_size(target), CHUNK_FRAMES)
        frame = Port("encoder_outputs", "wide_frame", F32, ("batch", "width", 1), transposed=True)
        return (
            GraphSpec(
                "encoder",
                f"{variant}/encoder.onnx",
                (
                    target.features("processed_signal", transposed=True),
                    target.counts("processed_signal_length", "lengths"),
                    *cache_ports(target, leading, is_next=False),
                    *target.prompts(),
                ),
                (
                    Port("encoded", "wide_encoded", F32, (1, *encoded), transposed=True),
                    target.counts("encoded_len", "encoded_lengths"),
                    *cache_ports(target, leading, is_next=True),
                ),
            ),
            GraphSpec(
                "decoder_joint",
                f"{variant}/decoder_joint.onnx",
                (frame, *nemo_style.decoder_inputs(target)),
                (nemo_style.joint_output(target), *nemo_style.next_states(target)),
            ),
        )

    def variant_files(self, target: Target) -> Files:
        """It reads only the pieces of a SentencePiece model, and not every source has one."""
        from sentencepiece import sentencepiece_model_pb2  # only in the `export` extra

        model, vocabulary = sentencepiece_model_pb2.ModelProto(), target.vocabulary
        for index, piece in enumerate(vocabulary.pieces[:-1]):
            kind = "UNKNOWN" if index == vocabulary.unknown_id else "NORMAL"
            model.pieces.add(piece=piece, score=-index, type=kind)
        return {"tokenizer.model": model.SerializeToString()}

    def refusals(self, target: Target) -> dict[str, bool]:
        spec, prompt = target.spec, target.spec.prompt
        sizes = (spec.features.mel_bins, (spec.head.lstm_layers, spec.head.lstm_width))
        return super().refusals(target) | {
            "it runs chunks of 560 ms only, which is a right context of 6": bool(
                target.streaming and target.streaming.chunk_frames != CHUNK_FRAMES
            ),
            "it needs 128 mel bins and a two-layer LSTM of width 640": sizes
            != (MEL_BINS, LSTM_SHAPE),
            "it has Nemotron 3.5's table of languages built in": bool(
                prompt and prompt.languages.get("auto") != AUTO_PROMPT
            ),
        }
