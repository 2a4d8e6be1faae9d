"""Leaves out the feed-forward neurons that training has switched off for good.

A neuron is SiLU(z), which is next to 0 where z is far below 0. It counts as dead if z stays there
even many standard deviations above its mean. Having been quiet on all of the calibration is not
enough: neurons that answer only to silence or to a tone are that too, but their z varies widely.
"""

import math
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from asrport.contract.weights import Array, Measured, Moments, Sensitivity, Tensors, part_of

# A neuron is dead if its mean is this many deviations below that level.
DEVIATIONS, HIGHEST_DEAD = 8, -4.0
# Or a neuron that is steady just under the level would go, though its output is far from 0.
LEAST_DEVIATION = 0.75
# Neurons are kept in multiples of this, which rotations and blocks of 4-bit weights need.
GROUP = 128

# By feed-forward block, as in `layers.3.ff1`: which of its neurons are kept, bool [neurons].
type Alive = dict[str, Array]


def alive_neurons(before_activation: Moments) -> Array:
    """Which of a block's neurons to keep. The last group is filled with the least surely dead."""
    deviation = np.sqrt(before_activation.variance).clip(min=LEAST_DEVIATION)
    highest = before_activation.mean + DEVIATIONS * deviation
    groups = max(1, math.ceil(np.count_nonzero(highest >= HIGHEST_DEAD) / GROUP))
    return np.asarray(np.argsort(np.argsort(-highest, stable=True)) < groups * GROUP)


def prune_part(measured: Measured, alive: Alive) -> Measured:
    """A part's weights and moments without its dead neurons."""
    weights, moments = dict(measured.weights), dict(measured.moments)
    for block, kept in alive.items():
        if part_of(block) == measured.part and not kept.all():
            for name in (f"{block}.up.weight", f"{block}.up.bias"):
                weights[name] = weights[name][..., kept]
            weights[f"{block}.down.weight"] = weights[f"{block}.down.weight"][kept]
            whole = moments[f"{block}.down"]
            covariance = None if whole.covariance is None else whole.covariance[np.ix_(kept, kept)]
            moments[f"{block}.down"] = Moments(whole.mean[kept], whole.variance[kept], covariance)
    return replace(measured, weights=weights, moments=moments)


def prune_sensitivities(whole: dict[str, Sensitivity], alive: Alive) -> dict[str, Sensitivity]:
    """The sensitivities of the products that are left."""
    pruned = dict(whole)
    for block, kept in alive.items():
        up, down, count = whole[f"{block}.up"], whole[f"{block}.down"], int(kept.sum())
        dropped = (len(kept) - count) * up.inputs
        pruned[f"{block}.up"] = Sensitivity(up.harms[kept], up.inputs, dropped)
        pruned[f"{block}.down"] = Sensitivity(down.harms, count, dropped)
    return pruned


def _forget_shapes(value: ir.Value, last_weight: ir.Value) -> None:
    """Of all that is computed from `value`, up to the product with `last_weight`."""
    for node in value.consumers():
        if last_weight not in node.inputs:
            node.outputs[0].shape = None
            _forget_shapes(node.outputs[0], last_weight)


def narrow_skeleton(skeleton: ir.Model, stored: Tensors) -> None:
    """Gives each feed-forward block as many neurons as its stored bias has, in place."""
    inputs = {str(value.name): value for value in skeleton.graph.inputs}
    for name, bias in inputs.items():
        if name.endswith(".up.bias") and bias.shape != stored[name].shape:
            block, neurons = name.removesuffix(".up.bias"), len(stored[name])
            up, down = inputs[f"{block}.up.weight"], inputs[f"{block}.down.weight"]
            assert up.shape is not None
            width = up.shape[0]
            bias.shape = ir.Shape([neurons])
            up.shape, down.shape = ir.Shape([width, neurons]), ir.Shape([neurons, width])
            _forget_shapes(up, down)
