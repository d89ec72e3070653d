# social.py
from tabular import Tabular


class Social(Tabular):
    def advise(self, view):
        return self.best(view)

    def choose_teacher(self, view):
        fittest = max(self.fitness, key=self.fitness.get)
        return fittest if fittest != self.seat and any(view.predators) else None

    def act(self, view):
        return super().act(view) if view.advice is None else view.advice
