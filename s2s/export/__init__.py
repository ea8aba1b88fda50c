"""Writes a model as one ONNX file. `runtime.py` runs such a file, and is meant to be copied."""
