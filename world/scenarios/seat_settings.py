"""`seats.SEAT.KEY`: a learner's, exploration's or method's setting for one seat or role."""

from collections.abc import Mapping
from typing import Any

from broker.errors import BadInput
from world.config.scenario import flatten_table
from world.games import get_role
from world.transfer import METHODS

SEAT_SECTIONS = ("learner", "falcon", "table", "dqn", "samples", "exploration", "transfer")
_TEAM_KEYS = ("transfer.endings", "transfer.intents")  # partners must agree on these


def list_student_seats(scenario: Any) -> list[str]:
    return [*scenario.list_evaders(), *["mentor-0"] * scenario.count_mentors()]


def list_method_group(scenario: Any, seat: str) -> list[str]:
    """Return the students that have the same transfer method as `seat`."""
    method = scenario.resolve_for_seat(seat).transfer.method
    return [
        s for s in scenario.list_evaders() if scenario.resolve_for_seat(s).transfer.method == method
    ]


def describe_group(scenario: Any, seat: str) -> dict[str, Any]:
    """Return the settings that tell `seat` with which seats it may exchange advice."""
    group, transfer = list_method_group(scenario, seat), scenario.resolve_for_seat(seat).transfer
    first_episodes = [scenario.resolve_for_seat(peer).transfer.first_episode for peer in group]
    is_later = transfer.first_episode > min(first_episodes, default=transfer.first_episode)
    has_mentor = len(scenario.stages()) > 1 or (
        scenario.resolve_for_seat("mentor-0").transfer.method == transfer.method
    )
    return {
        "method_group": group + ["mentor-0"] * has_mentor,
        # 0 if partners start together, as a pushed message may arrive just before that episode.
        "first_taught_episode": transfer.first_episode * is_later,
    }


def check_seat_settings(scenario: Any) -> None:
    """Raise BadInput unless each `seats` table names a student, and the seats are compatible."""
    roles = dict.fromkeys([*map(get_role, scenario.list_evaders()), "mentor"])
    for name, table in scenario.seats.items():
        if name not in roles and get_role(name) not in roles:
            expected = ", ".join([*roles, *scenario.list_evaders()])
            raise BadInput(f"seats.{name}: {name!r} is no student's seat or role; name {expected}")
        _check_keys(scenario, name, table)
        scenario.resolve_for_seat(name)
    scenarios_by_seat = {
        seat: scenario.resolve_for_seat(seat) for seat in list_student_seats(scenario)
    }
    shapes = {
        seat: seat_scenario.describe_mind_shape(saving=True)
        for seat, seat_scenario in scenarios_by_seat.items()
    }
    for seat in scenario.list_evaders():
        method = scenarios_by_seat[seat].transfer.method
        if len(scenario.stages()) > 1 and shapes[seat] != shapes["mentor-0"]:
            raise BadInput(
                f"a curriculum's mentor takes over the mind of {seat}, which is for "
                f"{shapes[seat]}; expected {shapes['mentor-0']}. Give all seats that learner"
            )
        if scenario.minds.use == "teacher" and method not in (
            "none",
            scenarios_by_seat["mentor-0"].transfer.method,
        ):
            raise BadInput(
                f"{seat} asks by {method!r}, and mentor-0 answers by another method; set "
                f'transfer.method = "{method}", and "none" for each seat that is not to ask'
            )
        group = [s for s in list_method_group(scenario, seat) if get_role(s) == get_role(seat)]
        has_method_override = any(
            "method" in scenario.seats.get(key, {}).get("transfer", {})
            for key in (seat, get_role(seat))
        )
        if (
            has_method_override
            and method in METHODS
            and METHODS[method].requirement == "partners"
            and len(group) < 2
        ):
            raise BadInput(
                f"transfer.method = {method!r} needs partners, and no other {get_role(seat)} than "
                f"{seat} has that method"
            )


def _check_keys(scenario: Any, name: str, table: Mapping[str, Any]) -> None:
    for key, _ in flatten_table(table):
        is_shared = key in _TEAM_KEYS or (key == "samples" and "batches" in scenario.stages()[0])
        if is_shared or key.partition(".")[0] not in SEAT_SECTIONS:
            raise BadInput(
                f"seats.{name}.{key} cannot differ by seat; set {key} for all. A seat has its own "
                f"{', '.join(SEAT_SECTIONS)}, apart from {' and '.join(_TEAM_KEYS)}"
            )
