"""The actor interface: a state machine that receives a round's messages and returns its replies."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from agents.core.errors import check_state_keys
from agents.core.measure_buffer import MeasureBuffer
from agents.core.params import Params
from broker.filesystem.storage import copy_arrays, pack_arrays, unpack_arrays
from broker.jit.counter_rng import derive_stream_key
from broker.message import Message
from world.games import get_role, get_scenario_class, get_seat_index


class ActorConfig(NamedTuple):
    """The configuration of one seat, from the world's `welcome` frame."""

    game: str
    seat: str
    seats: Sequence[str]
    talk_rounds: int
    seeds: list[int]  # by lane
    settings: list[dict[str, Any]]  # by lane: this seat's part of the scenario
    minds: Sequence[bytes | None]  # by lane: a saved mind to begin with
    measures: MeasureBuffer
    code: Mapping[str, Any] = {}  # the user's objects, by the names that the settings use
    # If given, it is called with ACT rows of what each step would play unadvised.
    on_intended: Callable[[np.ndarray], None] | None = None
    # If given, it is called in training with the `opponents.accuracy.CHECKED_PREDICTION` rows
    # of each tick that has any: a student's own predictions and its teachers', once it has seen the
    # opponent's action. The share of them that is right in an episode is `prediction_accuracy`.
    on_prediction: Callable[[np.ndarray], None] | None = None

    @classmethod
    def from_welcome(cls, body: Mapping[str, Any]) -> ActorConfig:
        seeds = [seed for _, seed in body["lanes"]]
        settings = [body["scenarios"][index] for index, _ in body["lanes"]]
        minds = body.get("minds") or [None] * len(seeds)
        head = (body[name] for name in ("game", "seat", "seats", "talk_rounds"))
        return cls._make((*head, seeds, settings, minds, MeasureBuffer(len(seeds)), {}, None, None))

    @property
    def role(self) -> str:
        return get_role(self.seat)

    @property
    def index(self) -> int:  # type: ignore[override]
        return get_seat_index(self.seat)

    @property
    def boards(self) -> int:
        """The maximum board count over all lanes."""
        return max(settings.get("boards", 1) for settings in self.settings)

    @property
    def params(self) -> list[dict[str, Any]]:
        """By lane, the scenario's `params`: user-defined values for the user's code."""
        read_keys = self.measures.params_read
        return [Params(settings.get("params", {}), read_keys) for settings in self.settings]

    def list_seats(self, role: str) -> list[str]:
        return [seat for seat in self.seats if get_role(seat) == role]

    def list_students(self) -> list[str]:
        students = self.settings[0].get("students")
        return list(students or self.list_seats(get_scenario_class(self.game).evader))

    def get_team(self) -> Mapping[str, Any]:
        """Return the team whose `seats` include this seat. A mentor gets the first team."""
        teams = self.settings[0].get("teams") or [{"seats": self.list_seats(self.role)}]
        return next((team for team in teams if self.seat in team["seats"]), teams[0])

    def list_partners(self) -> tuple[str, ...]:
        team = self.get_team()["seats"]
        return tuple(seat for seat in team if seat != self.seat and self.seat in team)

    def list_peers(self) -> list[str]:
        return self.list_students() + self.list_seats("mentor")

    def list_ranked_seats(self) -> list[str]:
        """Return the students whose fitness this seat tracks, including itself."""
        has_partners = getattr(get_scenario_class(self.game), "has_partners", False)
        return list(self.get_team()["seats"]) * (has_partners and self.seat in self.list_students())

    def make_stream_keys(self, *names: str) -> list[int]:
        """Return, by lane, the key of this seat's random stream with these `names`."""
        return [derive_stream_key(seed, self.seat, *names) for seed in self.seeds]

    def make_generators(self, *names: str) -> list[np.random.Generator]:
        return [np.random.default_rng(key % 2**64) for key in self.make_stream_keys(*names)]

    def mask_lanes(self, predicate: Callable[[dict[str, Any]], object]) -> np.ndarray:
        """Return, by lane, whether its settings satisfy `predicate`."""
        return np.array([bool(predicate(settings)) for settings in self.settings])

    def mask_mind_use(self, use: str) -> np.ndarray:
        return self.mask_lanes(lambda settings: settings.get("minds", {}).get("use") == use)

    def get_stage_values(self, name: str) -> np.ndarray:
        """Return an integer setting of each stage, as [lane, stage]; 0 past a lane's last stage."""
        rows = [[stage[name] for stage in settings["stages"]] for settings in self.settings]
        stage_count = max(map(len, rows))
        return np.array([row + [0] * (stage_count - len(row)) for row in rows], np.int64)

    def parse_settings[Model: BaseModel](self, model: type[Model], section: str) -> list[Model]:
        """Return, by lane, those settings of `section` that `model` has fields for."""
        return self._map_scenarios(lambda settings: _parse(model, settings[section]))

    def parse_stage_settings[Model: BaseModel](
        self, model: type[Model], section: str
    ) -> list[list[Model]]:
        """As `parse_settings`, for a section that is a list by stage."""
        return self._map_scenarios(lambda settings: [_parse(model, t) for t in settings[section]])

    def _map_scenarios(self, function: Callable[[dict[str, Any]], Any]) -> list[Any]:
        """Call `function` once for each scenario, and return its results by lane."""
        scenarios = {id(settings): settings for settings in self.settings}
        results = {key: function(settings) for key, settings in scenarios.items()}
        return [results[id(settings)] for settings in self.settings]


def _parse[Model: BaseModel](model: type[Model], table: Mapping[str, Any]) -> Model:
    fields = {key: table[key] for key in model.model_fields if key in table}
    return model.model_validate(fields, strict=False)  # msgpack has turned lists into tuples


class Actor:
    """Plays one seat in all lanes. The constructor takes an ActorConfig and loads the kernels."""

    def handle(self, cue: str, tick: int, messages: Sequence[Message]) -> list[Message]:
        """Answer one round; `world.simulation.clock` lists the cues. Unknown kinds are ignored."""
        raise NotImplementedError

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays that hold all state between ticks."""
        return {}

    def adopt(self, saved: dict[str, np.ndarray]) -> None:
        """Load saved `arrays`. Override it if they can change shape."""
        copy_arrays(saved, self.arrays())

    def snapshot(self) -> bytes:
        return pack_arrays(self.arrays())

    def restore(self, state: bytes) -> None:
        saved = unpack_arrays(state)
        if type(self).adopt is Actor.adopt:
            check_state_keys(type(self).__name__, saved, self.arrays())
        self.adopt(saved)

    def report(self) -> dict[str, list[float]]:
        """Return counts for summary.json, each with one number for each lane."""
        return {}

    def minds(self) -> list[bytes | None]:
        """Return each lane's serialized mind, or None where `minds.save` is not set."""
        return []


type ActorFactory = Callable[[ActorConfig], Actor]
