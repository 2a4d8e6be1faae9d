"""One greedy step of a transducer: the prediction network and the joint network."""

import torch
from torch import Tensor, nn

from asrport.contract.model import HeadSpec
from asrport.export.layers import Projection


class DecoderJoint(nn.Module):
    """The LSTM cell is written out, so that its products can be quantized and run on WebGPU."""

    def __init__(self, spec: HeadSpec) -> None:
        super().__init__()
        width = spec.lstm_width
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
