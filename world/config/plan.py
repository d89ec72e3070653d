"""A plan: the scenarios of one run, expanded into lanes and seats."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple

from broker.errors import BadInput
from broker.message import Message
from world.config.provenance import Provenance
from world.config.scenario import MAX_LANES, MAX_SEED, Scenario, parse_seeds


class Lane(NamedTuple):
    """One scenario with one seed: an independent repetition within a run."""

    scenario: Any  # the game's subclass of Scenario
    seed: int


class Plan:
    """Scenarios can share a run if they have the same run key, and different labels."""

    def __init__(
        self, scenarios: Sequence[Scenario], provenances: Sequence[Provenance] = ()
    ) -> None:
        first = scenarios[0]
        self.scenarios = list(scenarios)
        self.provenances = provenances  # by scenario, in a plan that `load_plan` returned
        self.game = first.game
        self.code: Mapping[str, object] = {}  # the user's objects that the world needs, by name
        self.clock = first.clock
        self.counts_steps = first.counts_steps()
        self.trials = False  # whether this is the copy that plays evaluation episodes
        self.training_game: Any = None  # set by a game whose evaluation copies its state
        # Set if the world is replayed from a log: returns its messages of the current tick, from
        # evaluation if the argument is true, and otherwise from training.
        self.get_logged_messages: Callable[[bool], Iterable[Message]] | None = None
        self.lanes = [
            Lane(scenario, seed) for scenario in scenarios for seed in parse_seeds(scenario.seeds)
        ]
        if any(scenario.get_run_key() != first.get_run_key() for scenario in scenarios):
            raise BadInput(
                "scenarios that share a run need the same game, clock settings and learner.kind, "
                "the same unit of length (steps or episodes), "
                "and for a learner of your own the same params; compare others in a study"
            )
        if len(self.lanes) > MAX_LANES:
            raise BadInput(f"{len(self.lanes)} lanes are more than a run can carry ({MAX_LANES})")
        if len({(lane.scenario.label, lane.seed) for lane in self.lanes}) < len(self.lanes):
            raise BadInput("scenarios that share a run and a seed need different labels")

        seat_counts = {
            role: max(scenario.roles()[role] for scenario in scenarios) for role in first.roles()
        }
        seats_by_role = {
            role: [f"{role}-{n}" for n in range(count)] for role, count in seat_counts.items()
        }
        self.seats = [seat for seats in seats_by_role.values() for seat in seats]
        evaders = max((scenario.list_evaders() for scenario in scenarios), key=len)
        self.sides = (evaders, seats_by_role.get(first.pursuer, []))

    def copy_for_evaluation(self) -> Plan:
        """Return a plan of the same lanes for evaluation, with seeds above any training seed."""
        plan = copy(self)
        plan.lanes = [Lane(scenario, seed + MAX_SEED + 1) for scenario, seed in self.lanes]
        plan.trials, plan.counts_steps = True, False
        return plan

    def build_welcome(self, seat: str, minds: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Return the body of the welcome of `seat`, which is all that it knows of the run.

        `minds` has, by seat, the mind that each lane starts from.
        """
        indices = {id(scenario): index for index, scenario in enumerate(self.scenarios)}
        return {
            "game": self.game,
            "seat": seat,
            "seats": self.seats,
            "talk_rounds": self.clock.talk_rounds,
            "scenarios": [scenario.describe_seat(seat) for scenario in self.scenarios],
            "lanes": [(indices[id(scenario)], seed) for scenario, seed in self.lanes],
            "minds": minds.get(seat) if minds else None,
            "agent": self.scenarios[0].get_agent_name(seat) or None,
        }

    def estimate_log_bytes(self) -> int:
        return sum(lane.scenario.estimate_log_bytes() for lane in self.lanes)
