"""The one import of Matplotlib, which is optional, and the text around a picture."""

from collections.abc import Sequence
from typing import Any

_MAX_LABEL_LENGTH = 30


def get_or_create_axes(ax: Any, size: tuple[float, float]) -> Any:
    """`ax`, or the axes of a new figure of this size in inches."""
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("sprylearn.plot needs Matplotlib. Install it with: pip install matplotlib") from error
    return pyplot.subplots(figsize=size, layout="constrained")[1]


def truncate_label(label: Any) -> str:
    text = str(label)
    return text if len(text) <= _MAX_LABEL_LENGTH else text[: _MAX_LABEL_LENGTH - 1] + "\N{HORIZONTAL ELLIPSIS}"


def label_axes(ax: Any, xlabel: str, ylabel: str, legend: Sequence[tuple[Any, str]] = (), title: str = "") -> Any:
    """Label the axes, and add a legend of (artist, text) pairs. No text is read as mathematics."""
    ax.set_xlabel(xlabel, parse_math=False)
    ax.set_ylabel(ylabel, parse_math=False)
    if title:
        ax.set_title(title, parse_math=False, fontsize="medium")
    ax.spines[["top", "right"]].set_visible(False)
    if legend:  # Matplotlib would drop a text that starts with an underscore
        box = ax.legend([artist for artist, _ in legend], [""] * len(legend), fontsize="small", edgecolor="none")
        for shown, (_, text) in zip(box.get_texts(), legend, strict=True):
            shown.set(text=text, parse_math=False)
    return ax
