"""Plot accuracy against speed from the performance page's table, so that the two agree."""

from pathlib import Path

from matplotlib.figure import Figure

_TABLE_HEADER = "| Detector | Mean AP50 | 720p, one core |"


def draw_accuracy_chart(markdown_path: Path) -> Figure:
    table = markdown_path.read_text(encoding="utf-8").split(_TABLE_HEADER)[1].split("\n\n")[0]
    chart = Figure((7.5, 3.2), layout="constrained")
    axes = chart.subplots()
    for line in table.splitlines()[2:]:
        name, accuracy, latency, *_ = (cell.strip(" `") for cell in line.strip("|").split("|"))
        point, is_gpu_lpd = (
            (1000 / float(latency.removesuffix(" ms")), float(accuracy)),
            name == "gpu-lpd",
        )
        axes.scatter(
            *point, s=110 if is_gpu_lpd else 50, color="#00a844" if is_gpu_lpd else "#607080"
        )
        weight = "bold" if is_gpu_lpd else "normal"
        axes.annotate(name, point, (9, -3), textcoords="offset points", weight=weight)
    axes.set(xlabel="720p images per second, one CPU core", ylabel="Mean AP50, nine sets")
    axes.margins(0.18)
    axes.set_xlim(left=0)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    return chart
