"""Rules for when each setting of an external scenario has an effect."""

from world.effects.requirements import FALCON, LEARNER, MESSAGES, USER_LEARNER
from world.effects.rules import Requirement, Rule, require_any, require_value
from world.effects.shared import EPISODIC_RULES, STUDENT_RULES

RULES = STUDENT_RULES.extend(
    {
        **EPISODIC_RULES,
        "world.returns": Rule(
            LEARNER, require_any(require_value("learner.kind", "falcon", "mlp"), USER_LEARNER)
        ),
        "world.partners": Rule(MESSAGES),
        "world.renew_steps": Rule(
            require_value("world.compiled", False),
            Requirement(
                "an environment that does not remember earlier episodes",
                lambda context: not context.scenario.environment_info.remembers,
            ),
            off=0,
        ),
        "falcon.discount": Rule(LEARNER, FALCON),  # it also sets the range of a frozen FALCON
        "learner.adam.ease": Rule(
            Requirement("a game whose learners are trained on success", lambda _: False), off=0
        ),
    }
)
