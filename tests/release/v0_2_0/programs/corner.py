# corner.py
import memefield


class Corner(memefield.Agent):
    def act(self, view):
        x, y = view.observation
        return 1 if x < y else 0
