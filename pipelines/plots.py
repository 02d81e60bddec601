"""Draw the plots that tasks and methods describe."""

from matplotlib.figure import Figure

from faast_core.protocols import Plot


def draw(plot: Plot) -> Figure:
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    for label, (x, y) in plot.lines.items():
        axes.plot(x, y, label=label, marker="o" if 2 < len(x) < 40 else None)
    axes.set(title=plot.title, xlabel=plot.x_label, ylabel=plot.y_label)
    axes.set(xscale="log" if plot.log_x else "linear", yscale="log" if plot.log_y else "linear")
    axes.grid(alpha=0.3)
    if len(plot.lines) > 1:
        axes.legend()
    return figure
