"""Reads what NeMo saves: `.nemo` archives and Lightning checkpoints."""
