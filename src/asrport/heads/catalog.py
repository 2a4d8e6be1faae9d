"""The heads, by the `kind` that a model's spec gives."""

from asrport.contract.model import HeadSpec
from asrport.errors import BundleError
from asrport.heads.attention import AttentionHead
from asrport.heads.ctc import Ctc
from asrport.heads.head import Head
from asrport.heads.transducer import Transducer

HEADS: dict[str, type[Head]] = {
    "ctc": Ctc,
    "rnnt": Transducer,
    "tdt": Transducer,
    "aed": AttentionHead,
}


def head_for(spec: HeadSpec) -> Head:
    """The head that a spec describes."""
    if spec.kind not in HEADS:
        raise BundleError(f"This asrport knows no head of the kind {spec.kind!r}. Upgrade asrport.")
    return HEADS[spec.kind](spec)
