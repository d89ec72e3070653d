"""What is pinned of a run, read through the public API so that any release can compute it."""

import json
from pathlib import Path

EXPECTED = json.loads(Path(__file__).with_name("expected.json").read_text())
# Where a fault of the release moved a result, corrections.json has the right one and the reason.
for correction in json.loads(Path(__file__).with_name("corrections.json").read_text()):
    for group in correction.keys() - {"reason"}:
        for name, outcome in correction[group].items():
            EXPECTED[group][name]["outcome"] = outcome
SEAT_COUNTS = ("advice_used", "categories", "states", "predictions", "stale_count", "warnings")
NEW_MEASURES = {"advice_reused", "prediction_accuracy"}  # that the release did not have


def get_outcome(results):
    """Return each lane's fingerprint, and the totals of the seats' counters and of the measures."""
    lanes, measures = results.summary["lanes"], results.measures
    seats = [seat for lane in lanes for seat in lane["seats"].values()]
    totals = {name: sum(seat.get(name, 0) for seat in seats) for name in SEAT_COUNTS}
    for name in sorted(set(measures["name"]) - NEW_MEASURES):
        totals[name] = round(measures.filter(name=name)["value"].sum(), 6)
    return {
        "fingerprints": [lane["fingerprint"] for lane in lanes],
        "totals": {name: total for name, total in totals.items() if total},
    }


def select_code_arguments(case):
    """Return the arguments of a case that a resume or a repeat needs again."""
    arguments = case["arguments"]
    return {key: arguments[key] for key in ("agents", "code", "world") if key in arguments}
