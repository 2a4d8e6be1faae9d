"""One greedy step of a transducer: the prediction network and the joint network."""

import torch
from torch import Tensor, nn

from asrport.contract.model import HeadSpec
from asrport.network.decoder import DecoderNetwork, Example
from asrport.network.layers import Projection
from asrport.network.tensors import Folded, Reader, as_projection


class DecoderJoint(DecoderNetwork):
    """The LSTM cell is written out, so that its products can be quantized and run on WebGPU."""

    def __init__(self, spec: HeadSpec) -> None:
        super().__init__()
        self.spec, width = spec, spec.lstm_width
        self.activation = getattr(torch, spec.activation)
        self.embedding = nn.Embedding(spec.classes, width)
        self.gates = nn.ModuleList(
            Projection(2 * width, 4 * width) for _ in range(spec.lstm_layers)
        )
        self.prediction = Projection(width, spec.joint_width)
        self.tokens = Projection(spec.joint_width, spec.classes)
        self.durations = (
            Projection(spec.joint_width, len(spec.durations)) if spec.durations else None
        )

    def forward(
        self, frame: Tensor, token: Tensor, hidden: Tensor, cell: Tensor
    ) -> tuple[Tensor, ...]:
        """frame: [batch, 1, joint]; token: [batch, 1]; hidden, cell: [layers, batch, width].

        Returns the prediction [batch, 1, joint], both states, token logits and duration logits.
        """
        rows, hiddens, cells = self.embedding(token.squeeze(1)), [], []
        for index, gates in enumerate(self.gates):
            admit, forget, fresh, emit = gates(torch.cat([rows, hidden[index]], 1)).chunk(4, 1)
            cells.append(forget.sigmoid() * cell[index] + admit.sigmoid() * fresh.tanh())
            rows = emit.sigmoid() * cells[-1].tanh()
            hiddens.append(rows)
        prediction = self.prediction(rows)[:, None]
        joined = self.activation(frame + prediction).squeeze(1)
        outputs = (prediction, torch.stack(hiddens), torch.stack(cells), self.tokens(joined))
        return outputs if self.durations is None else (*outputs, self.durations(joined))

    def examples(self, batch: int) -> dict[str, Example]:
        state_shape = (self.spec.lstm_layers, batch, self.spec.lstm_width)
        return {
            "frame": Example(torch.zeros(batch, 1, self.spec.joint_width), (0,)),
            "token": Example(torch.zeros(batch, 1, dtype=torch.int64), (0,)),
            "hidden": Example(torch.zeros(state_shape), (1,)),
            "cell": Example(torch.zeros(state_shape), (1,)),
        }

    def output_roles(self) -> list[str]:
        roles = ["prediction", "next_hidden", "next_cell", "token_logits"]
        return [*roles, "duration_logits"] if self.spec.durations else roles

    def fold(self, read: Reader) -> Folded:
        folded = {"embedding.weight": read("decoder.prediction.embed.weight")}
        for index in range(self.spec.lstm_layers):
            of_input, of_state, *biases = (
                read(f"decoder.prediction.dec_rnn.lstm.{name}_l{index}")
                for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
            )
            weight = torch.cat([of_input, of_state], 1)
            folded |= as_projection(f"gates.{index}", weight, biases[0] + biases[1])
        folded |= read.project("joint.pred", "prediction")
        (weight, bias), classes = read.pair("joint.out"), self.spec.classes
        folded |= as_projection("tokens", weight[:classes], bias[:classes])
        if self.spec.durations:
            folded |= as_projection("durations", weight[classes:], bias[classes:])
        return folded
