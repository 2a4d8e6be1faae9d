"""The forms in which a quantized weight is stored, each with the operators that multiply by it."""
