"""The inputs that decide whether a setting has an effect: a scenario and its user code."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

from world.config.scenario import flatten_table
from world.effects.user_code import UserCode, inspect_binding
from world.games import get_role
from world.scenarios.seat_settings import SEAT_SECTIONS, list_student_seats
from world.user_code.bindings import Binding


class Context:
    def __init__(
        self,
        scenario: Any,
        code: Mapping[str, Binding],
        user_keys: Collection[str] = (),
        seat: str = "",
    ) -> None:
        """With `seat`, only that student counts as built in."""
        self._seat = seat
        self.scenario = scenario
        self.user_keys = user_keys  # the dotted keys that the user set
        self.values: dict[str, Any] = dict(flatten_table(scenario.model_dump()))
        self._code = code

    @cached_property
    def stages(self) -> list[dict[str, Any]]:
        """With `steps`, a stage's `episodes` is the most that it can play."""
        stages = self.scenario.stages()
        if not self.scenario.counts_steps():
            return stages
        budgets = self.scenario.list_step_budgets()
        return [stage | {"episodes": steps} for stage, steps in zip(stages, budgets, strict=True)]

    @cached_property
    def played_stages(self) -> list[dict[str, Any]]:
        """The stages that are not replaced by a loaded mentor."""
        return [stage for stage in self.stages if get_stage_length(stage)]

    @cached_property
    def agents(self) -> dict[str, UserCode]:
        """By seat, the user's agents."""
        names = {seat: self.scenario.get_agent_name(seat) for seat in self.list_seats()}
        code = {name: inspect_binding(self._code.get(name)) for name in set(names.values()) if name}
        return {seat: code[name] for seat, name in names.items() if name}

    @cached_property
    def components(self) -> dict[str, UserCode]:
        """By the key that names it, the user's Learner and Transfer."""
        names = {key: self.values.get(key) for key in ("learner.kind", "transfer.method")}
        user_names = self.scenario.get_code_names(get_role(self.scenario.list_evaders()[0]))
        return {
            key: inspect_binding(self._code.get(str(name)))
            for key, name in names.items()
            if name in user_names
        }

    def split_by_seat(self, key: str) -> tuple[str, list[Context]]:
        """Return `key` without any `seats.SEAT.`, and the contexts in which its value applies."""
        if not (tables := getattr(self.scenario, "seats", None)):
            return key, [self]
        _, name, key = key.split(".", 2) if key.startswith("seats.") else ("", "", key)
        is_seat_key, contexts = key.partition(".")[0] in SEAT_SECTIONS, []
        for seat in list_student_seats(self.scenario):
            names = [
                table_name
                for table_name in (seat, get_role(seat))
                if key in dict(flatten_table(tables.get(table_name, {})))
            ]
            if name == next(iter(names), ""):
                prefixes = f"seats.{seat}.", f"seats.{get_role(seat)}."
                user_keys = [
                    user_key.removeprefix(prefix)
                    for user_key in self.user_keys
                    for prefix in prefixes
                ]
                contexts.append(
                    Context(
                        self.scenario.resolve_for_seat(seat),
                        self._code,
                        user_keys,
                        seat * is_seat_key,
                    )
                )
        return key, contexts

    def list_seats(self, role: str | None = None) -> list[str]:
        counts = self.scenario.roles()
        roles = counts if role is None else [role]
        return [f"{name}-{index}" for name in roles for index in range(counts.get(name, 0))]

    def has_built_in_agent(self, seats: Collection[str]) -> bool:
        seats = [seat for seat in seats if self._seat in ("", seat)]
        return any(seat not in self.agents or self.agents[seat].is_component for seat in seats)

    def has_agent_with(self, *names: str) -> bool:
        """Return whether a user's agent defines or reads one of the attributes `names`."""
        return any(agent.mentions(*names) for agent in self.agents.values())

    def is_read_by_user_code(self, key: str) -> bool:
        """Return whether user code can read `key`.

        An agent's `settings` are its role's part of the scenario; a Transfer's are `transfer.*`.
        """
        method = self.components.get("transfer.method")
        if method and method.mentions("settings") and key.startswith("transfer."):
            return True
        seats = [seat for seat, agent in self.agents.items() if agent.mentions("settings")]
        if any(component.mentions("config") for component in self.components.values()):
            seats += self.scenario.list_evaders()
        return any(
            key in dict(flatten_table(self.scenario.part(role))) for role in {*map(get_role, seats)}
        )


def get_stage_length(stage: Mapping[str, Any]) -> int:
    return stage.get("episodes", stage.get("batches", 0))
