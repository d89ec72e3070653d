"""A method in one file: only a partner that is more confident than the student answers."""

import numpy as np

import memefield


def get_confidence(steps):
    return np.ptp(steps["values"], axis=1)


class MoreConfident(memefield.Transfer):
    kinds = (memefield.Kind("confidence", memefield.row_type(gap="<f4"), urgent=True),)
    announces = True

    def __init__(self):
        self.declined = np.zeros(len(self.lanes), int)

    def ask(self, steps):
        return get_confidence(steps) < self.params.get("below", 0.5)

    def accompany(self, steps, asked):
        self.send("confidence", self.rows("confidence", steps, gap=get_confidence(steps)), asked)

    def answer(self, student, questions):
        best = self.best(questions)
        student_gap = self.beside(student, "confidence", questions)["gap"]
        is_helpful = (get_confidence(questions) > student_gap) & (best != questions["action"])
        np.add.at(self.declined, questions["lane"], ~is_helpful)
        return np.where(is_helpful, best, -1)

    def report(self):
        return {"declined": self.declined}
