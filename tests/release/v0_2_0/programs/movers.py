# movers.py
import memefield


class First(memefield.Agent):
    def act(self, view):
        return view.legal[0]


class Last(memefield.Agent):
    def act(self, view):
        return view.legal[-1]
