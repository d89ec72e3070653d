"""Records which version of user code played a run from which tick: `code` in summary.json."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from broker.message import WORLD
from world.config.plan import Plan
from world.user_code.bindings import Binding, Signature
from world.user_code.requirements import get_required_names

type CodeHistoryEntry = dict[
    str, Any
]  # a signature, with its `name` and `from_tick`, -1 at the start
_UNKNOWN_SIGNATURE = {"object": "", "digest": ""}  # for an actor that reports none


def iter_active_signatures(
    plan: Plan, actors: Mapping[str, Mapping[str, Any]], code: Mapping[str, Binding]
) -> Iterator[tuple[str, Signature]]:
    """Yield (name, signature) for each name that each process requires.

    The signature that an actor reports takes precedence over `code`, since it is of what the actor
    loaded.
    """
    for process_name in (WORLD, *plan.seats):
        actor, agent = actors.get(process_name, {}), plan.scenarios[0].get_agent_name(process_name)
        for name in sorted(get_required_names(plan, process_name)):
            reported_signature = (name == agent and actor.get("agent")) or actor.get(
                "code", {}
            ).get(name)
            yield (
                name,
                reported_signature
                or (code[name].signature if name in code else _UNKNOWN_SIGNATURE),
            )


def _get_latest_digests(history: Sequence[CodeHistoryEntry], name: str) -> set[str]:
    """Return the latest digests of `name`: several only if seats have different versions."""
    entries = [entry for entry in history if entry["name"] == name]
    return {entry["digest"] for entry in entries if entry["from_tick"] == entries[-1]["from_tick"]}


def extend_code_history(
    history: Sequence[CodeHistoryEntry],
    active_signatures: Iterable[tuple[str, Signature]],
    tick: int,
) -> list[CodeHistoryEntry]:
    """Return `history` with entries from `tick` for the `active_signatures` that have changed."""
    signatures_by_name: dict[str, dict[str, Signature]] = {}
    for name, signature in active_signatures:
        signatures_by_name.setdefault(name, {})[signature["digest"]] = signature
    # Entries from `tick` onwards were rolled back or never played.
    history = [entry for entry in history if entry["from_tick"] < tick]
    return history + [
        {"name": name, **signature, "from_tick": tick}
        for name, signatures in signatures_by_name.items()
        if signatures.keys() != _get_latest_digests(history, name)
        for signature in signatures.values()
    ]


def find_changed_names(
    history: Sequence[CodeHistoryEntry], code: Mapping[str, Signature]
) -> list[str]:
    """Return the names in `code` whose digest differs from the latest one in `history`."""
    return [
        name
        for name, signature in code.items()
        if (previous_digests := _get_latest_digests(history, name) - {""})
        and signature["digest"] not in previous_digests
    ]
