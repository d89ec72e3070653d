"""`python -m tests.layouts.draws COUNT [--first SEED]`: no result depends on its layout.

Each draw plays a seeded experiment in two layouts, and compares their fingerprints, counters,
episodes, measures, costs and saved minds. A split study's report is compared too.
"""

import argparse
import io
import random
import sys
import tempfile
from collections import Counter
from contextlib import redirect_stderr
from pathlib import Path

from broker.errors import BadInput
from tests.layouts.cases import draw_case
from tests.layouts.layouts import Experiment, collect_outcomes, collect_report_tables

# Relative frequencies. The last two layouts are the slowest.
LAYOUT_WEIGHTS = {
    "alone": 28,
    "among_others": 36,
    "with_resumes": 28,
    "in_processes": 4,
    "as_split_study": 4,
}


def check_draw(seed, directory, layout=None):
    """Compare two layouts of the first case from `seed` that is accepted. Return the layout."""
    rng = random.Random(seed)
    layout = layout or rng.choices([*LAYOUT_WEIGHTS], [*LAYOUT_WEIGHTS.values()])[0]
    for attempt in range(100):
        (attempt_directory := directory / str(attempt)).mkdir()
        experiment = Experiment(draw_case(rng), attempt_directory)
        try:
            reference = experiment.play_together()
            others = getattr(experiment, f"play_{layout}")(rng, reference)
        except BadInput:  # the case or its companion has incompatible settings
            continue
        expected, actual = collect_outcomes([reference]), collect_outcomes(others)
        if layout == "as_split_study":
            expected |= collect_report_tables(reference)
            actual |= collect_report_tables(*others)
        differing = [name for name in expected | actual if expected.get(name) != actual.get(name)]
        assert not differing, (
            f"draw {seed}, {layout}: {differing} differ for {experiment.case}; "
            + _describe_difference(expected.get(differing[0]), actual.get(differing[0]))
        )
        return layout
    raise AssertionError(f"draw {seed}, {layout}: every case was refused")


def _describe_difference(expected, actual):
    if isinstance(expected, dict) and isinstance(actual, dict):
        key = next(key for key in expected | actual if expected.get(key) != actual.get(key))
        return f"{key}: {_describe_difference(expected.get(key), actual.get(key))}"
    if isinstance(expected, list) and isinstance(actual, list):
        expected, actual = set(expected) - set(actual), set(actual) - set(expected)
    return f"expected {expected!r:.300}, got {actual!r:.300}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0)
    options, counts = parser.parse_args(), Counter()
    for seed in range(options.first, options.first + options.count):
        with tempfile.TemporaryDirectory() as directory, redirect_stderr(io.StringIO()):
            try:
                counts[check_draw(seed, Path(directory))] += 1
            except Exception as error:
                counts["failed"] += 1
                print(f"{seed}: {type(error).__name__}: {error}", flush=True)
    print(", ".join(f"{count} {name}" for name, count in counts.most_common()))
    sys.exit(bool(counts["failed"]))


if __name__ == "__main__":
    main()
