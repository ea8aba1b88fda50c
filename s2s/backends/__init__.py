"""The few primitives that the model is written in: a plain version of each, and a fast one.

Shapes, here and in the model: B sentences, S source positions, T target positions, K hypotheses a
sentence, N rows (B * K, or real tokens), E embedding, H hidden and A attention size, V vocabulary.
"""

from s2s.backends.fused import FusedBackend
from s2s.backends.reference import Backend


def get_backend(name: str) -> Backend:
    return Backend() if name == "reference" else FusedBackend()
