# parts.py
import memefield


class AskNearby(memefield.TeacherRule):
    def choose_teacher(self, view):
        return next((seat for seat in self.partners if seat in view.nearby), None)


class Pouncing(memefield.OpponentModel):
    def predict(self, view):
        return min(view.legal, key=lambda action: abs((view.bearing - action + 6) % 8 - 4))


def fewer_mines(task):
    return {"mines": task["mines"] - 3, "episodes": 10} if task["mines"] >= 3 else None
