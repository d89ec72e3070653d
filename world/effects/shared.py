"""The effect rules of the settings that games share. A setting with no rule always has one."""

from world.effects.dqn import DQN_RULES
from world.effects.requirements import (
    ADAM,
    ADVICE,
    ASKING_AGENT,
    ASKING_PARTNER_METHODS,
    COUNTS_EPISODES,
    CURRICULUM,
    DISCOUNTING_LEARNER,
    ENDINGS,
    EXPLORING,
    FALCON,
    FALLING_EPSILON,
    FULL_BATCH,
    INTENTS,
    LEARNER,
    LEARNING,
    LOADED_MINDS,
    MESSAGES,
    METHOD,
    MLP,
    PARTNER_METHODS,
    PARTNERS,
    PLAYED_ADVICE,
    RANKED_AGENT,
    RULED_AGENT,
    STUDENT,
    TABLE,
    USER_METHOD,
    compute_epsilon_range,
    has_evaluation,
    reaches_floor,
    require_agent_with,
    require_before_end,
    require_inexact_categories,
    require_method,
    require_within_batch,
)
from world.effects.rules import (
    Requirement,
    Rule,
    RuleTable,
    require_any,
    require_built_in,
    require_positive,
    require_value,
)

SCENARIO_RULES = RuleTable(
    {
        "link.delay": Rule(require_positive("link.delay_chance"), off=0),
        "link.delay_chance": Rule(require_positive("link.delay")),
        "evaluation.every": Rule(Requirement("a game with evaluation", has_evaluation), off=0),
        "evaluation.episodes": Rule(
            require_any(*map(require_positive, ("evaluation.every", "evaluation.every_steps")))
        ),
        "minds.label": Rule(LOADED_MINDS, off=""),
        "minds.seat": Rule(LOADED_MINDS, off=""),
    }
)

STUDENT_RULES = SCENARIO_RULES.extend(
    {
        "episodes": Rule(COUNTS_EPISODES, FULL_BATCH),
        "steps": Rule(FULL_BATCH._replace(keys=["samples"]), off=0),
        "samples": Rule(STUDENT, MLP, LEARNING, FULL_BATCH),
        "link.loss": Rule(MESSAGES, off=0),
        "link.budget": Rule(MESSAGES, off=-1),
        "link.delay": Rule(MESSAGES, require_positive("link.delay_chance"), off=0),
        "link.delay_chance": Rule(MESSAGES, require_positive("link.delay")),
        "clock.talk_rounds": Rule(
            require_any(
                Requirement(
                    "transfer.intents, which uses 1 round",
                    lambda context: (
                        INTENTS.is_met(context) and context.values["clock.talk_rounds"] == 1
                    ),
                    INTENTS.keys,
                ),
                require_agent_with("talk", "send"),
                Requirement(
                    "a Transfer of your own that uses talk",
                    lambda context: any(
                        code.mentions("talk") for code in context.components.values()
                    ),
                ),
            ),
            off=0,
        ),
        "minds.use": Rule(
            Requirement(
                "a game with a seat for a mentor",
                lambda context: (
                    context.values["minds.use"] != "teacher" or context.list_seats("mentor")
                ),
            ),
            Requirement(
                "no curriculum, as each stage starts from a blank mind",
                lambda context: (
                    LEARNING.is_met(context)
                    or len(context.stages) == 1
                    or not STUDENT.is_met(context)
                ),
                CURRICULUM.keys,
                "would score an untrained student",
            ),
            off="start",
        ),
        # Learners
        "learner.kind": Rule(LEARNER, FULL_BATCH),
        "learner.hidden": Rule(LEARNER, MLP),
        "learner.trainer": Rule(STUDENT, MLP, LEARNING),
        "learner.discount": Rule(STUDENT, DISCOUNTING_LEARNER, LEARNING),
        "learner.adam": Rule(*ADAM),
        "learner.adam.minibatch": Rule(*ADAM, require_within_batch("learner.adam.minibatch")),
        "learner.rprop": Rule(STUDENT, MLP, LEARNING, require_value("learner.trainer", "rprop")),
        "falcon.choice": Rule(LEARNER, FALCON, require_inexact_categories(0)),
        "falcon.initial_q": Rule(LEARNER, FALCON),
        "falcon.learning_rate": Rule(LEARNER, FALCON, require_inexact_categories(0, 2)),
        "falcon.vigilance": Rule(STUDENT, FALCON, LEARNING),
        "falcon.td_rate": Rule(STUDENT, FALCON, LEARNING),
        "falcon.td_rule": Rule(STUDENT, FALCON, LEARNING),
        "falcon.discount": Rule(STUDENT, FALCON, LEARNING),
        "table": Rule(STUDENT, TABLE, LEARNING),
        "table.initial_q": Rule(LEARNER, TABLE),
        **DQN_RULES,
        # epsilon = max(start - decay * episode, floor), and a frozen student stays at the floor.
        "exploration.start": Rule(
            STUDENT,
            EXPLORING,
            LEARNING,
            Requirement(
                "a value of at least exploration.floor",
                lambda context: (
                    context.values["exploration.start"] >= context.values["exploration.floor"]
                ),
                ["exploration.floor"],
            ),
        ),
        "exploration.decay": Rule(
            STUDENT,
            EXPLORING,
            LEARNING,
            FALLING_EPSILON,
            require_value("exploration.steps", 0),
            off=0,
        ),
        "exploration.steps": Rule(STUDENT, EXPLORING, LEARNING, FALLING_EPSILON, off=0),
        "exploration.floor": Rule(
            STUDENT,
            EXPLORING,
            Requirement(
                "a schedule that decays to it before the run ends",
                reaches_floor,
                ["exploration.start", "exploration.decay", "episodes"],
            ),
        ),
        # Transfer
        "transfer.method": Rule(
            require_any(LEARNER, RANKED_AGENT, RULED_AGENT),
            PARTNERS._replace(
                is_met=lambda context: (
                    context.values["transfer.method"] not in PARTNER_METHODS
                    or PARTNERS.is_met(context)
                )
            ),
            off="none",
        ),
        "transfer.budget": Rule(ADVICE, off=-1),
        "transfer.first_episode": Rule(
            require_any(STUDENT, ASKING_AGENT),
            require_any(METHOD, ENDINGS, ASKING_AGENT),
            require_before_end("transfer.first_episode"),
            off=0,
        ),
        "transfer.fitness_rate": Rule(
            require_any(require_method("etl", "ae"), require_agent_with("fitness"))
        ),
        "transfer.variation": Rule(
            STUDENT,
            require_method("etl"),
            require_any(
                require_value("transfer.variation_fades", False),
                Requirement(
                    "a value of at most the action epsilon, which caps it",
                    lambda context: (
                        context.values["transfer.variation"] <= compute_epsilon_range(context)[1]
                    ),
                    ["exploration.start"],
                ),
            ),
        ),
        "transfer.variation_fades": Rule(
            STUDENT,
            require_method("etl"),
            Requirement(
                "an action epsilon that falls below transfer.variation before the run ends",
                lambda context: (
                    compute_epsilon_range(context)[0] < context.values["transfer.variation"]
                ),
                ["transfer.variation", "exploration.start", "exploration.decay", "episodes"],
            ),
        ),
        "transfer.ae_threshold": Rule(STUDENT, require_method("ae")),
        "transfer.ae_advice": Rule(STUDENT, require_method("ae")),
        "transfer.ae_bonus": Rule(
            STUDENT, require_method("ae"), require_value("transfer.ae_advice", "bonus"), LEARNING
        ),
        "transfer.ptl_tuples": Rule(STUDENT, require_method("ptl")),
        "transfer.threshold": Rule(
            require_method("importance", "correcting"), require_built_in("mentor")
        ),
        "transfer.uncertain_below": Rule(STUDENT, require_method("uncertain")),
        "transfer.asking": Rule(STUDENT, require_method("adhoc-visit", "adhoc-td", "psaf")),
        "transfer.giving": Rule(
            require_any(STUDENT, RULED_AGENT), require_method("adhoc-visit", "adhoc-td")
        ),
        "transfer.lesson_margin": Rule(STUDENT, require_method("lessons")),
        "transfer.finished_teach": Rule(
            require_any(STUDENT, require_agent_with("advise")),
            PARTNERS,
            require_any(require_method(*ASKING_PARTNER_METHODS), USER_METHOD, ASKING_AGENT),
        ),
        "transfer.reuse": Rule(STUDENT, PLAYED_ADVICE, off=False),
        "transfer.reuse_decay": Rule(STUDENT, require_value("transfer.reuse", True), PLAYED_ADVICE),
        "transfer.intents": Rule(STUDENT, PARTNERS, off=False),
        "transfer.endings": Rule(STUDENT, PARTNERS, off=False),
        # Curricula
        "curriculum.rule": Rule(
            CURRICULUM._replace(description="a task that it makes easier", keys=()), off="none"
        ),
        "curriculum.phi": Rule(STUDENT, CURRICULUM),
    },
    ("learner.discount", "table.discount", "falcon.discount", "dqn.discount"),
    ("learner.hidden", "dqn.hidden"),
    (
        "table.rate",
        "falcon.td_rate",
        "falcon.learning_rate",
        "learner.adam.rate",
        "learner.rprop.first_step",
        "dqn.rate",
    ),
    ("table.trace", "learner.adam.trace"),
    ("table.rule", "learner.adam.bootstrap"),
    ("table.initial_q", "falcon.initial_q"),
    ("learner.adam.updates", "learner.rprop.epochs"),
    ("exploration.floor", "exploration.start"),
    ("transfer.threshold", "transfer.ae_threshold", "transfer.uncertain_below", "transfer.asking"),
    ("transfer.giving", "transfer.threshold"),
    ("link.delay_chance", "link.delay"),
    ("evaluation.every", "evaluation.every_steps"),
    ("evaluation.episodes", "evaluation.every"),
    ("transfer.reuse_decay", "transfer.reuse"),
    ("curriculum.episodes", "episodes"),
)


def _build_stage_length_rule(unit: str, counts_unit: Requirement, off: int | None = None) -> Rule:
    return Rule(
        CURRICULUM,
        counts_unit,
        Requirement(
            "an earlier stage that is played",
            lambda context: len(context.played_stages) > 1,
            ["minds.use"],
        ),
        Requirement(
            f"a stage that lists no {unit}",
            lambda context: (
                not (stages := context.scenario.curriculum.stages)
                or any(getattr(stage, unit) is None for stage in stages)
            ),
            ["curriculum.stages"],
        ),
        FULL_BATCH._replace(keys=["world.steps", "samples"]),
        off=off,
    )


# For a game whose stages may list their own `episodes` or `steps`.
EPISODIC_RULES = {
    "evaluation.every": Rule(require_value("evaluation.every_steps", 0), off=0),
    "curriculum.episodes": _build_stage_length_rule("episodes", COUNTS_EPISODES),
    "curriculum.steps": _build_stage_length_rule("steps", require_positive("steps"), off=0),
}
