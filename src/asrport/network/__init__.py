"""The FastConformer encoder in torch, written for export."""
