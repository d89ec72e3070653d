"""A run: the clock together with its directory. A driver exchanges its rounds with the actors.

Starting, resuming and rolling back are one procedure: a Run opens at the directory's checkpoint, or
before tick 0 if there is none, and welcomes every seat with its part of that state.
"""

from collections.abc import Callable, Generator, Mapping
from contextlib import ExitStack, suppress
from time import monotonic, time
from typing import Any
from uuid import uuid4

from broker.errors import (
    BadInput,
    DiskFull,
    Interrupted,
    RunFailed,
    SeatFault,
    explain_disk_full,
)
from broker.filesystem.storage import load_document, save_document
from broker.message import SETUP_TICK, WORLD, Frame
from broker.process.event_logging import ENDED, log
from broker.version import FORMAT, RELEASE
from world.config.plan import Plan
from world.protocol.round_trips import RoundTrips
from world.runs.checkpoint import restore_checkpoint
from world.runs.determinism_check import DeterminismCheck
from world.runs.external_calls import CallsExternalCode
from world.runs.run_log import RunLog
from world.runs.spool import ResultSpools
from world.scenarios.loading import load_plan
from world.simulation.clock import SESSION_ROUND, Clock, Replies, Round, Rounds
from world.storage.json_files import write_json
from world.storage.minds import hash_mind_settings, save_minds
from world.storage.run_directory import RunDirectory
from world.user_code.bindings import Binding
from world.user_code.data_files import FileUsage
from world.user_code.digests import compute_digest
from world.user_code.file_access import forget_writes
from world.user_code.provenance import CodeHistoryEntry, extend_code_history, iter_active_signatures
from world.user_code.requirements import (
    build_plan_with_agents,
    get_agent_names,
    get_required_names,
    load_bindings,
    select_required_code,
)

STATUS_SECONDS = 0.25
# Target share of wall time for checkpoints. It is below the documented 3%, as they grow over a run.
_CHECKPOINT_SHARE = 0.02


class Run:
    def __init__(
        self, run_directory: RunDirectory, code: Mapping[str, Binding] | None = None
    ) -> None:
        """`code` binds the world's user code, and that of actors which cannot report theirs."""
        run_directory.check_not_replaced()
        self.directory = run_directory
        self.plan = load_plan(run_directory.scenario)
        self._code = code or {}
        self.plan.code = load_bindings(select_required_code(self.plan, WORLD, self._code))
        self.clock = Clock(self.plan)
        self.is_stopping = False  # if set, checkpoint and end at the next tick boundary
        self.driver_status: dict[str, Any] = {}  # the driver's entries of status.json
        self.on_status: Callable[[dict[str, Any]], None] = lambda _: None
        self.actors: dict[str, dict[str, Any]] = {}  # by seat, the driver's record of its actor
        self._scenario_text = run_directory.scenario.read_text("utf-8")
        self._start_document = load_document(run_directory.start, "start")
        self._checkpoint_state: dict[str, Any] = {}
        self.custom_seats: list[str] | None = None  # not known before the first welcome
        if run_directory.checkpoint.exists():
            self._checkpoint_state, self.custom_seats = restore_checkpoint(
                run_directory, self.clock, self._start_document.get("run_id"), self._scenario_text
            )
        self._check_mind_settings()
        self._prepare_game()
        if not self._checkpoint_state:  # no state is restored, so there is nothing to compare
            run_directory.reply_checksums.unlink(missing_ok=True)
        self._wall_seconds: float = self._checkpoint_state.get("seconds", 0.0)
        self._checkpoint_seconds: float = self._checkpoint_state.get("checkpoint_seconds", 0.0)
        self.round_trips = RoundTrips(
            self._checkpoint_state.get("round_trips", ()), self.clock.tick
        )
        self._reports: dict[str, Any] = {}
        self._are_files_closed = False
        self.code_history: list[CodeHistoryEntry] = list(self._checkpoint_state.get("code", ()))
        self._restored_usage = FileUsage.from_json(
            self._checkpoint_state.get("file_usage", "[[], []]")
        )
        self._file_usage = self._restored_usage
        self._spools = ResultSpools(run_directory, self.clock, self._checkpoint_state)
        self._determinism_check: DeterminismCheck | None = None
        self._log = RunLog(
            run_directory.log, self.clock, self._start_document, self._checkpoint_state.get("log")
        )

    def _prepare_game(self) -> None:
        game = self.clock.game
        with ExitStack() as on_failure:
            if isinstance(game, CallsExternalCode):
                game.monitor_calls(lambda: self.is_stopping)
                on_failure.callback(game.close)
            game.prepare()
            on_failure.pop_all()

    def _check_mind_settings(self) -> None:
        """Raise BadInput if the settings that selected the initial minds have since changed."""
        actual = hash_mind_settings(self.plan)
        if self._start_document.get("mind_settings", actual) != actual:
            raise BadInput(
                f"{self.directory.start} holds minds for other seeds or minds settings than those "
                f"in {self.directory.scenario}; restore them, or start a new run from that scenario"
            )

    def generate_rounds(self) -> Rounds:
        """Yield every round from the welcome to the finish. `actors` must be set first."""
        clock, round_trips = self.clock, self.round_trips
        yield from self._welcome_seats()
        start_time = monotonic() - self._wall_seconds
        next_due_time = next_status_time = next_checkpoint_time = monotonic()
        next_checkpoint_time += self.plan.clock.checkpoint_seconds
        while not (clock.game.is_over() or self.is_stopping):
            yield from clock.step()
            self._log.write_journal(clock.tick - 1)
            if self._determinism_check:
                self._check_determinism(self._determinism_check, clock.tick - 1)
            now = monotonic()
            self._wall_seconds = now - start_time
            if now < next_due_time and clock.tick < round_trips.interval_stop:
                continue
            round_trips.select_interval(clock.tick)
            if now >= next_status_time:
                self._spools.write_new_rows()
                self.write_status()
                next_status_time = now + STATUS_SECONDS
            if now >= next_checkpoint_time and not clock.game.is_over():
                yield from self._save_checkpoint()
                self._checkpoint_seconds += (duration := monotonic() - now)
                interval = max(self.plan.clock.checkpoint_seconds, duration / _CHECKPOINT_SHARE)
                next_checkpoint_time = monotonic() + interval
            next_due_time = min(next_status_time, next_checkpoint_time)
        if not clock.game.is_over() and clock.tick > SETUP_TICK:
            yield from self._save_checkpoint()
        reports = yield from self._query_seats("finish", {})
        yield from self._collect_file_usage()
        for seat in filter(reports.__contains__, self.plan.seats):
            clock.measures.record_reply(seat, reports[seat])
        self._reports = reports

    def _welcome_seats(self) -> Rounds:
        plan, minds = self.plan, self._start_document["minds"]
        states = self._checkpoint_state.pop("seats", {})
        custom_seats = [seat for seat in plan.seats if self.actors[seat]["custom"]]
        # A seat's settings may depend on which other seats have custom agents.
        named_plan = self._name_custom_agents(custom_seats)
        welcomes = {
            seat: named_plan.build_welcome(seat, minds)
            | {"agent": get_agent_names(plan).get(seat)}
            | {"run": self.directory.name, "state": states.get(seat)}
            | {"state_format": self._checkpoint_state.get("state_format", FORMAT)}
            for seat in plan.seats
        }
        yield from self._query_seats("welcome", welcomes)
        # After the welcome, so that an actor that fails in it is recorded nowhere.
        self.custom_seats = custom_seats
        self._record_code(named_plan)
        if self._checkpoint_state:
            self._open_determinism_check()
        else:
            header = {
                "release": RELEASE,
                "scenarios": [
                    scenario.model_dump(exclude_none=True) for scenario in self.plan.scenarios
                ],
                "custom": self.custom_seats,
                "code": self.code_history,
                "minds": minds,
            }
            self._log.write_header(header)

    def _name_custom_agents(self, custom_seats: list[str]) -> Plan:
        """Return the plan in which each unnamed custom agent has its seat's name."""
        names = {seat: seat for seat in custom_seats if seat not in get_agent_names(self.plan)}
        return build_plan_with_agents(self.plan.scenarios, names) if names else self.plan

    def _record_code(self, named_plan: Plan) -> None:
        """Update `code_history`, and store `named_plan` if it names further agents."""
        if named_plan is not self.plan:
            self.plan = named_plan
            self.directory.write_scenario(self.plan)
            self._scenario_text = self.directory.scenario.read_text("utf-8")
        active_code = iter_active_signatures(self.plan, self.actors, self._code)
        self.code_history = extend_code_history(self.code_history, active_code, self.clock.tick)

    def _query_seats(
        self, cue: str, bodies: Mapping[str, Any]
    ) -> Generator[Round, Replies, dict[str, Any]]:
        """Yield a session round to all seats, and return the bodies of their replies by seat.

        The round is not part of the game, its ledger or its log.
        """
        seats = self.plan.seats
        replies = yield Round(self.clock.tick, SESSION_ROUND, cue, dict.fromkeys(seats, ()), bodies)
        return {seat: reply.body for seat, reply in replies.items() if isinstance(reply, Frame)}

    def _collect_file_usage(self) -> Rounds:
        usages = [FileUsage.collect(self._code)]
        if seats := [seat for seat in self.plan.seats if self.actors[seat].get("file_usage")]:
            replies = yield Round(
                self.clock.tick, SESSION_ROUND, "file_usage", dict.fromkeys(seats, ())
            )
            for seat, reply in replies.items():
                assert isinstance(reply, Frame)
                try:
                    agent_name = self.plan.scenarios[0].get_agent_name(seat)
                    usages.append(FileUsage.from_json(reply.body, agent_name))
                except ValueError, TypeError:
                    raise SeatFault(seat, "did not answer file_usage with its JSON") from None
        self._file_usage = self._restored_usage.merge(usages)

    def _save_checkpoint(self) -> Rounds:
        states = yield from self._query_seats("snapshot", {})
        for seat, state in states.items():
            if not isinstance(state, bytes):
                raise SeatFault(
                    seat, f"did not answer snapshot with bytes, but with {type(state).__name__}"
                )
        yield from self._collect_file_usage()
        self._spools.write_new_rows()
        checkpoint = {
            "run_id": self._start_document.get("run_id"),
            "scenario": self._scenario_text,
            "custom": self.custom_seats,
            "seconds": self._wall_seconds,
            "checkpoint_seconds": self._checkpoint_seconds,
            **self._spools.snapshot(),
            "code": self.code_history,
            "file_usage": self._file_usage.to_json(),
            "log": self._log.snapshot(),
            "clock": self.clock.snapshot(),
            "round_trips": self.round_trips.snapshot(),
            "seats": states,
        }
        self.directory.check_not_replaced()
        save_document(self.directory.checkpoint, "checkpoint", checkpoint)
        log.debug("checkpointed", state_bytes=sum(map(len, states.values())))
        if self._determinism_check:
            self._determinism_check.truncate_file()
        else:
            self._open_determinism_check()

    def _open_determinism_check(self) -> None:
        user_code_senders = {
            sender for sender in (WORLD, *self.plan.seats) if get_required_names(self.plan, sender)
        }
        if (
            user_code_senders and not self.plan.clock.deadline_ms
        ):  # a paced run is not deterministic
            code_digest = compute_digest(self.code_history)
            self._determinism_check = DeterminismCheck(
                self.directory.reply_checksums, user_code_senders, code_digest, self.clock.tick
            )

    def _check_determinism(self, check: DeterminismCheck, tick: int) -> None:
        """Raise RunFailed if user code sent other messages in `tick` than before the rollback."""
        if sender := check.find_diverging_sender(tick, self.clock.router.journal):
            raise RunFailed(
                f"{sender} played tick {tick} differently after going back to the checkpoint, "
                "so the checkpoint lacks some of its state or it draws unseeded numbers; have "
                "save() and load() cover all that changes, and resume with --from-start",
                resume_options=["--from-start"],
            )

    def write_status(self) -> None:
        """Replace status.json, which live views poll."""
        game = self.clock.game
        status = {
            "time": time(),
            "tick": self.clock.tick,
            "progress": game.progress(),
            "agent_steps": game.count_agent_steps(),
            "wall_seconds": self._wall_seconds,
            "success": self._spools.recent_success,
            "return": self._spools.recent_return,
            "messages": self.clock.router.ledger.sum_by_kind(),
            "measures": self.clock.measures.names,  # the spool stores indices into this list
            "picture": game.describe_board(0),
        }
        self.directory.check_not_replaced()
        write_json(self.directory.status, status | self.driver_status, is_transient=True)
        self.on_status(status)

    def is_finished(self) -> bool:
        return self.clock.game.is_over() and bool(self._reports)

    def finalize(self, failure: Exception | None) -> None:
        """Close the run. Raise RunFailed or Interrupted unless it is complete."""
        location = f"at tick {max(self.clock.tick, 0)}"
        try:
            if not self._are_files_closed:  # a failed rollback leaves them closed
                status = self.close(
                    f"{location}: {self.describe_failure(failure)}" if failure else None
                )
        except (OSError, RunFailed) as error:
            self.close_files()
            failure = failure or error
        self.directory.check_not_replaced()  # a replaced run can be neither recorded nor resumed
        if failure:
            log.error(ENDED, status="failed", reason=self.describe_failure(failure))
            options = failure.resume_options if isinstance(failure, RunFailed) else ()
            raise RunFailed(
                f"{location}: {self.describe_failure(failure)}", self.directory.path, options
            )
        log.info(ENDED, status=status)
        if status != "complete":
            raise Interrupted(f"interrupted {location}", self.directory.path)

    def describe_failure(self, failure: Exception) -> str:
        if isinstance(failure, OSError):
            if isinstance(error := explain_disk_full(failure, self.directory.path), DiskFull):
                return str(error)
            return f"cannot write to {self.directory.path}: {failure.strerror or failure}"
        return str(failure)

    def close(self, error: str | None) -> str:
        """Write the results so far, and return the status. An incomplete run can be resumed."""
        from world.results.writer import write_results

        clock, run_directory = self.clock, self.directory
        run_directory.check_not_replaced()
        is_complete = self.is_finished() and not error
        status = "failed" if error else "complete" if is_complete else "interrupted"
        self._log.write_journal(clock.tick)  # of an incomplete tick, to match the ledger
        self._spools.write_new_rows()
        self._log.finish(status)
        self.close_files()
        self._spools.check_intact()
        if is_complete:
            self._log.check_intact()
        reports = {seat: body for seat, body in self._reports.items() if isinstance(body, dict)}
        if is_complete:
            minds = {seat: self._extract_minds(report) for seat, report in reports.items()}
            save_minds(run_directory.path, self.plan, minds)
        summary_header: dict[str, Any] = {"status": status, "error": error}
        summary_header["run_id"] = self._start_document.get("run_id") or uuid4().hex
        summary_header["wall_seconds"] = round(self._wall_seconds, 3)
        summary_header["checkpoint_seconds"] = round(self._checkpoint_seconds, 3)
        summary_header["code"] = self.code_history
        summary_header["data_files"] = [
            file._asdict() for file in self._file_usage.list_data_files()
        ]
        summary_header["loaded_minds"] = self._start_document.get("loaded_minds", {})
        if self._log.limited_tick_count is not None:
            summary_header["logged_ticks"] = self._log.limited_tick_count
        actors = {
            seat: actor | self.round_trips.summarize(seat) for seat, actor in self.actors.items()
        }
        for actor in actors.values():
            actor.pop("file_usage", None)
        forget_writes()
        latency_rows = self.round_trips.iter_interval_rows(clock.tick)
        write_results(run_directory, clock, summary_header, actors, reports, latency_rows)
        if is_complete:
            run_directory.remove_resume_files()
        return status

    def _extract_minds(self, report: dict[str, Any]) -> list[bytes | None]:
        """Return the untrusted `report["minds"]`, or `[]` unless it has one entry per lane."""
        minds = report.get("minds")
        if not isinstance(minds, list | tuple) or len(minds) != len(self.plan.lanes):
            return []
        return [mind if isinstance(mind, bytes) else None for mind in minds]

    def close_files(self) -> None:
        """Close the game and the open files without writing results. The checkpoint stays valid."""
        self._are_files_closed = True
        if isinstance(self.clock.game, CallsExternalCode):
            self.clock.game.close()
        for file in (self._spools, self._log, self._determinism_check):
            with suppress(OSError):  # a full disk loses only data written after the checkpoint
                if file:
                    file.close()
