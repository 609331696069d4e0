"""Compares the planner with the real kube-scheduler on seeded small clusters. Fails on any disagreement."""

import argparse
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from tests.agreement.comparison import Tally, compare
from tests.agreement.generator import ALL_THEMES, generate

# A control plane takes seconds to start, and the scheduler filters each pod against every node of its batch.
BATCH = 500


def compare_seeds(seeds):
    return compare([generate(seed) for seed in seeds])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=11_000, help="seeds to try, of which a few are not modelled")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2, help="control planes that run at once")
    options = parser.parse_args()
    if options.cases < 1 or options.jobs < 1 or options.first_seed < 0:
        parser.error("--cases and --jobs must be at least 1, and --first-seed at least 0")
    # The control plane is written in Go, and otherwise spends much of its short life collecting garbage.
    os.environ.setdefault("GOGC", "400")
    seeds = range(options.first_seed, options.first_seed + options.cases)
    batches = [seeds[start : start + BATCH] for start in range(0, len(seeds), BATCH)]
    tally, started = Tally(), time.monotonic()
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for part in pool.map(compare_seeds, batches):
            tally.merge(part)
            print(f"{tally.counts['compared']} compared, {len(tally.disagreements)} disagreements", file=sys.stderr)

    print(f"{'nodes in cases with':<24}{'fit':>6}{'not':>6}")
    for theme in ALL_THEMES:
        print(f"{theme:<24}{tally.themes[theme, True]:>6}{tally.themes[theme, False]:>6}")
    print()
    for name, count in sorted(tally.counts.items()):
        print(f"{name}: {count}")
    print(f"seconds: {time.monotonic() - started:.0f}")
    print(f"disagreements: {len(tally.disagreements)}", *tally.disagreements, sep="\n")
    return bool(tally.disagreements)


if __name__ == "__main__":
    sys.exit(main())
