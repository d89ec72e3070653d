from broker.process.cli import CodeSpecsOption, SetOption, WorldOption


def check(
    agent: str | None = None,
    /,
    *,
    seat: str | None = None,
    scenario: str | None = None,
    assignments: SetOption = (),
    code: CodeSpecsOption = (),
    world: WorldOption = None,
) -> None:
    """Check your own agent, learner, method or world in a few short runs, and name any fault.

    Parameters
    ----------
    agent
        FILE.py:CLASS or package.module:CLASS. Without one, --world alone is checked.
    seat
        The seat or role that it is written for; by default the first that moves.
    scenario
        Where to try it, if not in the usual scenario for that seat.
    """
    from memefield.conformance import run_conformance_checks
    from world.scenarios.loading import parse_overrides

    for line in run_conformance_checks(
        agent, seat, scenario, parse_overrides(assignments), code, world
    ):
        print(line, flush=True)
