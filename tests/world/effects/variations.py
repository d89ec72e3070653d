"""The scenarios in which each setting is varied, and the values to try."""

from typing import NamedTuple

LOADED = "<loaded>"  # stands for a run with the saved minds of the labels "a" and "b"

# Settings that no run in one process can show, and the tests that cover them.
TESTED_ELSEWHERE = {
    "game": "selects the model itself",
    "label": "names the lanes below",
    "about": "tests/memefield/reports",
    "agents": "tests/world/effects/test_user_code.py",
    "clock.talk_rounds": "tests/world/effects/test_user_code.py",
    "params": "tests/world/config/test_params.py",
    "seats": "tests/agents/test_seat_settings.py",
    "found": "written by Memefield",
    "world.partners": "tests/world/external/test_conventions.py",
    "world.renew_steps": "changes only the length of a resume: tests/world/external",
    **{
        f"clock.{name}": "needs processes: tests/world/server/test_run_server.py"
        for name in ("deadline_ms", "tick_ms", "patience_seconds", "silence_seconds")
    },
    "clock.checkpoint_seconds": "tests/world/scenarios/test_timing_overrides.py",
}

_ADAM = {
    "rate": [0.2],
    "anneal": [False],
    "ease": [0.9],
    "updates": [3],
    "minibatch": [4],
    "weight_decay": [0.5],
    "bootstrap": ["sarsa", "max"],
    "trace": [0.1],
    "gap": [0.2],
    "hurry": [0.5],
    "optimism": [0.8],
}
# By key, values to try. The first that differs from the scenario's value is used.
VALUES = {
    "seeds": ["2-3"],
    "episodes": [17],
    "steps": [70],
    "batches": [5],
    "boards": [2],
    "samples": [16],
    "link.loss": [0.5],
    "link.delay": [3],
    "link.delay_chance": [0.4],
    "link.budget": [5],
    "evaluation.every": [2],
    "evaluation.every_steps": [25],
    "evaluation.episodes": [3],
    "minds.save": [False],
    "minds.load": [LOADED, ""],
    "minds.label": ["b"],
    "minds.seat": ["navigator-1"],
    "minds.use": ["evaluate", "start"],
    "learner.kind": ["table", "mlp"],
    "learner.trainer": ["rprop", "adam"],
    "learner.hidden": [5],
    "learner.discount": [0.3],
    "learner.epsilon": [0.6],
    **{
        f"learner.{trainer}.{key}": value
        for trainer in ("adam", "adam_alone")
        for key, value in _ADAM.items()
    },
    "learner.rprop.epochs": [2],
    "learner.rprop.first_step": [0.2],
    "falcon.vigilance": [[0.95, 1.0, 0.95]],
    "falcon.choice": [900.0],
    "falcon.learning_rate": [0.5],
    "falcon.td_rate": [0.9],
    "falcon.td_rule": ["plain", "bounded"],
    "falcon.discount": [0.7],
    "falcon.initial_q": [0.0],
    "falcon.mine_reach": [1, 2],
    "falcon.tank_sonars": [False, True],
    "table.rule": ["sarsa"],
    "table.rate": [0.9],
    "table.discount": [0.3],
    "table.trace": [0.9],
    "table.initial_q": [-1.0],
    "dqn.hidden": [[5]],
    "dqn.discount": [0.3],
    "dqn.rate": [0.05],
    "dqn.anneal_to": [0.9],
    "dqn.anneal_steps": [20],
    "dqn.batch_size": [3],
    "dqn.train_every": [5],
    "dqn.learning_starts": [30],
    "dqn.target_every": [7],
    "dqn.replay_size": [12],
    "dqn.return_steps": [2],
    "dqn.double": [False],
    "dqn.max_repeat": [2],
    "dqn.normalize_observations": [False],
    "dqn.normalize_rewards": [False],
    "dqn.huber_delta": [0.01],
    "exploration.start": [0.05],
    "exploration.steps": [15],
    "exploration.decay": [0.1],
    "exploration.floor": [0.02],
    "transfer.method": ["etl", "ae"],
    "transfer.budget": [1],
    "transfer.first_episode": [12],
    "transfer.fitness_rate": [0.9],
    "transfer.variation": [0.3],
    "transfer.variation_fades": [False],
    "transfer.ae_threshold": [0.1],
    "transfer.ae_advice": ["adopt"],
    "transfer.ae_bonus": [0.4],
    "transfer.ptl_tuples": [1],
    "transfer.threshold": [0.9],
    "transfer.uncertain_below": [0.0001],
    "transfer.asking": [9.0],
    "transfer.giving": [90.0],
    "transfer.lesson_margin": [0.9],
    "transfer.finished_teach": [False],
    "transfer.reuse": [True, False],
    "transfer.reuse_decay": [0.0],
    "transfer.intents": [True, False],
    "transfer.endings": [True, False],
    "world.size": [7],
    "world.mines": [3],
    "world.navigators": [3],
    "world.predators": [1],
    "world.steps": [4],
    "world.reward": ["distance"],
    "world.attackers": [1, 2],
    "world.env": ["FrozenLake-v1"],
    "world.args": [{"is_slippery": True}],
    "world.copies": [2],
    "world.masks": [True],
    "world.compiled": [False],
    "world.success_reward": [5.0],
    "world.returns": [[-3.0, 30.0]],
    "prediction.candidates": [["cautious"], [0.9]],
    "prediction.sweep": [5],
    "prediction.select": ["ms-c", "all"],
    "prediction.top_k": [1],
    "prediction.share": ["all", "split"],
    "prediction.first_episode": [12],
    "prediction.epsilon": [0.0],
    "prediction.epsilon_decay": [0.5],
    "prediction.doubt": [0.95],
    "prediction.lookahead": [2],
    "prediction.answer": ["value"],
    "prediction.mlp_epochs": [1],
    "prediction.from_teacher": ["add"],
    "prediction.per_predator": [False],
    "prediction.online_rate": [0.001],
    "predator.policies": [["chase"]],
    "predator.later_policies": [["chase"]],
    "predator.switch_episode": [20],
    "predator.vigilance": [[0.9, 1.0, 0.9]],
    "predator.drill_episodes": [0],
    "predator.demonstrations": [5],
    "attacker.wander": [0.9],
    "state.kind": ["offsets", "paper"],
    "state.near_gain": [5.0],
    "state.near_centre": [0.7],
    "state.goal_gain": [2.0],
    "state.goal_centre": [0.7],
    "curriculum.episodes": [2],
    "curriculum.steps": [30],
    "curriculum.phi": [0.9],
    "curriculum.earlier_phi": [0.9],
    "curriculum.similar_beyond": [0.0],
    "curriculum.self_paced": [True, False],
    "curriculum.window": [3],
    "curriculum.least_gain": [1.0, 0.0],
}
GAME_VALUES = {
    "minefield": {
        "curriculum.rule": ["remove-predator", "none"],
        "curriculum.stages": [[{"mines": 0, "episodes": 3}]],
    },
    "attack": {
        "curriculum.rule": ["remove-attacker", "none"],
        "curriculum.stages": [[{"attackers": 0}]],
        "minds.seat": ["learner-1"],
    },
    "external": {
        "curriculum.rule": ["remove-nothing"],  # invalid: there is no built-in rule
        "curriculum.stages": [[{"episodes": 3}]],
        "minds.seat": ["agent-1"],
    },
}

SHORT_SETTINGS = {
    "minefield": {
        "episodes": 30,
        "world": {"size": 5, "mines": 1, "navigators": 2, "predators": 2},
        "predator": {"drill_episodes": 150, "demonstrations": 100},
        "curriculum.episodes": 5,
        "samples": 20,
    },
    "attack": {"batches": 6, "samples": 40, "boards": 4},
    "external": {
        "episodes": 30,
        "world.steps": 20,
        "evaluation.every": 0,
        "table.initial_q": 0.5,
        "curriculum.episodes": 5,
        "samples": 20,
    },
}
SMALL_LAKE = {"world.args.desc": ["SFF", "FHF", "FFG"]}


class Baseline(NamedTuple):
    base: str
    settings: dict
    prefixes: tuple = ("",)  # of the keys that are varied


_MINDS = {"minds.load": LOADED, "minds.label": "a"}
_TEACHER = _MINDS | {"minds.use": "teacher"}
_FADING = {"exploration": {"start": 0.5, "decay": 0.05, "floor": 0.0}}
_DQN = {
    "learner.kind": "dqn",
    "dqn": {"hidden": [8], "batch_size": 8, "learning_starts": 10, "target_every": 10},
}
_SELF_PACED = {"batches": 80, "samples": 240, "boards": 60, "world.attackers": 1}
_LEARNING = ("samples", "learner.", "falcon.", "table.", "dqn.", "exploration.", "world.returns")
_ADVISING = ("transfer.", "link.")
_PREDICTING = ("prediction.", "predator.")
# By game and name. Minds are trained in a game's first baseline.
BASELINES = {
    "minefield": {
        "alone": Baseline("conv", {}),
        "one tank": Baseline(
            "conv",
            {"world.predators": 0, "world.navigators": 1},
            (*_PREDICTING, *_ADVISING, "curriculum."),
        ),
        "mlp": Baseline("conv", {"learner.kind": "mlp"}, _LEARNING),
        "etl-p": Baseline(
            "etl-p",
            _FADING | {"prediction.candidates": [0.9, "cautious", "mlp"]},
            (*_PREDICTING, *_ADVISING, "exploration."),
        ),
        "top-k": Baseline(
            "mod-all", {"prediction": {"sweep": 6, "select": "ms-cd", "top_k": 4}}, _PREDICTING
        ),
        "switch": Baseline(
            "mod-p",
            {
                "prediction.candidates": ["online"],
                "predator.policies": ["chase", "flank"],
                "predator.later_policies": ["flank", "chase"],
                "predator.switch_episode": 10,
            },
            ("prediction.per_predator", "prediction.online_rate", "predator."),
        ),
        "cautious": Baseline("cautious", {}, _PREDICTING),
        "etl-x": Baseline("etl-x", {}, (*_LEARNING, *_ADVISING)),
        "curriculum": Baseline("minefield-curriculum", {}, ("curriculum.", "link.")),
        "steps": Baseline(
            "minefield-curriculum",
            {"steps": 50, "curriculum.steps": 21, "evaluation.every_steps": 10},
            ("steps", "episodes", "evaluation.", "curriculum.steps", "curriculum.episodes"),
        ),
        "frozen": Baseline("conv", _MINDS | {"minds.use": "evaluate"}, (*_LEARNING, "minds.")),
        "mentor": Baseline(
            "minefield-curriculum", _MINDS | {"minds.use": "mentor"}, ("curriculum.",)
        ),
    },
    "attack": {
        "scratch": Baseline("attack-e2", {"batches": 12}),
        "no attackers": Baseline(
            "attack-e1", {}, (*_LEARNING, "state.", "attacker.", "curriculum.")
        ),
        "rprop": Baseline("attack-x", {"learner.trainer": "rprop"}, (*_LEARNING, "state.")),
        "table": Baseline(  # its saved states are hashes, which any scale changes
            "attack-e2", {"learner.kind": "table", "minds.save": False}, ("samples", "state.")
        ),
        "curriculum": Baseline("attack-e7", {}, ("curriculum.", *_ADVISING)),
        "self-paced": Baseline(
            "attack-x-paced", _SELF_PACED | {"curriculum.window": 4}, ("curriculum.",)
        ),
        "frozen": Baseline(
            "attack-e3", _MINDS | {"minds.use": "evaluate"}, (*_LEARNING, "curriculum.")
        ),
    },
    "external": {
        "alone": Baseline("lake", {"evaluation.every": 10}),
        "dqn": Baseline("external", _DQN | {"world.env": "CartPole-v1"}, _LEARNING),
        "taxi": Baseline("taxi", {"episodes": 4}, ("world.env", "world.masks", "world.compiled")),
        "mlp": Baseline("lake", {"learner.kind": "mlp"}, _LEARNING),
        "falcon": Baseline(
            "lake", {"learner.kind": "falcon", "falcon.vigilance": [0.7, 1.0, 0.95]}, _LEARNING
        ),
        "curriculum": Baseline("lake", {"curriculum.stages": [{}]}, ("curriculum.", *_ADVISING)),
        "loaded": Baseline("lake", _MINDS, ("minds.",)),
        "bonus": Baseline("lake", {"transfer": {"method": "ae", "ae_advice": "bonus"}}, _ADVISING),
        "reuse": Baseline(
            "lake", {"transfer": {"method": "psaf", "reuse": True}, "link.delay": 1}, _ADVISING
        ),
        **{
            method: Baseline("lake", {"transfer.method": method}, ("transfer.",))
            for method in ("etl", "ptl", "adhoc-td", "lessons", "episodes")
        },
        **{
            method: Baseline("lake", _TEACHER | {"transfer.method": method}, ("transfer.",))
            for method in ("importance", "uncertain")
        },
    },
}

# By baseline, accepted settings that change nothing in this play, and why.
EXPECTED_UNCHANGED = {
    ("frozen", "curriculum.rule"),  # "none" disables it
    ("top-k", "prediction.sweep"),  # the models that are kept answer alike
    ("frozen", "falcon.initial_q"),  # every action of the loaded mind has a category
    ("table", "state.kind"),  # either kind tells these states apart
    ("alone", "world.env"),  # `desc` is the map under either id
    ("alone", "world.masks"),  # FrozenLake has none
    ("alone", "world.compiled"),  # it is not slippery, so nothing is drawn
}
