# polite.py
from homing import Homing


class Polite(Homing):
    def __init__(self):
        self.warnings = 0

    def talk(self, view):
        for partner in self.partners:
            if partner in view.nearby and any(view.predators):
                self.send(partner, "alarm", {"x": view.x, "y": view.y})

    def receive(self, sender, kind, value):
        self.warnings += 1

    def report(self):
        return {"warnings": self.warnings}
