"""When the minefield's settings have an effect."""

from typing import Any

from world.effects.context import Context
from world.effects.requirements import (
    LEARNER,
    PARTNERS,
    STUDENT,
    USER_METHOD,
    require_before_end,
    require_method,
)
from world.effects.rules import (
    Requirement,
    Rule,
    require_any,
    require_built_in,
    require_positive,
    require_value,
)
from world.effects.shared import EPISODIC_RULES, STUDENT_RULES
from world.prediction import needs_demonstrations


def _list_models(context: Context) -> list[Any]:
    return [model for model in context.scenario.prediction.list_models() if model != "none"]


def _count_kept_models(context: Context) -> int:
    prediction = context.scenario.prediction
    candidate_count = len(prediction.list_models())
    if prediction.select == "all":
        return candidate_count
    return prediction.top_k or max(candidate_count // 10, 1)


def _has_choice_of_models(context: Context) -> bool:
    is_split = context.values["prediction.share"] == "split"
    return _count_kept_models(context) > (context.values["world.navigators"] if is_split else 1)


def _list_built_in_policies(context: Context) -> list[tuple[str, str]]:
    """Return the first and the last policy of each built-in predator."""
    seats = enumerate(context.list_seats("predator"))
    return [context.scenario.predator.get_policies(i) for i, s in seats if s not in context.agents]


def _has_unlike_predators(context: Context) -> bool:
    policies, seat_count = _list_built_in_policies(context), len(context.list_seats("predator"))
    return len(set(policies)) + seat_count - len(policies) > 1


_CANDIDATE_KEYS = ["prediction.candidates", "prediction.sweep"]
_PREDATORS = Requirement(
    "a stage with predators",
    lambda context: any(stage["predators"] for stage in context.played_stages),
    ["world.predators"],
)
_USER_MODEL = Requirement(
    "an OpponentModel of your own",
    lambda context: any(
        agent.is_component and agent.mentions("predict") for agent in context.agents.values()
    ),
)
_CANDIDATES = Requirement("a candidate model", _list_models, _CANDIDATE_KEYS)
_LEARNED_MODEL = Requirement(
    'a FALCON or "mlp" among the candidates',
    lambda context: any(map(needs_demonstrations, _list_models(context))),
    _CANDIDATE_KEYS,
)
_SELECTION = require_value("prediction.select", "ms-cd", "ms-c")
_MODEL_CHOICE = Requirement(
    "a navigator that holds at least 2 models",
    _has_choice_of_models,
    [*_CANDIDATE_KEYS, "prediction.share"],
)
_PREDICTION = (STUDENT, _PREDATORS, require_any(_CANDIDATES, _USER_MODEL))
_PREDATOR = (_PREDATORS, require_built_in("predator"))
_FALCON_PREDATOR = Requirement(
    'a built-in predator whose policy is "falcon"',
    lambda context: any("falcon" in policies for policies in _list_built_in_policies(context)),
    ["predator.policies"],
)
_SWITCH = (
    *_PREDATOR,
    Requirement(
        "a later policy that differs from the first",
        lambda context: any(first != last for first, last in _list_built_in_policies(context)),
        ["predator.policies", "predator.later_policies"],
    ),
    Requirement(
        "predator.switch_episode below the length of the last stage",
        lambda context: context.values["predator.switch_episode"] < context.stages[-1]["episodes"],
        ["predator.switch_episode", "episodes"],
    ),
)

RULES = STUDENT_RULES.extend(
    {
        **EPISODIC_RULES,
        "falcon.mine_reach": Rule(LEARNER),  # these two make the state of every learner
        "falcon.tank_sonars": Rule(LEARNER),
        "prediction.candidates": Rule(STUDENT, _PREDATORS, off=[]),
        "prediction.sweep": Rule(STUDENT, _PREDATORS, off=0),
        "prediction.select": Rule(*_PREDICTION, off="all"),
        "prediction.top_k": Rule(*_PREDICTION, _SELECTION),
        "prediction.share": Rule(
            *_PREDICTION,
            PARTNERS,
            Requirement(
                "at least 2 models",
                lambda context: _count_kept_models(context) > 1,
                _CANDIDATE_KEYS,
            ),
        ),
        "prediction.first_episode": Rule(
            *_PREDICTION, require_before_end("prediction.first_episode"), off=0
        ),
        "prediction.epsilon": Rule(*_PREDICTION, _MODEL_CHOICE),
        "prediction.epsilon_decay": Rule(
            *_PREDICTION, _MODEL_CHOICE, require_positive("prediction.epsilon")
        ),
        "prediction.doubt": Rule(
            *_PREDICTION,
            require_any(
                Requirement(
                    'a model other than "cautious"',
                    lambda context: any(model != "cautious" for model in _list_models(context)),
                    _CANDIDATE_KEYS,
                ),
                Requirement(
                    "prediction.lookahead > 1",
                    lambda context: context.values["prediction.lookahead"] > 1,
                ),
                _USER_MODEL,
            ),
            off=0,
        ),
        "prediction.lookahead": Rule(*_PREDICTION, off=1),
        "prediction.answer": Rule(*_PREDICTION, _LEARNED_MODEL),
        "prediction.mlp_epochs": Rule(
            *_PREDICTION,
            Requirement(
                '"mlp" among the candidates',
                lambda context: "mlp" in _list_models(context),
                ["prediction.candidates"],
            ),
        ),
        "prediction.from_teacher": Rule(
            *_PREDICTION, require_any(require_method("etl"), USER_METHOD)
        ),
        "prediction.per_predator": Rule(
            *_PREDICTION,
            require_any(
                Requirement("predators that differ", _has_unlike_predators, ["predator.policies"]),
                Requirement(
                    "an OpponentModel with train", lambda context: context.has_agent_with("train")
                ),
            ),
            off=True,
        ),
        "prediction.online_rate": Rule(
            *_PREDICTION,
            Requirement(
                '"online" among the candidates',
                lambda context: "online" in _list_models(context),
                ["prediction.candidates"],
            ),
        ),
        "predator.policies": Rule(*_PREDATOR),
        "predator.later_policies": Rule(*_SWITCH, off=[]),
        "predator.switch_episode": Rule(*_SWITCH, off=0),
        "predator.drill_episodes": Rule(*_PREDATOR, _FALCON_PREDATOR),
        "predator.vigilance": Rule(
            *_PREDATOR, _FALCON_PREDATOR, require_positive("predator.drill_episodes")
        ),
        "predator.demonstrations": Rule(_PREDATORS, require_any(_LEARNED_MODEL, _SELECTION)),
    },
    ("prediction.epsilon", "exploration.start"),
    ("prediction.epsilon_decay", "exploration.decay"),
    ("prediction.first_episode", "transfer.first_episode"),
    ("prediction.top_k", "prediction.select"),
)
