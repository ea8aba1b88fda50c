"""Attention as a heat map. Needs matplotlib, which is an extra."""

import importlib.util
import io
import warnings

from s2s.data.vocab import EOS, SPECIALS
from s2s.inference.results import Translation

_CELL = 0.3  # inches
_MAX_LABELS = 120  # on an axis


def is_available() -> bool:
    return importlib.util.find_spec("matplotlib") is not None


def heat_map(translation: Translation) -> bytes:
    """Returns a PNG picture, with the source along the top and the output down the side."""
    from matplotlib.figure import Figure

    attention = translation.attention
    assert attention is not None
    rows, columns = attention.shape
    width, height = (_CELL * min(max(count, 2), _MAX_LABELS) for count in (columns, rows))
    figure = Figure(figsize=(width, height), dpi=90)
    axes = figure.add_axes((0, 0, 1, 1))
    if attention.size:
        axes.imshow(attention, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    for axis, tokens, count in (
        (axes.xaxis, translation.source_tokens, columns),
        (axes.yaxis, translation.tokens, rows),
    ):
        labels, ticks = [*tokens, SPECIALS[EOS]], range(0, count, 1 + count // (_MAX_LABELS + 1))
        axis.set_ticks(ticks, [labels[k][:30] for k in ticks], parse_math=False)
    axes.xaxis.tick_top()
    axes.tick_params(length=0)
    axes.tick_params("x", labelrotation=90)
    picture = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(Glyph|Matplotlib currently)")  # scripts that the font lacks show as boxes
        figure.savefig(picture, format="png", bbox_inches="tight")
    return picture.getvalue()
