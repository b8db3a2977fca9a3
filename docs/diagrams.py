"""Redraw the two diagrams that open the manual: `python docs/diagrams.py`."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

BLUE, GREY, ORANGE = "#dcebf7", "#eeeeee", "#fde8d0"

KINDS = {
    "Every row\nhas a label": {
        "Predict a class or a number": "linear_model  svm  tree  ensemble  neighbors\n"
        "naive_bayes  discriminant_analysis  neural_network",
    },
    "A few rows\nhave labels": {"Learn from the others too": "semi_supervised"},
    "No labels": {
        "Find groups": "cluster  mixture",
        "Find fewer columns": "decomposition",
        "Find the unusual": "svm (SVDD, OneClassSVM)",
        "Model sequences and dependence": "hmm  graphical",
    },
    "Baskets": {"Find what goes together": "association"},
    "Rewards": {"Learn what to do": "reinforcement"},
}


def canvas(width: float, height: float) -> Any:
    ax = Figure(figsize=(width, height)).add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
    ax.axis("off")
    return ax


def box(ax: Any, x: float, y: float, text: str, colour: str) -> Any:
    frame = {"boxstyle": "round,pad=0.5", "facecolor": colour, "edgecolor": "0.6"}
    return ax.text(x, y, text, ha="center", va="center", fontsize=10, bbox=frame)


def arrow(ax: Any, first: Any, second: Any) -> None:
    style = {"arrowstyle": "-|>", "color": "0.4", "patchA": first.get_bbox_patch(), "patchB": second.get_bbox_patch()}
    ax.annotate("", second.get_position(), first.get_position(), arrowprops=style, zorder=4)


def kinds() -> Any:
    ax, y = canvas(9, 4.5), 0.45
    for data, aims in KINDS.items():
        source = box(ax, 0.75, y + 0.24 * (len(aims) - 1), data, ORANGE)
        for aim, modules in aims.items():
            arrow(ax, source, box(ax, 3.3, y, aim, BLUE))
            ax.text(4.8, y, modules, va="center", family="monospace", fontsize=9.5)
            y += 0.48
        y += 0.08
    return ax


def workflow() -> Any:
    ax = canvas(9.6, 2.5)
    table = box(ax, 0.6, 1.25, "A raw\ntable", ORANGE)
    train, test = box(ax, 2.05, 0.6, "Training\nrows", ORANGE), box(ax, 2.05, 1.95, "Test rows,\nset aside", ORANGE)
    folds = box(ax, 4.4, 0.6, "compare, tune\nencode, fit and score\nwithin each fold", BLUE)
    best = box(ax, 6.85, 0.6, "The best model,\nrefitted to all\ntraining rows", GREY)
    predict, score = (
        box(ax, 6.85, 1.95, "predict, once", BLUE),
        box(ax, 8.7, 1.95, "evaluate:\nthe held-out score", GREY),
    )
    steps = [(table, train), (table, test), (train, folds), (folds, best), (best, predict), (test, predict)]
    for first, second in [*steps, (predict, score), (best, box(ax, 8.7, 0.6, "save", BLUE))]:
        arrow(ax, first, second)
    return ax


for picture in (kinds, workflow):
    picture().figure.savefig(Path(__file__).with_name(f"{picture.__name__}.png"), dpi=100)
