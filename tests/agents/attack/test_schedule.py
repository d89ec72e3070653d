"""The self-paced schedule against a worked example."""

import pytest

from agents.actor import ActorConfig
from agents.attack.schedule import begin_stage, create_schedules, finish_batch
from world.scenarios.loading import load_plan


def test_self_paced_phi_is_the_loss_rate_and_a_plateau_ends_the_stage():
    plan = load_plan("attack-x-paced", {"curriculum.window": 1})
    schedules = create_schedules(ActorConfig.from_welcome(plan.build_welcome("learner-0")))
    schedule, stage_ends, phis = schedules[0], [], []
    begin_stage(schedule, 1)
    for losses in (80, 80, 40, 30, 29):
        schedule["batch_games"], schedule["batch_losses"] = 100, losses
        stage_ends.append(finish_batch(schedule))
        phis.append(schedule["phi"])
    assert stage_ends == [False, False, False, False, True]
    assert phis[:3] == pytest.approx([0.8, 0.8, (0.81 * 80 + 0.9 * 80 + 40) / 271])
