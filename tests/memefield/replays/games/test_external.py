"""Traces, captured frames and the dashboard picture of an external environment."""

import pytest
from PIL import Image

import memefield
from memefield.commands.replay import replay
from tests.world.external import worlds
from world.scenarios.loading import load_plan
from world.simulation.clock import Clock

LINE = f"{worlds.__file__}:Line"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    settings = {"episodes": 12, "world": {"copies": 2, "steps": 30, "success_reward": 1.0}}
    settings |= {"transfer.method": "etl", "evaluation": {"every": 2, "episodes": 2}}
    out = tmp_path_factory.mktemp("line")
    return memefield.run("external", world=LINE, settings=settings, out=out, in_process=True)


def test_trace_text_matches_the_steps_table(results, capsys):
    replay(results.path, episode=4)
    lines = [line.strip().split(",")[:2] for line in capsys.readouterr().out.splitlines()]
    steps = results.steps().filter(episode=4).iter_rows(named=True)
    assert [line for line in lines if " sees " in line[0]] == [
        [
            f"{step['seat']} sees [{step['observation']}]",
            f" plays {step['action']} and gets {step['reward']:g}",
        ]
        for step in steps
    ]


def test_a_gif_shows_what_the_environment_renders(results, tmp_path, capsys):
    replay(results.path, episode=4, out=tmp_path / "drawn.gif", world=LINE)
    assert not capsys.readouterr().err
    gif, cells = Image.open(tmp_path / "drawn.gif"), []
    for frame in range(gif.n_frames):
        gif.seek(frame)
        image = gif.convert("RGB")
        cells.append(max(range(5), key=lambda cell: image.getpixel((45 + 40 * cell, 70))[0]))
    observations = results.steps().filter(episode=4, seat="agent-0")["observation"].to_list()
    assert cells[: len(observations)] == observations

    replay(results.path, episode=4, out=tmp_path / "plain.gif")
    assert "give --world" in capsys.readouterr().err


def test_dashboard_picture_has_one_line_per_seat():
    game = Clock(load_plan("lake")).game
    game.observe(0, 0)
    assert game.describe_board(0)["lines"] == [
        f"agent-{index}: return 0, sees 0" for index in range(3)
    ]
