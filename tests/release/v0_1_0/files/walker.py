import memefield


class Walker(memefield.Agent):
    def __init__(self):
        self.steps = 0

    def act(self, view):
        self.steps += int(self.rng.integers(3))
        return view.legal[self.steps % len(view.legal)]
