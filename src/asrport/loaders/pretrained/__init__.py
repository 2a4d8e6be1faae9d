"""Reads what transformers saves with `save_pretrained`."""
