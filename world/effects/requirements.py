"""The requirements from which the rules of every game are built."""

from world.effects.context import Context, get_stage_length
from world.effects.rules import (
    Requirement,
    require_any,
    require_value,
)
from world.games import get_game_class, get_role
from world.transfer import METHODS

PARTNER_METHODS = [name for name, method in METHODS.items() if method.requirement == "partners"]
_TEACHER_METHODS = [name for name, method in METHODS.items() if method.requirement == "a teacher"]
ASKING_PARTNER_METHODS = ["etl", "ae", "adhoc-visit", "adhoc-td", "psaf"]


def has_evaluation(context: Context) -> bool:
    from world.game import Game

    return get_game_class(context.scenario.game).begin_trial is not Game.begin_trial


def _has_built_in_student(context: Context) -> bool:
    return context.has_built_in_agent(context.scenario.list_evaders())


def _has_built_in_learner(context: Context) -> bool:
    teachers = context.list_seats("mentor") if context.values["minds.use"] == "teacher" else []
    return context.has_built_in_agent([*context.scenario.list_evaders(), *teachers])


def _can_fill_batch(context: Context) -> bool:
    """Episode lengths are unknown before the run; `untrained_seats` reports short ones after it."""
    values = context.values
    is_training = values["minds.use"] != "evaluate" and _has_built_in_student(context)
    if values["learner.kind"] != "mlp" or not is_training or "world.steps" not in values:
        return True
    max_step_counts = [
        stage["episodes"] * (1 if values["steps"] else stage.get("steps", values["world.steps"]))
        for stage in context.played_stages
        if "episodes" in stage
    ]
    return all(step_count > values["samples"] for step_count in max_step_counts)


def _plays_advice(context: Context) -> bool:
    method = context.values["transfer.method"]
    if method not in METHODS or len(context.stages) > 1:
        return True
    if method == "ae":
        return context.values["transfer.ae_advice"] == "play"
    return method in (*ASKING_PARTNER_METHODS, *_TEACHER_METHODS)


def compute_epsilon_range(context: Context) -> tuple[float, float]:
    """Return the minimum and the maximum action epsilon of a student."""
    scenario = context.scenario
    schedule = scenario.part(get_role(scenario.list_evaders()[0]))["exploration"]
    start = schedule["floor" if scenario.minds.use == "evaluate" else "start"]
    end = start - schedule["decay"] * (max(map(get_stage_length, context.stages)) - 1)
    end = 0.0 if schedule.get("steps") else end  # only play can tell how many steps a stage has
    return max(end, schedule["floor"]), max(start, schedule["floor"])


def reaches_floor(context: Context) -> bool:
    """Return whether epsilon decays to its floor, or the user set the whole schedule.

    A whole schedule is accepted even if only a part of it is played.
    """
    is_whole = all(f"exploration.{name}" in context.user_keys for name in ("start", "decay"))
    # One more episode's decay allows for rounding, and for a floor that is due at the very end.
    threshold = context.values["exploration.floor"] + context.values["exploration.decay"]
    return is_whole or compute_epsilon_range(context)[0] <= threshold * (1 + 1e-9)


def require_before_end(key: str) -> Requirement:
    return Requirement(
        "a value below the length of a stage",
        lambda context: context.values[key] < max(map(get_stage_length, context.stages)),
        ["episodes", "batches"],
    )


def require_within_batch(key: str) -> Requirement:
    return Requirement(
        "a value of at most samples, which caps it",
        lambda context: context.values[key] <= context.values["samples"],
        ["samples"],
    )


def require_method(*methods: str) -> Requirement:
    return require_value("transfer.method", *methods)


def require_inexact_categories(*field_indices: int) -> Requirement:
    """Loaded categories may be inexact, and `falcon.learning_rate` must match their dtype."""
    return Requirement(
        "a falcon.vigilance below 1",
        lambda context: (
            context.values["minds.load"]
            or any(context.values["falcon.vigilance"][index] < 1 for index in field_indices)
        ),
        ["falcon.vigilance"],
    )


def require_agent_with(*names: str) -> Requirement:
    description = f"an agent of your own that uses {' or '.join(names)}"
    return Requirement(description, lambda context: context.has_agent_with(*names))


STUDENT = Requirement("a seat with the built-in student", _has_built_in_student)
LEARNER = Requirement("a seat with the built-in student or teacher", _has_built_in_learner)
LEARNING = Requirement(
    "a student that learns",
    lambda context: context.values["minds.use"] != "evaluate",
    ["minds.use"],
)
CURRICULUM = Requirement(
    "a curriculum with an earlier stage",
    lambda context: len(context.stages) > 1,
    ["curriculum.rule", "curriculum.stages"],
)
PARTNERS = Requirement(
    "at least 2 students", lambda context: len(context.scenario.list_evaders()) > 1
)
USER_METHOD = Requirement(
    "a Transfer of your own", lambda context: "transfer.method" in context.components
)
USER_LEARNER = Requirement(
    "a Learner of your own", lambda context: "learner.kind" in context.components
)
FALCON, MLP, TABLE = (require_value("learner.kind", kind) for kind in ("falcon", "mlp", "table"))
DQN = require_value("learner.kind", "dqn")
FALLING_EPSILON = Requirement(
    "exploration.start > exploration.floor",
    lambda context: context.values["exploration.start"] > context.values["exploration.floor"],
    ["exploration.start", "exploration.floor"],
)
ADAM = (STUDENT, MLP, LEARNING, require_value("learner.trainer", "adam"))

FULL_BATCH = Requirement(
    "more steps in each stage than samples",
    _can_fill_batch,
    ["episodes", "world.steps", "samples"],
    "leaves the MLP untrained",
)
COUNTS_EPISODES = require_value("steps", 0)
METHOD = Requirement(
    "a transfer.method",
    lambda context: context.values["transfer.method"] != "none" and _has_built_in_learner(context),
    ["transfer.method"],
)
ENDINGS, INTENTS = (require_value(f"transfer.{name}", True) for name in ("endings", "intents"))
ASKING_AGENT = require_agent_with("choose_teacher")
RANKED_AGENT = Requirement(
    'an agent of your own that advises under "etl" or "ae"',
    lambda context: (
        context.values["transfer.method"] in ("etl", "ae") and context.has_agent_with("advise")
    ),
)
RULED_AGENT = Requirement(
    'an agent of your own that advises under "adhoc-visit" or a Transfer of your own',
    lambda context: (
        (context.values["transfer.method"] == "adhoc-visit" or USER_METHOD.is_met(context))
        and context.has_agent_with("advise")
    ),
)
_DEFAULT_TARGETS = Requirement(
    "a Learner of your own with no compute_targets, and a method that reads its targets",
    lambda context: (
        USER_LEARNER.is_met(context)
        and not context.components["learner.kind"].mentions("compute_targets")
        and (
            context.values["transfer.method"] == "lessons"
            or ENDINGS.is_met(context)
            or USER_METHOD.is_met(context)
            or context.components["learner.kind"].mentions("target")
        )
    ),
)
EXPLORING = Requirement(
    "a learner that has no select_actions",
    lambda context: (
        not USER_LEARNER.is_met(context)
        or not context.components["learner.kind"].defines("select_actions")
        or context.values["minds.use"] == "evaluate"
        or context.values["transfer.method"] == "etl"  # epsilon caps its variation
    ),
)
DISCOUNTING_LEARNER = require_any(MLP, _DEFAULT_TARGETS)._replace(
    description=f"{MLP.description}, or a Learner of your own whose default targets are read"
)
ADVICE = require_any(METHOD, ENDINGS, CURRICULUM, ASKING_AGENT)
MESSAGES = require_any(ADVICE, INTENTS, RANKED_AGENT, require_agent_with("send"))._replace(
    description="agents that send each other messages", keys=["transfer.method"]
)
PLAYED_ADVICE = Requirement(
    "a transfer.method whose advice is played, or a curriculum",
    _plays_advice,
    ["transfer.method"],
)
LOADED_MINDS = Requirement("minds.load", lambda context: context.values["minds.load"])
