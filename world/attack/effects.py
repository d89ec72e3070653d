"""When the settings of attack avoidance have an effect."""

from world.effects.context import Context
from world.effects.requirements import ADAM, CURRICULUM, LEARNING, STUDENT, require_within_batch
from world.effects.rules import Requirement, Rule, require_built_in, require_positive, require_value
from world.effects.shared import STUDENT_RULES
from world.learners import AdamSettings


def _uses_earlier_phi(context: Context) -> bool:
    listed_stages = context.scenario.curriculum.stages
    has_default_phi = not listed_stages or any(stage.phi is None for stage in listed_stages[1:])
    return len(context.played_stages) > 2 and has_default_phi


def _has_no_first_phi(context: Context) -> bool:
    """Return whether the user set no phi in the first stage.

    `--curriculum` sets both keys, and copies a stage's phi to all earlier stages.
    """
    is_generated = "curriculum.rule" in context.user_keys
    return is_generated or context.scenario.curriculum.stages[0].phi is None


def _has_attackers_to_configure(context: Context) -> bool:
    listed_stages = zip(context.scenario.curriculum.stages, context.stages, strict=False)
    seats = context.list_seats("attacker")
    return all(
        context.has_built_in_agent(seats[: stage["attackers"]])
        or (stage["attackers"] and context.is_read_by_user_code("attacker.wander"))
        for listed_stage, stage in listed_stages
        if listed_stage.get_overrides("attacker")
    )


def _is_state_scaled(context: Context) -> bool:
    """Return whether the scale of the state has an effect.

    A table only distinguishes states, but a loaded one needs the scale that it was trained with.
    """
    is_table = context.values["learner.kind"] == "table" and not context.values["minds.load"]
    return not is_table or context.has_agent_with("state")


_ATTACKERS = require_positive("world.attackers")
_ADAM = (
    *ADAM,
    Requirement(
        "a stage with attackers",
        lambda context: any(stage["attackers"] for stage in context.played_stages),
        ["world.attackers"],
    ),
)
_ADAM_ALONE = (
    *ADAM,
    Requirement(
        "a stage with no attackers that is played",
        lambda context: not all(stage["attackers"] for stage in context.played_stages),
        ["world.attackers", *CURRICULUM.keys],
    ),
)
_SCALED_STATE = (
    _ATTACKERS,
    Requirement("a learner that is no table", _is_state_scaled, ["learner.kind"]),
)
_FIXED_PACE, _SELF_PACED = (
    require_value("curriculum.self_paced", value) for value in (False, True)
)

RULES = STUDENT_RULES.extend(
    {
        "evaluation.every": Rule(),
        "samples": Rule(),  # the length of a batch, for every learner
        "attacker.wander": Rule(_ATTACKERS, require_built_in("attacker")),
        "state": Rule(*_SCALED_STATE, require_value("state.kind", "paper")),
        "state.kind": Rule(_ATTACKERS),
        "state.near_gain": Rule(*_SCALED_STATE),
        "learner.epsilon": Rule(STUDENT),
        "learner.adam": Rule(*_ADAM),
        "learner.adam.minibatch": Rule(*_ADAM, require_within_batch("learner.adam.minibatch")),
        "learner.adam_alone": Rule(*_ADAM_ALONE),
        "learner.adam_alone.minibatch": Rule(
            *_ADAM_ALONE, require_within_batch("learner.adam_alone.minibatch")
        ),
        "curriculum.rule": Rule(LEARNING, _ATTACKERS, off="none"),
        "curriculum.stages": Rule(
            LEARNING,
            Requirement(
                "built-in attackers in each stage that sets attacker.wander",
                _has_attackers_to_configure,
                consequence="has an attacker.wander with no effect",
            ),
            Requirement(
                "no phi in the first stage, which has no mentor",
                _has_no_first_phi,
                consequence="has a phi with no effect",
            ),
            off=[],
        ),
        "curriculum.phi": Rule(STUDENT, CURRICULUM, _FIXED_PACE),
        "curriculum.earlier_phi": Rule(
            STUDENT,
            CURRICULUM,
            _FIXED_PACE,
            Requirement(
                "a stage between the first and the last that is played and lists no phi",
                _uses_earlier_phi,
                ["curriculum.stages"],
            ),
        ),
        "curriculum.similar_beyond": Rule(STUDENT, CURRICULUM),
        "curriculum.self_paced": Rule(CURRICULUM, off=False),
        "curriculum.window": Rule(CURRICULUM, _SELF_PACED),
        "curriculum.least_gain": Rule(CURRICULUM, _SELF_PACED),
    },
    *((f"learner.adam.{name}", f"learner.adam_alone.{name}") for name in AdamSettings.model_fields),
    ("curriculum.earlier_phi", "curriculum.phi"),
)
