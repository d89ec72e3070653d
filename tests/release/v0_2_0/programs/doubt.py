# doubt.py
import numpy as np

import memefield


class Doubt(memefield.Transfer):
    def ask(self, steps):
        return self.importance(steps) < self.params.gap

    def answer(self, student, questions):
        is_sure = self.importance(questions) >= self.params.gap
        return np.where(is_sure, self.best(questions), -1)
