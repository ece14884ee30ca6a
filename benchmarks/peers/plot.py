"""Draws the comparison. It is a script, because matplotlib is in the peers' environment."""

import json
import sys

from matplotlib.figure import Figure


def draw(path, *, steps, ours, floor, figures):
    names = sorted(figures, key=lambda name: (name != floor, name != ours, figures[name]["cpu_ms"]))
    colours = [{ours: "#2563c9", floor: "#d0d4da"}.get(name, "#7d8590") for name in names]
    figure = Figure(figsize=(10, 3), layout="constrained")
    figure.suptitle(
        f"{steps} steps, each one model call and one 8,192-character tool result. Lower is better."
    )
    cpu, history = figure.subplots(1, 2, sharey=True)
    for panel, key, unit in ((cpu, "cpu_ms", "ms"), (history, "history_kb", "KB")):
        values = [figures[name][key] for name in names]
        labels = [f"{value:,.{1 if value < 10 else 0}f} {unit}" for value in values]
        panel.bar_label(panel.barh(names, values, height=0.65, color=colours), labels, padding=4)
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(axis="y", length=0)
    cpu.invert_yaxis()
    cpu.margins(x=0.18)
    cpu.set_xlabel("Worker CPU a step (ms)")
    history.set(xscale="log", xlim=(0.5, 1000), xlabel="History a step (KB, log scale)")
    history.xaxis.set_major_formatter("{x:,g}")
    figure.savefig(path, dpi=150)


if __name__ == "__main__":
    draw(sys.argv[1], **json.loads(sys.argv[2]))
