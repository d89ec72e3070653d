"""The user's code gives some settings an effect, and takes it from others."""

from contextlib import nullcontext

import pytest

import memefield
from agents.actor import Actor
from agents.transfer.etl import Evolutionary
from broker.errors import BadInput
from deploy.agent_assignment import seat_agents
from memefield.conformance import run_conformance_checks
from world.effects.check import check_effects
from world.scenarios.loading import load_plan
from world.user_code.bindings import bind_code


class PlainAgent(memefield.Agent):
    def act(self, view):
        return view.legal[0]


class SettingsReader(PlainAgent):
    def __init__(self):
        self.discount = self.settings["learner"]["discount"]


def read_discount(agent):
    return [getattr(agent, "settings")[name]["discount"] for name in ["learner"]]  # noqa: B009


class IndirectSettingsReader(PlainAgent):
    @property
    def discount(self):
        return read_discount(self)


class AskingAgent(PlainAgent):
    def choose_teacher(self, view):
        return self.partners[0]


class TalkingAgent(PlainAgent):
    def talk(self, view):
        self.send(self.partners[0], "hello", 1)


class SilentTeacherRule(memefield.TeacherRule):
    def choose_teacher(self, view):
        return None


class FirstActionModel(memefield.OpponentModel):
    def predict(self, view):
        return view.legal[0]


class RawActor(Actor):
    pass


class PlainTransfer(memefield.Transfer):
    pass


class ReadingTransfer(memefield.Transfer):
    def __init__(self):
        self.threshold = self.settings[0].threshold


class DerivedTransfer(Evolutionary):
    pass


class PlainLearner(memefield.Learner):
    pass


def expect_acceptance(is_accepted, key):
    return (
        nullcontext() if is_accepted else pytest.raises(BadInput, match=f": {key} = .* no effect")
    )


def check_run(scenario, overrides, agents=None, code=None, **options):
    bindings = bind_code(code)
    plan = load_plan(scenario, overrides, bindings)
    check_effects(
        seat_agents(plan, agents, bindings).scenarios, plan.provenances, bindings, **options
    )


@pytest.mark.parametrize(
    ("agents", "key", "value", "is_accepted"),
    [
        ({"navigator": PlainAgent}, "falcon.td_rate", 0.1, False),
        ({"navigator": PlainAgent}, "exploration.start", 0.3, False),
        ({"navigator": PlainAgent}, "transfer.method", "psaf", False),
        ({"navigator-0": PlainAgent}, "falcon.td_rate", 0.1, True),
        ({"navigator": SilentTeacherRule}, "falcon.td_rate", 0.1, True),
        ({"navigator": SettingsReader}, "learner.discount", 0.1, True),
        ({"navigator": IndirectSettingsReader}, "learner.discount", 0.1, True),
        ({"navigator": RawActor}, "learner.discount", 0.1, True),
        ({"navigator": "command:python actor.py"}, "link.loss", 0.1, True),
        ({"navigator": SettingsReader}, "evaluation.episodes", 5, False),  # no agent receives it
        ({"predator": SettingsReader}, "learner.discount", 0.1, False),
        ({"predator": PlainAgent}, "predator.drill_episodes", 5, False),
        ({"navigator": PlainAgent}, "link.loss", 0.1, False),
        ({"navigator-0": AskingAgent}, "link.loss", 0.1, True),
        ({"navigator-0": AskingAgent}, "transfer.budget", 5, True),
        ({"navigator": TalkingAgent}, "link.loss", 0.1, True),
        ({"navigator": TalkingAgent}, "clock.talk_rounds", 2, True),
        ({"navigator": AskingAgent}, "clock.talk_rounds", 1, False),
        ({"navigator": FirstActionModel}, "prediction.doubt", 0.5, True),
        ({"navigator": SilentTeacherRule}, "prediction.doubt", 0.5, False),
    ],
)
def test_agents_decide_what_has_an_effect(agents, key, value, is_accepted):
    with expect_acceptance(is_accepted, key):
        check_run("conv", {key: value}, agents)


@pytest.mark.parametrize(
    ("cls", "key", "value", "is_accepted"),
    [
        (PlainTransfer, "transfer.budget", 5, True),
        (PlainTransfer, "transfer.threshold", 0.5, False),
        (ReadingTransfer, "transfer.threshold", 0.5, True),
        (ReadingTransfer, "table.rate", 0.1, False),
        (DerivedTransfer, "transfer.variation", 0.2, True),
        (PlainLearner, "learner.discount", 0.5, False),
        (PlainLearner, "exploration.start", 0.3, True),
    ],
)
def test_components_decide_what_has_an_effect(cls, key, value, is_accepted):
    selector = "learner.kind" if issubclass(cls, memefield.Learner) else "transfer.method"
    with expect_acceptance(is_accepted, key):
        check_run("conv", {selector: "mine", key: value}, code={"mine": cls})


def test_file_for_built_in_agents_takes_a_users_agent(tmp_path):
    (path := tmp_path / "mine.toml").write_text('base = "conv"\nfalcon.td_rate = 0.1')
    check_run(path, {}, {"navigator": PlainAgent})


def test_setting_is_only_noted_if_actors_are_started_manually(capsys):
    check_run("conv", {"link.loss": 0.5}, has_unknown_actors=True)
    assert capsys.readouterr().err.startswith("note: conv: link.loss = 0.5 has no effect")


def test_check_command_refuses_a_setting_without_effect():
    with expect_acceptance(False, "falcon.td_rate"):
        next(run_conformance_checks(PlainAgent, overrides={"falcon.td_rate": 0.1}))
    with expect_acceptance(False, "learner.discount"):
        next(run_conformance_checks(None, scenario="taxi", overrides={"learner.discount": 0.1}))
