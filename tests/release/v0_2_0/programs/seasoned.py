# seasoned.py
import numpy as np

import memefield


class Seasoned(memefield.Transfer):
    counts_visits = True
    announces = True

    def is_familiar(self, rows):
        return self.learner.visits(rows).sum(axis=1) >= self.params.visits

    def ask(self, steps):
        return ~self.is_familiar(steps)

    def answer(self, student, questions):
        best = self.best(questions)
        is_news = best != questions["action"]
        return np.where(self.is_familiar(questions) & is_news, best, -1)
