"""Prints the tables of docs/performance.md. Run it on idle cores.

pip install '.[benchmark]'
python scripts/benchmark.py [throughput methods checkpoints robots sizes overheads learners]
"""

import argparse

from benchmarks import checkpoints, learners, methods, overheads, robots, sizes, throughput

from hrleval.protocols import available_cores

SECTIONS = {
    "throughput": lambda flags: throughput.table(flags.repeats, flags.only),
    "methods": lambda flags: methods.table(flags.repeats),
    "checkpoints": lambda flags: checkpoints.table(flags.repeats),
    "robots": lambda flags: robots.table(flags.repeats),
    "sizes": lambda flags: sizes.table(flags.everything),
    "overheads": lambda flags: overheads.table(flags.repeats),
    "learners": lambda flags: learners.table(flags.repeats),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; by default all")
    add("--only", nargs="+", choices=throughput.EPISODES, help="rows of throughput")
    add("--everything", action="store_true", help="in sizes, also the jobs that take minutes")
    add("--repeats", type=int, default=3)
    flags = parser.parse_args()
    if unknown := set(flags.sections) - set(SECTIONS):
        parser.error(f"no section is called {min(unknown)}")

    print(f"On {available_cores()} cores")
    for name in flags.sections or SECTIONS:
        print()
        for line in SECTIONS[name](flags):
            print(line, flush=True)


if __name__ == "__main__":
    main()
