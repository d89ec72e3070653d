"""Each way to start a run or a study checks that the user's settings have an effect."""

import pytest

import memefield

SETTINGS_WITHOUT_EFFECT = {"learner.discount": 0.5}


def test_run_is_rejected_with_nothing_written(tmp_path):
    with pytest.raises(memefield.BadInput, match=r"did you mean table\.discount"):
        memefield.run("taxi", settings=SETTINGS_WITHOUT_EFFECT, out=tmp_path / "run")
    assert not any(tmp_path.iterdir())


def test_new_study_is_rejected_and_a_started_one_continues(tmp_path, monkeypatch):
    (path := tmp_path / "study.toml").write_text(
        'seeds = "0"\n[[conditions]]\nbase = "classic-conv"\nepisodes = 2'
    )
    options = {"settings": SETTINGS_WITHOUT_EFFECT, "out": tmp_path / "study", "in_process": True}
    with pytest.raises(memefield.BadInput, match=r"did you mean falcon\.discount"):
        memefield.study(path, **options)
    assert not options["out"].exists()
    with monkeypatch.context() as patch:  # as release 0.2.0 started it
        patch.setattr("memefield.studies.definition.check_effects", lambda *_: None)
        started = memefield.study(path, **options)
    assert memefield.study(path, **options).lanes.equals(started.lanes)


def test_run_that_ends_before_the_first_batch_warns(tmp_path, capsys):
    settings = {"world.env": "CartPole-v1", "learner.kind": "mlp", "episodes": 2}
    results = memefield.run("external", settings=settings, out=tmp_path, in_process=True)
    assert "warning: the MLP was never trained" in capsys.readouterr().err
    assert results.summary["lanes"][0]["seats"]["agent-0"]["untrained_stages"] == 1
    assert "before the network was trained, in external" in results.report().read_text("utf-8")
