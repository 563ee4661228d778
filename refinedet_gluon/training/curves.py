"""The run's losses and validation mAP, plotted from the rows of metrics.csv."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from refinedet_gluon.evaluation.plots import create_figure


def plot_curves(
    path: Path, history: Sequence[Mapping[str, float]], terms: Sequence[str], metric_name: str
) -> None:
    epochs = [row["epoch"] for row in history]
    with create_figure(path, 10, 4) as figure:
        loss_axes, map_axes = figure.subplots(1, 2)
        for term in terms:
            loss_axes.plot(epochs, [row[term] for row in history], ".-", label=term)
        loss_axes.set(xlabel="epoch", title="Training loss per positive", ylim=(0, None))
        loss_axes.legend()
        map_axes.plot(epochs, [row["map"] for row in history], ".-")
        map_axes.set(xlabel="epoch", title=f"Validation mAP ({metric_name})", ylim=(0, 1))
        map_axes.grid(alpha=0.3)
