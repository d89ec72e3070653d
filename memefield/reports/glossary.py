"""Definitions of terms and method names, each shown where a page first uses it.

A key is the term to display, followed by its other forms, separated by "|".
"""

import re
from collections.abc import Mapping

GENERAL_TERMS = {
    "condition|conditions": "one method with its settings",
    "seed|seeds": "one independent repeat; one seed meets the same games in the same world",
    "interval|intervals": "in brackets, or as a band: Student's 95% interval over seeds",
    "mission|missions": "one episode on the minefield, where navigators seek a target",
    "batch|batches": "one episode of attack avoidance: many games, and then a round of training",
    "episode|episodes": "what the length of a run is counted in",
    "success": "the share of games won; on the minefield, of navigators that reach the target",
    "return|returns": "the sum of an agent's rewards in one game",
    "evaluation|evaluations": "test games between spells of training, with no advice or learning",
    "evaluation area": "the mean of all evaluations, so learning sooner raises it",
    "advice used": "the pieces of advice that a student took, in the mean over students and seeds",
    "missed moves": "moves that came after the clock's deadline, and were replaced by a default",
    "seat|seats": "one agent's place in a run",
    "points": "a difference between two percentages",
    "vs": "the first minus the second, seed by seed",
    "stage|stages": "one task of a curriculum, counted from 0; the last is the target task",
    "scenario|scenarios": "a named set of settings, built into Memefield",
    "talk": "what the agents of the learning side send each other",
    "payload": "a message's bytes without its envelope",
    "row|rows": "what a message holds for one game, such as one question",
    "held back": "not sent, as the sender had spent its budget of bytes for the episode",
    "too late": "not delivered, as its move had been played or its seed had ended",
    "ask": "a student's state, sent to its teacher",
    "advice": "a teacher's move for a student's state",
    "fitness": "a running mean of success or return, by which students choose a teacher",
    "opponent": "where nearby predators are, sent with a question",
    "prediction": "a forecast of a predator's next move",
    "observe|nearby": "what the world tells an agent of its own state, and of others near it",
    "act": "an agent's move, sent to the world",
    "tuples": "states, moves and values, broadcast for partners to adopt",
    "endings": "the steps that ended episodes, sent for partners to learn from",
    "intent|intents": "the cell that a navigator says it will enter next",
    "teacher-selection": "the messages by which a student chooses whom to ask, such as fitness",
    "meme-transmission": "questions, advice, and whatever else passes knowledge on",
    "opponent-state": "where nearby predators are, sent to a teacher",
    "predicted-action": "a teacher's forecasts of those predators' moves",
    "model-sharing": "models, minds and demonstrations, sent before a run or a stage begins",
    "coordination": "the cells that navigators say they will enter next",
    "round trip|round trips": "the time from a request to its reply, for all seeds at once",
    "mentor|mentors": "a frozen mind that only advises: a trained teacher, or the stage before",
}

MINEFIELD_METHODS = {
    "conv|Conv-MAS": "navigators learn alone",
    "eTL": "evolutionary transfer: a navigator asks its fittest partner what to do",
    "Mod-P": "navigators predict the predators' moves, and give no advice",
    "eTL-P": "advice and prediction together, the method of Hou et al.",
    "Mod-All": "Mod-P with every candidate model in each navigator",
    "AE": "Advice Exchange: a navigator asks only while it lags well behind the fittest",
    "PTL": "Parallel Transfer: all broadcast what changed their minds most",
    "cautious": "a control with no model: avoid every cell that a predator could reach",
    "classic|classic-conv|classic-etl|classic-etl-x": "the task without predators",
    "FALCON": "the learner's network, which sorts states into categories",
    "vigilance": "how alike the states in one category must be; higher is finer",
    "MLP": "a multilayer perceptron",
}

CURRICULUM_METHODS = {
    "E8": "learning the target task from scratch",
    "E9 to E14|E9|E10|E11|E12|E13|E14": "shorter curricula, which leave out some easier tasks",
    "E15|attack-e15": "the full curriculum: no attacker, then one, two and three",
    "E1 to E7|E1": "the easier tasks, whose learners mentor the later ones",
    "E8-long": "E8 for about as many batches as all of E15",
    "Rprop": "the paper's trainer, read literally",
    "Adam": "our tuned trainer, which is not the paper's algorithm",
    "transfer rate|transfer rates": "the chance of asking the mentor, in a state like its own",
    "jump-start": "the lead at the start of the target task",
}


class Glossary:
    def __init__(self, terms: Mapping[str, str]) -> None:
        self._undefined_terms = dict(terms)

    def pop_definitions(self, text: str) -> dict[str, str]:
        """Return {term: definition} for the terms in `text` not yet defined, in order of use."""
        definitions: dict[str, str] = {}
        while keys := self._find_keys(text):
            new_definitions = {
                key.partition("|")[0]: self._undefined_terms.pop(key) for key in keys
            }
            definitions |= new_definitions
            text = " ".join(new_definitions.values())  # may use further terms
        return definitions

    def _find_keys(self, text: str) -> list[str]:
        matches = (
            (re.search(rf"(?<![\w-])({key})(?![\w-])", text, re.I), key)
            for key in self._undefined_terms
        )
        return [key for _, key in sorted((match.start(), key) for match, key in matches if match)]
