"""A custom agent's mind, parameters and measures, through the Python API."""

from collections import defaultdict

import numpy as np
import polars as pl
import pytest

import memefield

FIELD = {"world": {"size": 6, "mines": 0, "navigators": 1, "predators": 0}}
EVALUATION = {"evaluation": {"every": 150, "episodes": 40}}


class Tabular(memefield.Agent):
    def __init__(self):
        self.q, self.update_count = defaultdict(float), 0

    def select_best_action(self, view):
        return max(view.legal, key=lambda action: self.q[view.bearing, action])

    def act(self, view):
        explores = not view.evaluating and self.rng.random() < self.params.get("epsilon", 0.3)
        return int(self.rng.choice(view.legal)) if explores else self.select_best_action(view)

    def learn(self, view, action, reward, after):
        next_value = 0 if after.done else self.q[after.bearing, self.select_best_action(after)]
        self.q[view.bearing, action] += 0.1 * (
            reward + 0.8 * next_value - self.q[view.bearing, action]
        )
        self.update_count += 1

    def advise(self, view):
        return self.select_best_action(view)

    def report(self):
        return {"updates": self.update_count}


class FirstAction(memefield.Agent):
    def act(self, view):
        return view.legal[0]


def run_conv(tmp_path, name, settings, agent=Tabular, **options):
    agents = {"navigator": agent} if agent else None
    settings = FIELD | {"episodes": 150} | settings
    return memefield.run(
        "conv", settings=settings, agents=agents, out=tmp_path / name, in_process=True, **options
    )


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return run_conv(tmp_path_factory.mktemp("custom"), "trained", EVALUATION | {"minds.save": True})


def get_report(results, seat="navigator-0"):
    return results.summary["lanes"][0]["seats"][seat]


def test_frozen_mind_scores_as_when_saved_and_does_not_learn(trained, tmp_path):
    minds = {"minds": {"load": str(trained.path), "use": "evaluate", "save": True}}
    frozen = run_conv(tmp_path, "frozen", EVALUATION | minds)
    assert get_report(frozen)["evaluation_final"] == get_report(trained)["evaluation_final"] > 0.8
    assert get_report(frozen)["early_success_rate"] > 0.8
    assert (frozen.path / "minds.msgpack").read_bytes() == (
        trained.path / "minds.msgpack"
    ).read_bytes()


def test_loaded_mind_initialises_a_team_that_keeps_learning(trained, tmp_path):
    team = run_conv(
        tmp_path, "team", {"minds.load": str(trained.path), "world.navigators": 2, "episodes": 5}
    )
    assert (
        min(get_report(team, f"navigator-{index}")["updates"] for index in (0, 1))
        > get_report(trained)["updates"]
    )


def test_teacher_is_an_instance_of_the_class_that_saved_the_mind(trained, tmp_path):
    teacher_settings = {
        "minds": {"load": str(trained.path), "use": "teacher"},
        "transfer.method": "early",
    }
    with pytest.raises(memefield.BadInput, match="--code Tabular="):
        run_conv(tmp_path, "unbound", teacher_settings, agent=None)
    student = run_conv(
        tmp_path,
        "student",
        teacher_settings | {"episodes": 40},
        agent=None,
        code={"Tabular": Tabular},
    )
    assert get_report(student, "mentor-0")["updates"] == get_report(trained)["updates"]
    assert get_report(student)["early_success_rate"] > 0.7


@pytest.mark.parametrize(
    ("agent", "pattern"), [(FirstAction, "a mind of Tabular"), (None, "a custom agent's mind")]
)
def test_mind_is_refused_by_another_class(trained, tmp_path, agent, pattern):
    with pytest.raises(memefield.RunFailed, match=pattern):
        run_conv(
            tmp_path, "other", {"minds": {"load": str(trained.path), "use": "evaluate"}}, agent
        )


def test_built_in_mind_is_refused_by_a_custom_agent(tmp_path):
    saved = run_conv(tmp_path, "built-in", {"episodes": 3, "minds.save": True}, agent=None)
    with pytest.raises(memefield.RunFailed, match="built-in learner's mind"):
        run_conv(tmp_path, "custom", {"minds": {"load": str(saved.path), "use": "evaluate"}})


def test_params_reach_their_seats_and_unread_ones_are_reported(tmp_path):
    class ReadingParams(FirstAction):
        def report(self):
            return {"rate": self.params.net.rate, "size": self.params["size"]}

    params = {"size": 3, "net": {"rate": 0.1, "raet": 1}, "navigator-1": {"size": 5}, "epsilno": 0}
    results = run_conv(
        tmp_path, "run", {"params": params, "world.navigators": 2, "episodes": 1}, ReadingParams
    )
    assert [
        (get_report(results, seat)["rate"], get_report(results, seat)["size"])
        for seat in ("navigator-0", "navigator-1")
    ] == [(0.1, 3), (0.1, 5)]
    assert results.summary["unread_params"] == ["params.epsilno", "params.net.raet"]


def test_attribute_that_shadows_params_is_checkpointed():
    class Counting(FirstAction):
        def __init__(self):
            self.params = np.zeros(1, int)

        def act(self, view):
            self.params += 1
            return view.legal[self.params[0] % len(view.legal)]

    memefield.check(Counting)


def test_logged_values_are_stored_by_episode_and_nan_becomes_null(tmp_path, capsys):
    class Logging(FirstAction):
        def learn(self, view, action, reward, after):
            if after.done:
                self.log("twice", 2 * after.episode)

        def report(self):
            return {"loss": float("nan")}

    results = run_conv(tmp_path, "run", {"episodes": 4}, Logging)
    logged = pl.read_parquet(results.path / "measures.parquet").select("name", "episode", "value")
    assert logged.rows() == [("twice", index, 2 * index) for index in range(4)]
    assert get_report(results)["loss"] is None
    assert "no finite number for loss" in capsys.readouterr().err


@pytest.mark.parametrize("method", ["advise", "learn", "act", "predict"])
def test_teacher_rule_with_an_unused_hook_is_refused(method):
    methods = {"choose_teacher": lambda self, view: None, method: lambda self, *_: None}
    with pytest.raises(memefield.BadInput, match=f"Rule.{method} would never be called"):
        memefield.check(type("Rule", (memefield.TeacherRule,), methods))


def test_teacher_rule_report_is_merged(tmp_path):
    class Rule(memefield.TeacherRule):
        def choose_teacher(self, view):
            return None

        def report(self):
            return {"constant": 7}

    settings = {"transfer.method": "etl", "episodes": 2, "world.navigators": 2}
    results = run_conv(tmp_path, "run", settings, Rule)
    assert (get_report(results)["constant"], get_report(results)["categories"] > 0) == (7, True)


def test_check_loads_the_given_mind(trained):
    update_counts = []

    class Reporting(Tabular):
        def report(self):
            update_counts.append(self.update_count)
            return {}

    frozen = {"minds": {"load": str(trained.path), "use": "evaluate"}, "episodes": 3}
    memefield.check(Reporting, settings=FIELD | frozen)
    assert set(update_counts) == {get_report(trained)["updates"]}
    with pytest.raises(memefield.RunFailed, match="a mind of Tabular"):
        memefield.check(FirstAction, settings=FIELD | frozen)
    with pytest.raises(memefield.BadInput, match=r"has no minds\.msgpack"):
        memefield.check(FirstAction, settings=FIELD | {"minds.load": "nowhere"})


def test_check_seats_a_teacher_of_the_class_that_saved_the_mind(trained):
    outcomes = []

    class Asking(FirstAction):
        def choose_teacher(self, view):
            return "mentor-0"

        def act(self, view):
            return view.advice

        def learn(self, view, action, reward, after):
            self.last_outcome = after.outcome

        def report(self):
            outcomes.append(self.last_outcome)
            return {}

    teacher_settings = {"minds": {"load": str(trained.path), "use": "teacher"}, "episodes": 3}
    memefield.check(Asking, settings=FIELD | teacher_settings, code={"Tabular": Tabular})
    assert set(outcomes) == {"target"}
