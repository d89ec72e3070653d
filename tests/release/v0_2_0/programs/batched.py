# batched.py
import numpy as np

import memefield


class Homing(memefield.BatchAgent):
    def act(self, views):
        off_course = abs((views.bearing[:, None] - np.arange(5) + 6) % 8 - 4)
        return np.where(views.legal, off_course + 10 * (views.mines == 1), 99).argmin(axis=1)
