"""`python -m agents`: play one seat in a world."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from broker.errors import RunFailed
from broker.process.cli import CodeSpecsOption, create_app, run_command
from broker.process.scheduling import set_batch_scheduling, use_one_thread

app: App = create_app("python -m agents")


@app.default
def join(
    seat: str,
    /,
    *,
    ticket: Path,
    agent: str | None = None,
    code: CodeSpecsOption = (),
    wait: float = 120,
    lifeline: Annotated[bool, Parameter(show=False)] = False,
) -> None:
    """Play one seat in a world.

    Parameters
    ----------
    seat
        A seat such as navigator-0, or a role such as navigator for its first free seat.
    ticket
        The world's ticket.json, or a copy of it.
    agent
        FILE.py:CLASS or package.module:CLASS, to play with your own agent.
    wait
        Seconds to wait for the ticket and its world.
    lifeline
        For a launcher: stay quiet, and exit when stdin closes.
    """
    ticket = ticket.absolute()  # the user's code may call os.chdir as it is imported
    use_one_thread()
    set_batch_scheduling()
    import trio

    from agents.runtime.client import play, play_outside_trio
    from agents.runtime.session import ActorSession
    from broker.network.connecting import WorldUnreachable
    from broker.process.event_logging import configure_events, get_recorder
    from broker.process.parent_monitor import exit_immediately, monitor_parent
    from world.user_code.bindings import Binding, bind_code
    from world.user_code.data_files import FileUsage
    from world.user_code.requirements import load_bindings

    configure_events(quiet=lifeline)
    if lifeline:
        get_recorder().sinks.clear()  # the launcher shows the warnings that reach the world
        monitor_parent(exit_immediately)
    bindings, make_actor = bind_code(code), None
    hello_fields: dict[str, Any] = {
        "code": {name: code_binding.signature for name, code_binding in bindings.items()}
    }
    if agent is not None:
        from agents.custom.validation import check_role
        from agents.runtime.factory import make_actor_factory
        from world.games import get_role

        binding = Binding(agent)
        check_role(binding.load(), get_role(seat))
        make_actor, hello_fields["agent"] = make_actor_factory(binding.load()), binding.signature
    session = ActorSession(make_actor, load_bindings(bindings))
    if all_code := bindings | ({"": binding} if agent is not None else {}):
        session.report_file_usage = lambda: FileUsage.collect(all_code).to_json()
        hello_fields["file_usage"] = True
    try:
        if bindings or agent:
            play_outside_trio(
                session, seat, ticket, agent is not None, wait, not lifeline, **hello_fields
            )
        else:
            trio.run(
                partial(play, session, seat, ticket, False, wait, not lifeline, **hello_fields)
            )
    except RunFailed as error:
        # Under a launcher, a reachable world reports the failure once for all actors.
        if lifeline and not isinstance(error, WorldUnreachable):
            raise SystemExit(1) from None
        raise
    if not lifeline:
        print("The run is complete.")


if __name__ == "__main__":
    run_command(app)
