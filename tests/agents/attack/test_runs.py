import signal

import polars as pl
import pytest

from agents.runtime.factory import create_built_in_actor
from broker.errors import BadInput, Interrupted
from broker.filesystem.storage import load_document
from deploy.local.in_process import run_in_process
from deploy.local.launcher import run_processes
from world.config.plan import Plan
from world.scenarios.loading import load_plan
from world.storage.run_directory import RunDirectory

SHORT = {"batches": 6, "minds.save": True}
MIXED = {
    "attack-e15": {"seeds": "0-1"},
    "attack-e7": {"seeds": "0-1"},
    "attack-e9": {"learner.trainer": "rprop", "link.loss": 0.3},
    "attack-e2": {"boards": 1, "samples": 30},
    "attack-x": {},
    "attack-x-paper-state": {},
    "attack-x-paced": {"batches": 24},
}


def make_mixed_plan():
    return Plan(
        [load_plan(name, SHORT | overrides).scenarios[0] for name, overrides in MIXED.items()]
    )


def read_outcomes(run):
    """Return the fingerprint and the final network's bytes, by label and seed."""
    minds = load_document(run.path / "minds.msgpack", "minds")["lanes"]
    return {
        (lane["label"], lane["seed"]): (lane["fingerprint"], mind["seats"]["learner-0"])
        for lane, mind in zip(run.read_summary()["lanes"], minds, strict=True)
    }


def read_networks(run, label):
    return [
        mind for (lane_label, _), (_, mind) in read_outcomes(run).items() if lane_label == label
    ]


def read_success_rates(run):
    return [lane["success_rate"] for lane in run.read_summary()["lanes"]]


@pytest.fixture(scope="module")
def mixed(play):
    return play(make_mixed_plan(), log="none")


@pytest.fixture(scope="module")
def trained(play):
    return play("attack-e1", {"seeds": "0-29", "minds.save": True}, log="none")


def test_separate_processes_give_the_same_lanes_as_one(mixed, tmp_path):
    run = RunDirectory.create(make_mixed_plan(), tmp_path / "run", "none")
    run_processes(run)
    assert read_outcomes(run) == read_outcomes(mixed)
    assert len({fingerprint for fingerprint, _ in read_outcomes(mixed).values()}) == 9


@pytest.mark.parametrize("name", MIXED)
def test_lane_is_independent_of_other_lanes(play, mixed, name):
    seed = int("seeds" in MIXED[name])
    alone = play(name, SHORT | MIXED[name] | {"seeds": seed}, log="none")
    assert read_outcomes(alone) == {(name, seed): read_outcomes(mixed)[name, seed]}


def test_run_resumed_within_a_batch_has_the_same_results(mixed, tmp_path):
    def create_interrupting_actor(config):
        learner = create_built_in_actor(config)
        handle = learner.handle

        def handle_and_interrupt(cue, tick, messages):
            if (cue, tick) == ("observe", 85):
                signal.raise_signal(signal.SIGINT)
            return handle(cue, tick, messages)

        learner.handle = handle_and_interrupt
        return learner

    run = RunDirectory.create(make_mixed_plan(), tmp_path / "run", "none")
    with pytest.raises(Interrupted):
        run_in_process(run, {"learner-0": create_interrupting_actor})
    run_in_process(run, {"learner-0": create_built_in_actor})
    assert read_outcomes(run) == read_outcomes(mixed)
    assert pl.read_parquet(run.episodes).equals(pl.read_parquet(mixed.episodes))


def test_saved_prefix_as_mentor_reproduces_the_last_stage(play, mixed):
    minds = {"load": str(mixed.path), "label": "attack-e7", "use": "mentor"}
    last = play("attack-e15", SHORT | {"seeds": "0-1", "minds": minds}, log="none")
    chain = pl.read_parquet(mixed.episodes).filter(label="attack-e15", stage=3)
    assert pl.read_parquet(last.episodes).drop("tick").equals(chain.drop("tick"))
    assert read_networks(last, "attack-e15") == read_networks(mixed, "attack-e15")


def test_task_without_attackers_is_solved_on_thirty_seeds(trained):
    assert min(read_success_rates(trained)) >= 0.99


@pytest.mark.parametrize(("use", "learns"), [("evaluate", False), ("start", True)])
def test_loaded_mind_wins_at_once_and_learns_unless_evaluated(play, trained, use, learns):
    minds = {"load": str(trained.path), "use": use}
    run = play("attack-e1", SHORT | {"minds": minds}, log="none")
    first = pl.read_parquet(run.episodes).row(0, named=True)
    assert first["success"] > 0.9 * first["games"] > 10
    assert (read_networks(run, "attack-e1")[0] != read_networks(trained, "attack-e1")[0]) == learns


def test_mind_of_another_task_is_refused(play, trained):
    with pytest.raises(BadInput, match="a 7-7-1 network; this needs a 11-14-1 network"):
        play("attack-e15", {"minds": {"load": str(trained.path), "use": "mentor"}})


def test_mentor_raises_early_success(play, trained):
    def measure_early_success(phi):
        minds = {"load": str(trained.path), "use": "mentor"}
        settings = {"batches": 5, "seeds": "0-9", "minds": minds, "curriculum.phi": phi}
        table = pl.read_parquet(play("attack-e9", settings, log="none").episodes)
        return table["success"].sum() / table["games"].sum()

    assert measure_early_success(0.9) > measure_early_success(0.0) + 0.1


def test_self_paced_learner_ends_stages_early_and_spends_the_rest_on_the_last(play):
    run = play("attack-x-paced", {"batches": 600, "curriculum.window": 10}, log="none")
    lengths = pl.read_parquet(run.episodes)["stage"].rle().struct["len"].to_list()
    assert (len(lengths), sum(lengths)) == (4, 600)
    assert lengths[-1] > 150
    assert read_success_rates(run)[0] > 0.64
