# homing.py
import memefield


class Homing(memefield.Agent):
    def act(self, view):
        safe = [action for action in view.legal if view.mines[action] < 1] or view.legal
        return min(safe, key=lambda action: abs((view.bearing - action + 6) % 8 - 4))
