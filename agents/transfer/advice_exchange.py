"""Advice Exchange (Nunes and Oliveira), as we interpret its description in Hou et al.

A student asks the fittest partner while its own fitness is below `ae_threshold` times the
partner's.
"""

import numpy as np

from agents.steps import NONE
from agents.transfer.base import Method
from agents.transfer.etl import Evolutionary
from world.transfer import TransferSettings


class AdviceExchange(Evolutionary):
    accompany = Method.accompany  # unlike eTL, send no opponent states

    def __init__(self) -> None:
        super().__init__()
        self.advice_modes = np.array([settings.ae_advice for settings in self.settings])
        self.bonuses = np.array([settings.ae_bonus for settings in self.settings])
        self.revises = bool((self.advice_modes != "play").any())

    @classmethod
    def has_flag(cls, flag: str, settings: TransferSettings) -> bool:
        return flag == "revises" and settings.ae_advice != "play"

    def get_threshold(self, settings: TransferSettings) -> float:
        return settings.ae_threshold

    def take(self, steps: np.ndarray, answers: np.ndarray) -> None:
        """Play the advice if `ae_advice` is "play", or else adopt a value for its action."""
        if self.revises:
            indices, modes = np.arange(len(steps)), self.advice_modes[steps["lane"]]
            teacher_answers = answers[indices, answers["asked"].argmax(axis=1)]
            bonus_values = (
                steps["values"][indices, teacher_answers["action"]] + self.bonuses[steps["lane"]]
            )
            values = np.where(modes == "bonus", bonus_values, teacher_answers["value"])
            self.adopt(steps, np.where(modes == "play", NONE, teacher_answers["action"]), values)
            answers["action"][modes != "play"] = NONE
        Method.take(self, steps, answers)
