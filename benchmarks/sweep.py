"""Time every public name beside its peer on inputs that nobody tuned to: `python -m benchmarks.sweep [PATTERN ...]`.

Patterns match cells such as "cluster.KMeans 100x30 float32". Each side runs in a process of its own, which is ended
if a step exceeds the limit. `SPRYLEARN_ISA` chooses the instruction set.
"""

import argparse
import ctypes
import fnmatch
import json
import logging
import multiprocessing
import os
import re
import statistics
import time
import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from threadpoolctl import ThreadpoolController

from .sweep_cases import cells_of, kind_of, member, public_names, steps_of
from .workload import OURS

ENOUGH_SECONDS = 0.01
LONGEST_REPEATED = 0.3  # seconds, which a first call may spend on imports
MOST_REPEATS = 30
PREPARING_SECONDS = 60
LEAST_BYTES = 1e6  # below which resident memory says nothing


class Result(NamedTuple):
    seconds: float
    finished: bool = True  # or else `seconds` is the limit
    memory: float = 0


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def peak_memory(call):
    """The resident bytes that a call adds, on Linux."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    call()
    return resident("VmHWM") - before


def best_time(call):
    times = []
    while len(times) < MOST_REPEATS and sum(times) < (ENOUGH_SECONDS if len(times) > 2 else LONGEST_REPEATED):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def serve(pipe, entrant):
    """For each cell, send each step's name and then its `Result`, and at last None or an error as bytes."""
    warnings.simplefilter("ignore")
    logging.disable()  # hmmlearn reports each refit
    while True:
        cell, kind, with_memory = pipe.recv()
        try:
            member(cell.name, entrant)
            with ThreadpoolController().limit(limits=1) if cell.form == "one thread" else nullcontext():
                for step, call in steps_of(cell, entrant, kind):
                    pipe.send(step)
                    pipe.send(Result(best_time(call), True, peak_memory(call) if with_memory else 0))
            pipe.send(None)
        except Exception as error:
            pipe.send(f"{type(error).__name__}: {str(error).strip().splitlines()[0][:100]}".encode())


class Worker:
    def __init__(self, entrant):
        self.entrant, self.process = entrant, None

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self.process:
            self.process.kill()
            self.process.join()
        self.process = None

    def run(self, cell, limit, with_memory=False):
        """Each step's `Result`, and the error that ended them, if any."""
        if not self.process:
            context = multiprocessing.get_context("forkserver")
            self.pipe, theirs = context.Pipe()
            self.process = context.Process(target=serve, args=(theirs, self.entrant))
            self.process.start()
            theirs.close()
        self.pipe.send((cell, kind_of(cell.name), with_memory))
        results = {}
        try:
            while self.pipe.poll(PREPARING_SECONDS):
                if not isinstance(step := self.pipe.recv(), str):
                    return results, step and step.decode()
                if not self.pipe.poll(limit * (1 + with_memory) + LONGEST_REPEATED):
                    results[step] = Result(limit, False)
                    break
                if isinstance(result := self.pipe.recv(), bytes):
                    return results, result.decode()
                results[step] = result
            error = None
        except EOFError:
            error = "crashed"
        self.__exit__()
        return results, error


def duration(result):
    return f"{'' if result.finished else '>'}{result.seconds * 1e3:.3g} ms".replace("e+0", "e")


def compare(cells, args):
    """Ours run first and the peers' after, so that the idle threads of one never spin beside the other."""
    with Worker(OURS) as worker:
        ours = {cell: worker.run(cell, args.limit) for cell in cells}
    known = json.loads(args.peers.read_text()) if args.peers and args.peers.exists() else {}
    with Worker("peer") as worker:
        for cell in (cell for cell in cells if str(cell) not in known):
            known[str(cell)] = worker.run(cell, args.limit)
            if args.peers:
                args.peers.write_text(json.dumps(known))
    rows, undecided = [], 0
    for cell, (results, error) in ours.items():
        theirs, their_error = known[str(cell)]
        if error and not their_error:
            print(f"Only the peer takes {cell}: {error}")
        for step in results.keys() & theirs.keys():
            mine, peer = results[step], Result(*theirs[step])
            if peer.finished or mine.seconds < peer.seconds / 2:  # or else the limit hides the ratio
                rows.append((peer.seconds / mine.seconds, f"{cell} {step}", mine, peer))
            else:
                undecided += 1
    rows.sort()
    print(f"{'cell':78}{OURS:>12}{'peer':>12}{'speed':>9}")
    for speed, title, mine, peer in rows[: args.worst]:
        bound = ">" if not peer.finished else "<" if not mine.finished else ""
        print(f"{title:78}{duration(mine):>12}{duration(peer):>12}{f'{bound}{speed:.2f}x':>9}")
    if rows:
        speeds = [row[0] for row in rows]
        print(f"{len(rows)} cells: median {statistics.median(speeds):.1f}x, {sum(s < 1 for s in speeds)} slower")
    print(f"{undecided} more undecided, where the peer passed the limit and we passed half of it")


def growth(cells, args):
    rows = []
    with Worker(OURS) as worker:
        for cell in cells:
            small, large = (worker.run(sized, args.limit, True)[0] for sized in (cell, cell._replace(n=10 * cell.n)))
            for step in small.keys() & large.keys() - {"one row"}:
                before, after = small[step], large[step]
                memory = f"{after.memory / 1e6:.0f} MB, {after.memory / max(before.memory, LEAST_BYTES):.1f}x"
                figures = f"{duration(before):>12}{duration(after):>12}"
                rows.append((after.seconds / before.seconds, f"{cell} {step}", figures, memory * after.finished))
    print(f"{'cell':78}{'time':>12}{'at 10x rows':>12}{'growth':>9}   added memory at 10x rows, and its growth")
    for ratio, title, figures, memory in sorted(rows, reverse=True)[: args.worst]:
        print(f"{title:78}{figures}{ratio:8.1f}x   {memory}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--rows", type=int, nargs="+", help="default: 100 10000 1000000, or 10000 for --growth")
    parser.add_argument("--limit", type=float, default=10, help="seconds for one step")
    parser.add_argument("--worst", type=int, default=40, help="how many cells to print")
    parser.add_argument("--peers", type=Path, help="a file that keeps the peers' times between runs")
    parser.add_argument("--growth", action="store_true", help="our time and memory at ten times the rows (Linux)")
    args = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("OPENBLAS_")]:
        del os.environ[name]
    # Not sprylearn, which keeps to one thread after a fork.
    multiprocessing.set_forkserver_preload(["benchmarks.cells", "pandas", "sklearn.ensemble", "sklearn.cluster"])

    names = public_names()
    paired = [name for name in names if member(name, "peer")]
    sizes = args.rows or ([10_000] if args.growth else [100, 10_000, 1_000_000])
    cells = [cell for n in sizes for name in paired for cell in cells_of(name, n)]
    if args.growth:
        cells = [cell for cell in cells if cell.form == "float64" and cell.d < 1000 and not cell.setting]
    if args.patterns == ["*"]:
        print("No peer:", ", ".join(name for name in names if name not in paired))
    cells = [cell for cell in cells if any(fnmatch.fnmatch(str(cell), f"*{pattern}*") for pattern in args.patterns)]
    (growth if args.growth else compare)(cells, args)


if __name__ == "__main__":
    main()
