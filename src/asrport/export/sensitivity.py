"""Measures how far an error in each product's result moves the encoder's output.

For random signs r, the gradient g of r · output with respect to a result y has
E[g²] = |∂output/∂y|², so one backward pass serves every product. The same holds for a weight,
whose gradient is xᵀg. Only one layer is in memory at a time: its input is kept from the forward
pass, and it is run again on the way back.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from asrport.contract.weights import Probe, Sensitivity
from asrport.export.folding import FoldedWeights
from asrport.export.measuring import empty_modules, fast_products, load_part, through_head
from asrport.network.encoder import Layer
from asrport.network.layers import Projection


def _harms(product: Projection, rows: Tensor, gradient: Tensor, probe: Probe) -> Tensor:
    """[outputs], from the product's input [frames, inputs] and its result's [frames, outputs]."""
    rows, gradient, energy = rows.float(), gradient.float(), product.weight.square()
    if not probe.of_weights:
        return gradient.square().sum(0) * (rows.var(0, correction=0) @ energy)
    if product.bias is not None:  # the quantizers cancel the error of the mean input
        rows = rows - rows.mean(0)
    with fast_products():
        at_weight = rows.T @ gradient
    return (at_weight.float().square() * energy).sum(0)


def _back_through(
    layer: Layer, shared: tuple[Tensor, ...], rows: Tensor, gradient: Tensor, probe: Probe
) -> tuple[Tensor, dict[str, Tensor]]:
    """The gradient at the layer's input, and the harm of each column of each of its products."""
    products = {name: m for name, m in layer.named_modules() if isinstance(m, Projection)}
    seen: dict[Projection, tuple[Tensor, Tensor]] = {}

    def keep(product: Projection, inputs: tuple[Tensor, ...], result: Tensor) -> None:
        seen[product] = (inputs[0].detach(), result.requires_grad_())

    hooks = [product.register_forward_hook(keep) for product in products.values()]
    with torch.enable_grad(), fast_products():
        (output,) = layer(*shared, rows.requires_grad_())
    for hook in hooks:
        hook.remove()
    results = [seen[product][1] for product in products.values()]
    norms = gradient.norm(dim=1, keepdim=True).clamp(min=1e-30)
    gradient = gradient * (probe.gradient_cap * norms.median() / norms).clamp(max=1)
    gradient, *at_results = torch.autograd.grad(output, [rows, *results], gradient)
    harms = {
        name: _harms(product, seen[product][0], at_result, probe)
        for (name, product), at_result in zip(products.items(), at_results, strict=True)
    }
    return gradient, harms


def measure_sensitivity(
    weights: FoldedWeights, batches: list[Tensor], probe: Probe
) -> Iterator[dict[str, Sensitivity]]:
    """Yields twice for each layer: nothing on the way forward, its products on the way back.

    batches: [windows, frames, mels] each.
    """
    encoder, layer = empty_modules(weights.spec)
    parts = [part for part in weights.parts if part.startswith("layers.")]
    load_part(encoder.subsampling, "subsampling", weights.part("subsampling"))
    prepared = [encoder.prepare(b, torch.full((len(b),), b.shape[1])) for b in batches]
    shared, inputs = [item[0] for item in prepared], [[item[1] for item in prepared]]
    for part in parts:
        load_part(layer, part, weights.part(part))
        with fast_products():
            pairs = zip(shared, inputs[-1], strict=True)
            inputs.append([layer(*same, rows)[0] for same, rows in pairs])
        yield {}
    load_part(encoder.head, "head", weights.part("head"))
    generator, gradients = torch.Generator().manual_seed(0), list[Tensor]()
    for rows in inputs.pop():
        with torch.enable_grad():
            output = through_head(encoder, weights.spec, rows.requires_grad_())
        signs = torch.randn(output.shape, generator=generator).sign()
        gradients += torch.autograd.grad(output, rows, signs)
    for part in reversed(parts):
        load_part(layer, part, weights.part(part))
        steps = zip(shared, inputs.pop(), gradients, strict=True)
        results = [_back_through(layer, *step, probe) for step in steps]
        gradients = [gradient for gradient, _ in results]
        yield {
            f"{part}.{name}": Sensitivity(
                torch.stack([harms[name] for _, harms in results]).sum(0).numpy(),
                inputs=len(layer.get_parameter(f"{name}.weight")),
            )
            for name in results[0][1]
        }
