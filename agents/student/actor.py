"""The student: the agent loop that all learners and transfer methods share, in every game.

    observe   receive messages, learn from the last step, predict, share, and send questions
    answer    advise other students
    talk      apply the advice, select actions, and call the `talk` hooks
    decide    apply the advice, select actions, and send them
    evaluate  play greedily, in lanes that are being evaluated

A student with no open question acts in `observe`, unless a method sets `decides_late`. A mentor is
a Student that receives no observations, and so only answers.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from agents.actor import ActorConfig
from agents.checkpoint.component_state import StatefulActor
from agents.core.action_selection import TIE
from agents.core.errors import AgentFault
from agents.perception import encode_acts
from agents.steps import (
    make_previous_step_dtype,
    make_transition_dtype,
    pair_steps,
    prepare_evaluation_steps,
)
from agents.student.assembly import Components
from agents.student.lanes import get_stage_length
from agents.student.requirements import get_learner_class
from agents.student.step_progress import StepProgress
from broker.message import NEVER, RESUMED, WORLD, Message, allocate_rows
from world.storage.minds import CUSTOM_MIND_PREFIX


class Student(StatefulActor):
    def __init__(self, config: ActorConfig, components: Components | None = None) -> None:
        self._config = config
        self.components = components = components or Components(config, get_learner_class(config))
        self._perception, self._learner = components.perception, components.learner
        self._advisor, self._forecaster = components.advisor, components.forecaster
        self._lanes, self._decides_late = components.lanes, components.advisor.decides_late
        space = self._perception.space
        self._transition_dtype = make_transition_dtype(space)
        shape = len(self._lanes), config.boards
        self._previous_steps = np.zeros(shape, make_previous_step_dtype(space))
        self._previous_steps["tick"] = NEVER
        self._no_steps = np.zeros(0, self._perception.step_type)
        self._steps = self._no_steps  # this tick's, until they are played
        self._played_steps = self._no_steps  # the last tick's, until the learner has seen them
        self._is_chosen = self._has_reused = False
        self._step_progress = StepProgress(config) if "step_budgets" in config.settings[0] else None
        if components.has_stages.any():
            self._begin_stage(0, 0, None)  # changes nothing yet, and loads a new stage's kernels
        for lane, mind in enumerate(config.minds):
            if mind and mind.startswith(CUSTOM_MIND_PREFIX):
                raise AgentFault("minds.load holds a custom agent's mind; give the same --agent")
            if mind and (learner_mind := self._perception.import_mind(lane, mind)):
                self._begin_stage(lane, config.settings[lane]["loaded_stage"], learner_mind)
        self._warm_up_kernels()

    def handle(self, cue: str, tick: int, messages: Sequence[Message]) -> list[Message]:
        advisor = self._advisor
        if cue in ("start", "setup"):
            declarations = self.components.declarations if cue == "start" else []
            return declarations + (self._forecaster.set_up(messages) if self._forecaster else [])
        if cue in ("observe", "evaluate"):
            self._flush_played_steps()
        if cue == "evaluate":
            acts = self._evaluate(tick, self._perception.read(messages))
            return [Message.of("act", self._config.seat, WORLD, acts)] if len(acts) else []
        others = self._receive(cue, messages)
        if cue == "answer":
            return advisor.answer_all(tick, others)
        if cue == "observe":
            self._steps = self._no_steps
            if observations := [message for message in others if message.sender == WORLD]:
                self._observe(tick, self._perception.read(observations))
            advisor.ask(self._steps)
            if advisor.open_questions or self._decides_late:
                return advisor.outbox.drain()
        elif advisor.open_questions and others:
            self._take_advice()
        if not len(self._steps):
            return advisor.outbox.drain()
        if cue == "talk":
            self._talk()
            return advisor.outbox.drain()
        act = Message.of("act", self._config.seat, WORLD, self._decide(tick))
        return [*advisor.outbox.drain(), act]

    def _receive(self, cue: str, messages: Sequence[Message]) -> list[Message]:
        """Handle leading `resumed` messages and the methods' kinds. Return the other messages."""
        while messages and messages[0].kind == "resumed":
            rows, messages = messages[0].rows(RESUMED), messages[1:]
            self._lanes["paused"][rows["lane"]] = rows["paused"]
        return self._advisor.receive(messages)

    def _observe(self, tick: int, rows: np.ndarray) -> None:
        learner, transitions = self._learner, allocate_rows(len(rows), self._transition_dtype)
        step_count, transition_count, new_stage_count = pair_steps(
            rows, self._previous_steps, self._lanes, tick, transitions
        )
        steps, transitions = rows[:step_count], transitions[:transition_count]
        self._steps, self._is_chosen, self._has_reused = steps, False, False
        self._perception.record_tick(steps, transitions)
        if self._step_progress:
            self._step_progress.update(steps)
        if table := learner.visit_counts:
            entries = table.enter(transitions)
            np.add.at(table.records["visits"], (entries, transitions["action"]), 1)
        if new_stage_count:
            learner.update(transitions)
            self._advance_stages(steps)
            learner.fill_values(steps)
        else:
            learner.observe(transitions, steps)
        if self._forecaster:
            self._forecaster.predict_opponents(steps, tick)
        learner.propose_actions(steps)
        self._advisor.share(transitions, steps)
        if self._config.on_intended and learner.has_values and step_count:
            self._perception.choose_actions(unadvised := steps.copy())
            self._config.on_intended(encode_acts(unadvised))

    def _advance_stages(self, steps: np.ndarray) -> None:
        for lane, stage in dict(steps[["lane", "stage"]].tolist()).items():
            if stage != (ended_stage := int(self._lanes["stage"][lane])):
                for binding in self.components.bindings:
                    if binding.lanes[lane] and binding.hooks - {"answer"}:
                        binding.method.end_stage(lane, ended_stage)
                self._begin_stage(lane, stage, None)

    def _begin_stage(self, lane: int, stage: int, mind: bytes | None) -> None:
        """Start `stage` in `lane`: reset the learners, and load `mind` if it is given."""
        self._lanes["stage"][lane] = stage
        self._lanes["stage_length"][lane] = get_stage_length(self._config, lane, stage)
        for learner in self.components.learners:
            learner.begin(lane, stage, mind)
        if table := self._learner.visit_counts:
            table.clear_lane(lane)

    def _take_advice(self) -> None:
        has_predictions = self._forecaster and self._forecaster.apply_predictions(self._steps)
        if self._advisor.take(self._steps) or has_predictions:
            self._is_chosen = False

    def _choose_actions(self, tick: int) -> None:
        if self._decides_late and not self._has_reused:
            self._advisor.call_hook("reuse_advice", self._steps)
            self._has_reused = True
        if not self._is_chosen:
            self._perception.choose_actions(self._steps)
            self._is_chosen = True

    def _talk(self) -> None:
        self._choose_actions(NEVER)
        self._advisor.call_hook("talk", self._steps)

    def _decide(self, tick: int) -> np.ndarray:
        self._choose_actions(tick)
        self._played_steps, self._steps = self._steps, self._no_steps
        self._advisor.finish_steps(self._played_steps)
        return self._perception.encode_training_acts(self._played_steps)

    def _flush_played_steps(self) -> None:
        """Pass the last tick's steps to `learner.played`, which completes SARSA updates.

        This waits until all of a tick's questions are answered. Whether the student decides before
        or after answering depends on other lanes, and must not change an answer.
        """
        if len(self._played_steps):
            self._learner.played(self._played_steps)
            self._played_steps = self._no_steps

    def _evaluate(self, tick: int, rows: np.ndarray) -> np.ndarray:
        steps = rows[: prepare_evaluation_steps(rows, self._lanes)]
        if self._forecaster:
            self._forecaster.predict_opponents(steps, tick, is_training=False)
        steps["values"] = self._learner.value_evaluation_steps(steps)
        steps["action"] = self._perception.find_best_actions(steps, TIE)
        return encode_acts(steps)

    def _warm_up_kernels(self) -> None:
        """Play a tick with no rows, so that kernels are loaded before the clock runs."""
        config, learner, rows = self._config, self._learner, self._perception.read([])
        transitions = np.zeros(0, self._transition_dtype)
        Student._observe(self, NEVER, rows)
        Student._choose_actions(self, NEVER)
        learner.played(rows)
        self._perception.encode_training_acts(rows)
        if self.components.has_stages.any():
            learner.update(transitions)
            learner.fill_values(rows)
        if any(settings["evaluated"] for settings in config.settings) and learner.has_values:
            Student._evaluate(self, NEVER, rows)
        bindings = [binding for binding in self.components.bindings if binding.hooks - {"hear"}]
        if self.components.is_mentor or any(b.hooks - {"hear", "answer"} for b in bindings):
            self._advisor.warm_up_kernels()
        for binding in bindings:
            if "share" in binding.hooks:
                binding.method.share(transitions, rows)
            if binding.method.revises and learner.has_values:
                learner.adopt(rows, np.zeros(0, np.int64), np.zeros(0))

    def list_stateful(self) -> dict[str, Any]:
        return self.components.list_stateful() | {"previous_steps": self._previous_steps}

    def snapshot(self) -> bytes:
        self._flush_played_steps()
        return super().snapshot()

    def report(self) -> dict[str, list[float]]:
        self._flush_played_steps()
        self._advisor.counter.finish()
        report = {"advice_used": self._lanes["taken"].tolist()}
        # A curriculum's mentor reports on its learner for each lane's last student.
        reports = [learner.report() for learner in self.components.learners]
        by_lane = [reports[: settings["team"]][-1] for settings in self._config.settings]
        report |= {name: [r[name][lane] for lane, r in enumerate(by_lane)] for name in reports[0]}
        for binding in self.components.bindings:  # use each method's values only in its lanes
            for name, values in binding.method.report().items():
                others = report.get(name, [None] * len(values))
                report[name] = np.where(binding.lanes, np.array(values, object), others).tolist()
        return report | (self._forecaster.report() if self._forecaster else {})

    def minds(self) -> list[bytes | None]:
        is_saved = self._config.mask_lanes(lambda settings: settings["minds"]["save"])
        return [
            self._perception.export_mind(lane, self._learner.mind(lane)) if is_saved[lane] else None
            for lane in range(len(is_saved))
        ]
