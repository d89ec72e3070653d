"""The dashboard, rendered from example statuses."""

from rich.console import Console

from memefield.monitoring.dashboard import Dashboard


def make_status(seconds, wait_seconds, **overrides):
    return {
        "time": 100.0 + seconds,
        "tick": 1000 * seconds,
        "progress": seconds / 10,
        "agent_steps": 5000 * seconds,
        "wall_seconds": seconds,
        "success": 0.5,
        "messages": {"advice": {"count": 7, "rows": 9, "bytes": 300 * seconds**2}},
        "seconds": wait_seconds,
        "picture": {"game": "attack", "size": 12, "stage": 1, "episode": 4}
        | {"learner": [0, 0], "attackers": [[3, 0]]},
    } | overrides


def render_text(dashboard, now):
    console = Console(width=100, markup=False, color_system=None)
    with console.capture() as capture:
        console.print(dashboard.render_view("run", now))
    return capture.get()


def test_dashboard_shows_recent_rates_and_slowest_seats():
    dashboard = Dashboard()
    dashboard.add_status(make_status(1, {"learner-0": 0.9, "mentor-0": 0.0}))
    dashboard.add_status(
        make_status(3, {"learner-0": 1.1, "mentor-0": 1.0}, waiting_for=["mentor-0"])
    )
    text = render_text(dashboard, 103.0)
    for part in ("tick 3,000", "30% done", "5,000 agent-steps", "success 50%", "L A0· "):
        assert part in text
    assert ["advice", "7", "1,200"] in [line.split()[-3:] for line in text.splitlines()]
    assert "mentor-0 50%, learner-0 10%" in text
    assert "waiting for mentor-0" in text
    assert "no word" not in text
    assert "no word from the world for 60 s" in render_text(dashboard, 163.0)


def test_watch_shows_a_seat_as_lost_only_until_it_rejoins():
    dashboard = Dashboard()
    losses = [{"seat": seat, "reason": "was cut off"} for seat in ("learner-0", "mentor-0")]
    dashboard.add_status(make_status(1, {}, losses=losses, empty=["mentor-0"]))
    assert "lost: mentor-0 was cut off" in render_text(dashboard, 101.0)
    assert "lost: learner-0" not in render_text(dashboard, 101.0)
    dashboard.add_status(make_status(2, {}, losses=losses, empty=[]))
    assert "lost" not in render_text(dashboard, 102.0)
