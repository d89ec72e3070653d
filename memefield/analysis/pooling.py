"""Loads several runs or studies as one, pooling the seeds of otherwise equal conditions."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from broker.errors import BadInput
from broker.filesystem.paths import decode_path
from memefield.analysis.conditions import (
    MIND_SOURCE_KEYS,
    PlayedCondition,
    StoredResults,
    find_varied_settings,
    format_seeds,
    load_stored_results,
)
from world.config.scenario import parse_seeds


class _Pool(NamedTuple):
    """The conditions of one label whose settings are equal, except for disjoint sets of seeds."""

    label: str
    source_index: int | None  # of the pool that `minds_from` names
    members: dict[str, PlayedCondition]  # by directory name

    def accepts_condition(
        self, label: str, source_index: int | None, condition: PlayedCondition
    ) -> bool:
        return (label, source_index) == (self.label, self.source_index) and all(
            _differ_only_in_seeds(member, condition) for member in self.members.values()
        )

    def merge_members(self) -> PlayedCondition:
        first, *_ = members = [*self.members.values()]
        seeds = (seed for member in members for seed in parse_seeds(member.settings["seeds"]))
        return first._replace(
            settings=first.settings | {"seeds": format_seeds(seeds)},
            ran_alone=all(member.ran_alone for member in members),
        )


def pool_results(paths: Sequence[Path]) -> StoredResults:
    """Return the results in `paths` as if they were one study.

    A label that several pools have gets the names of its directories, and is compared with the
    first pool of that label.
    """
    if len(paths) == 1:
        return load_stored_results(paths[0])
    results_by_directory = dict(
        zip(_get_directory_names(paths), map(load_stored_results, paths), strict=True)
    )
    pools, pool_indices = _assign_pools(results_by_directory)
    pool_counts = Counter(pool.label for pool in pools)
    labels = [
        f"{pool.label} ({' and '.join(pool.members)})"
        if pool_counts[pool.label] > 1
        else pool.label
        for pool in pools
    ]
    renamed = {key: labels[index] for key, index in pool_indices.items()}
    conditions, first_labels = {}, dict[str, str]()
    for label, pool in zip(labels, pools, strict=True):
        condition, directory = pool.merge_members(), next(iter(pool.members))
        conditions[label] = condition._replace(
            against=first_labels.get(pool.label) or renamed.get((directory, condition.against), ""),
            minds_from=renamed.get((directory, condition.minds_from), ""),
        )
        first_labels.setdefault(pool.label, label)
    runs = []
    for directory, results in results_by_directory.items():
        for run, summary in results.runs:
            lanes = [
                lane | {"label": renamed[directory, lane["label"]]} for lane in summary["lanes"]
            ]
            runs.append((run, summary | {"lanes": lanes}))
    is_complete = all(results.is_complete for results in results_by_directory.values())
    return StoredResults(
        {"name": " and ".join(results_by_directory)}, runs, conditions, is_complete
    )


def _get_directory_names(paths: Sequence[Path]) -> list[str]:
    """Return each directory's base name, or the full paths if the base names collide."""
    for path, count in Counter(path.resolve() for path in paths).items():
        if count > 1:
            raise BadInput(f"directory {path} is given twice; name different runs to compare them")
    names = [decode_path(path.resolve().name) for path in paths]
    return names if len(set(names)) == len(names) else [*map(decode_path, paths)]


def _assign_pools(
    results_by_directory: dict[str, StoredResults],
) -> tuple[list[_Pool], dict[tuple[str, str], int]]:
    """Return the pools, and the pool index of each (directory name, label)."""
    pools: list[_Pool] = []
    indices: dict[tuple[str, str], int] = {}
    for directory, results in results_by_directory.items():
        for label, condition in results.conditions.items():
            source_index = indices.get((directory, condition.minds_from))
            matches = (
                pool_index
                for pool_index, pool in enumerate(pools)
                if pool.accepts_condition(label, source_index, condition)
            )
            index = indices[directory, label] = next(matches, len(pools))
            if index == len(pools):
                pools.append(_Pool(label, source_index, {}))
            pools[index].members[directory] = condition
    return pools, indices


def _differ_only_in_seeds(first: PlayedCondition, second: PlayedCondition) -> bool:
    first_seeds, second_seeds = (
        parse_seeds(condition.settings["seeds"]) for condition in (first, second)
    )
    return not any(describe_conflicts(first, second)) and set(first_seeds).isdisjoint(second_seeds)


def describe_conflicts(first: PlayedCondition, second: PlayedCondition) -> Iterator[str]:
    """Yield each difference in settings, code or input files that prevents pooling."""
    if first.game != second.game:
        yield f"one has game = {first.game} and the other {second.game}"
        return
    for key, values in find_varied_settings({"first": first, "second": second}).items():
        yield f"one has {key} = {values['first']} and the other {values['second']}"
    for key in MIND_SOURCE_KEYS:
        first_value, second_value = first.settings.get(key), second.settings.get(key)
        if first_value != second_value:
            yield f"one has {key} = {first_value} and the other {second_value}"
    if first.custom_seats != second.custom_seats:
        yield f"one has the custom seats {first.custom_seats} and the other {second.custom_seats}"
    for name, _ in sorted(first.code_digests ^ second.code_digests):
        yield f"they played different code as {name}"
    # Different seeds may read different paths, so only one path with two digests is a conflict.
    only_first = dict(first.input_digests - second.input_digests)
    for path in sorted(only_first.keys() & dict(second.input_digests).keys()):
        yield f"they read different contents from {path}"
