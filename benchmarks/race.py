"""Race sprylearn against the installed peers: `python -m benchmarks.race [--write] [PATTERN ...]`.

Each entrant runs in a process of its own, and its best time counts. `--write` puts the results into the
table in `docs/performance.md` and redraws the chart from that table.
"""

import argparse
import fnmatch
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from .workload import OURS, all_workloads

DOCS = Path(__file__).parent.parent / "docs"
TABLE = re.compile(r"(?<=<!-- races -->\n).*?(?=<!-- end of races -->)", re.DOTALL)
HEADER = "| Workload | sprylearn (ms) | Fastest peer | Its time (ms) | Speed | Quality: ours, the peer's |\n"
HEADER += "|---|--:|---|--:|--:|---|\n"


def measure(workload, entrant):
    inputs = workload.data()
    call, times = workload.call(entrant, inputs), []
    while (sum(times) < 1 and len(times) < 200) or (len(times) < 2 and sum(times) < 3):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), float(workload.quality(result, *inputs))


def measure_apart(name, entrant, limit):
    """The entrant's time and quality, or None if it is not installed, refuses the work or is too slow."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS_")}
    command = [sys.executable, "-W", "ignore", "-m", __spec__.name, "--entrant", entrant, name]
    try:
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=limit)
    except subprocess.TimeoutExpired:
        print(f"    {entrant:20} no result in {limit} s")
        return None
    if done.returncode:
        print(f"    {entrant:20} {(done.stderr.strip().splitlines() or ['crashed'])[-1][:90]}")
        return None
    seconds, quality = json.loads(done.stdout.splitlines()[-1])
    print(f"    {entrant:20} {seconds * 1e3:10.2f} ms   {quality:.4g}", flush=True)
    return seconds, quality


def race(workload, limit):
    """The workload's row of the table, or None if no peer ran."""
    print(f"{workload.name} ({workload.quality_name})")
    entrants = (OURS, *workload.drop_ins, *workload.others)
    results = {entrant: result for entrant in entrants if (result := measure_apart(workload.name, entrant, limit))}
    ours = results.pop(OURS)
    if not results:
        return None
    peer = min(results, key=results.get)
    seconds, quality = results[peer]
    print(f"    => {seconds / ours[0]:.1f}x")
    times = [f"{float(f'{value * 1e3:.3g}'):g}" for value in (ours[0], seconds)]
    qualities = f"{workload.quality_name} {ours[1]:.4g}, {quality:.4g}"
    return [workload.name, times[0], peer, times[1], f"{seconds / ours[0]:.1f}x", qualities]


def write(new_rows, order):
    page = (DOCS / "performance.md").read_text(encoding="utf-8")
    old_rows = [line[2:-2].split(" | ") for line in TABLE.search(page)[0].splitlines()[2:]]
    by_name = {row[0]: row for row in old_rows + new_rows}
    rows = [by_name[name] for name in order if name in by_name]
    table = HEADER + "".join(f"| {' | '.join(row)} |\n" for row in rows)
    (DOCS / "performance.md").write_text(TABLE.sub(lambda _: table, page), encoding="utf-8")
    draw(rows)


def draw(rows):
    from matplotlib.figure import Figure

    half, speeds = (len(rows) + 1) // 2, [float(row[4][:-1]) for row in rows]
    figure = Figure(figsize=(11, 0.8 + 0.19 * half), layout="constrained")
    for axes, part in zip(figure.subplots(1, 2), (slice(half), slice(half, None)), strict=True):
        for place, (row, speed) in enumerate(zip(rows[part], speeds[part], strict=True)):
            axes.barh(row[0], speed - 1, left=1, color="#2a78b5" if speed >= 2 else "#d9822b")
            axes.text(1.04 * max(speed, 1), place, f"{row[4]} {row[2]}", fontsize=8, va="center")
        axes.set(xscale="log", xlim=(min(0.9, *speeds), 8 * max(speeds)), ylim=(half - 0.4, -0.6))
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.xaxis.set_minor_formatter("")
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Speed relative to the fastest peer (orange: under 2x)")
    figure.savefig(DOCS / "speed.png", dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--write", action="store_true")
    parser.add_argument("--limit", type=int, default=20, help="seconds for one entrant")
    parser.add_argument("--entrant", help=argparse.SUPPRESS)
    args, workloads = parser.parse_args(), all_workloads()
    if args.entrant:
        print("\n" + json.dumps(measure(workloads[args.patterns[0]], args.entrant)))
        return
    chosen = [name for name in workloads if any(fnmatch.fnmatch(name, pattern) for pattern in args.patterns)]
    rows = [row for name in chosen if (row := race(workloads[name], args.limit))]
    if args.write:
        write(rows, workloads)


if __name__ == "__main__":
    main()
