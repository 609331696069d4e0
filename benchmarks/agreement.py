"""Compares the planner with the real kube-scheduler on seeded small clusters. Fails on any disagreement."""

import argparse
import sys

from tests.agreement.comparison import Tally
from tests.agreement.generator import THEMES, generate
from tests.agreement.oracle import ask_scheduler

# A control plane takes seconds to start, and the scheduler filters each pod against every node of its batch.
BATCH = 500


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=5000)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.cases)
    tally = Tally()
    for start in range(0, len(seeds), BATCH):
        for answer in ask_scheduler([generate(seed) for seed in seeds[start : start + BATCH]]):
            tally.add(answer)
        print(f"{tally.counts['cases']} cases, {len(tally.disagreements)} disagreements", file=sys.stderr)

    print(f"{'nodes in cases with':<24}{'fit':>6}{'not':>6}")
    for theme in THEMES:
        print(f"{theme:<24}{tally.themes[theme, True]:>6}{tally.themes[theme, False]:>6}")
    print()
    for name, count in sorted(tally.counts.items()):
        print(f"{name}: {count}")
    print(f"disagreements: {len(tally.disagreements)}", *tally.disagreements, sep="\n")
    return bool(tally.disagreements)


if __name__ == "__main__":
    sys.exit(main())
