"""Seeded experiments: a world, a learner, a method, link faults and evaluation."""

from dataclasses import dataclass, field
from pathlib import Path

from world.transfer import METHODS

PROGRAMS = Path(__file__).parents[1] / "release/v0_2_0/programs"
MINEFIELD = {"episodes": 16, "world.size": 5, "world.mines": 1, "world.predators": 0}
WORLDS = {
    "minefield": ("conv", MINEFIELD),
    "attack": ("attack-e2", {"batches": 6, "samples": 24, "boards": 4}),
    "lake": (
        "lake",
        {"episodes": 16, "world.env": "FrozenLake-v1", "world.steps": 15, "evaluation.every": 0},
    ),
    "grid": ("external", {"episodes": 8, "world.env": "Grid", "world.steps": 15}),
}
CODE = {
    "Grid": "grid.py:Grid",
    "linear": "stateful.py:SavedLinear",
    "confident": "stateful.py:Confident",
    "seasoned": "seasoned.py:Seasoned",
    "Social": "social.py:Social",
    "BearingTable": "stateful.py:BearingTable",
}
USER_METHODS = {"confident": {"params.questions": 2}, "seasoned": {"params.visits": 2}}


@dataclass
class Case:
    """`run_settings` must be equal in all lanes of a run; `lane_settings` may differ."""

    world: str
    run_settings: dict
    lane_settings: dict = field(default_factory=dict)

    @property
    def base(self):
        return WORLDS[self.world][0]

    @property
    def settings(self):
        return WORLDS[self.world][1] | self.run_settings | self.lane_settings

    @property
    def has_teacher(self):
        return self.lane_settings.get("minds.use") == "teacher"

    def select_code(self):
        used_names = [value for value in self.settings.values() if isinstance(value, str)]
        return {name: f"{PROGRAMS}/{spec}" for name, spec in CODE.items() if name in used_names}


def draw_case(rng):
    world = rng.choices([*WORLDS], [4, 1, 3, 2])[0]
    kind = rng.choices(["falcon", "mlp", "table", "linear", "dqn"], [3, 3, 4, 1, 2])[0]
    run_settings = {"learner.kind": kind, "minds.save": True}
    if kind == "linear" and world in ("lake", "grid"):  # it divides by bounds that may be 0 there
        run_settings["learner.kind"] = "table"
    if run_settings["learner.kind"] == "falcon" and world in ("lake", "grid"):
        run_settings["world.returns"] = [-10.0, 10.0]
    if world == "minefield" and rng.random() < 0.25:
        run_settings["agents.navigator-1"] = rng.choice(["Social", "BearingTable"])
        run_settings["minds.save"] = False  # a BatchAgent's mind holds all of its run's lanes
    if world == "minefield" and rng.random() < 0.2:
        run_settings["clock.talk_rounds"] = 1
    return draw_companion(rng, Case(world, run_settings))


def draw_companion(rng, case):
    """Return another case that can share a run with `case`."""
    lane_settings = _draw_learner(rng, case) | _draw_method(rng, case) | _draw_link(rng)
    if case.world == "minefield":
        lane_settings |= _draw_minefield(rng)
    if lane_settings.get("minds.use") != "teacher" and rng.random() < 0.25:
        lane_settings |= _draw_curriculum(case.world)
    if rng.random() < 0.5:
        lane_settings |= {
            "evaluation.every": rng.choice([2, 3, 4]),
            "evaluation.episodes": rng.randint(1, 3),
        }
    if case.run_settings["learner.kind"] == "linear":  # its lanes share one set of parameters
        lane_settings |= {"params.questions": 2, "params.visits": 2}
    return Case(case.world, case.run_settings, lane_settings)


def _draw_learner(rng, case):
    match case.run_settings["learner.kind"]:
        case "table":
            return {
                "table.rule": rng.choice(["q-learning", "sarsa"]),
                "table.trace": rng.choice([0.0, 0.8]),
                "table.initial_q": rng.choice([0.0, 0.5]),
            }
        case "dqn":
            return {
                "dqn.hidden": [8],
                "dqn.batch_size": rng.choice([4, 8]),
                "dqn.learning_starts": 10,
                "dqn.target_every": 10,
                "dqn.replay_size": rng.choice([30, 200]),
                "dqn.return_steps": rng.choice([1, 3]),
            }
        case "mlp" if case.world != "attack":
            return {"samples": rng.choice([5, 12])}
    return {}


def _draw_method(rng, case):
    is_alone = case.world == "attack"
    names = [
        method_name
        for method_name, method in METHODS.items()
        if not (is_alone and method.requirement == "partners")
    ]
    name = rng.choice(names + ([] if is_alone else [*USER_METHODS]))
    lane_settings = {"transfer.method": name} | USER_METHODS.get(name, {})
    if name in METHODS and METHODS[name].requirement == "a teacher":
        lane_settings["minds.use"] = "teacher"
    options = {
        "transfer.budget": rng.randint(1, 40),
        "transfer.first_episode": 3,
        "transfer.reuse": True,
        "transfer.finished_teach": False,
        "transfer.ae_advice": rng.choice(["adopt", "bonus"]),
        "transfer.endings": True,
        "transfer.intents": True,
    }
    applies = {
        "transfer.ae_advice": name == "ae",
        "transfer.endings": not is_alone,
        "transfer.intents": "clock.talk_rounds" in case.run_settings,
    }
    for key, value in options.items():
        if applies.get(key, name != "none") and rng.random() < 0.25:
            lane_settings[key] = value
    return lane_settings


def _draw_link(rng):
    faults = [
        {"link.loss": 0.3},
        {"link.delay": rng.choice([1, 3, 40]), "link.delay_chance": rng.choice([0.4, 1.0])},
        {"link.budget": rng.choice([30, 150])},
    ]
    return {key: value for fault in faults if rng.random() < 0.3 for key, value in fault.items()}


def _draw_minefield(rng):
    lane_settings = {"world.navigators": rng.randint(2, 4), "world.predators": rng.randint(0, 2)}
    if lane_settings["world.predators"]:
        lane_settings["predator.drill_episodes"] = 20
        candidates = rng.choice([[], ["true"], ["cautious"], ["true", "cautious"]])
        if candidates:
            lane_settings |= {
                "prediction.candidates": candidates,
                "prediction.lookahead": rng.randint(1, 2),
            }
    return lane_settings


def _draw_curriculum(world):
    stage = {
        "minefield": {"mines": 0, "episodes": 4},
        "attack": {"attackers": 0},
        "lake": {"args": {"is_slippery": True}, "episodes": 4},
        "grid": {"episodes": 3},
    }[world]
    return {"curriculum.stages": [stage]}
