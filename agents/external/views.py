"""Converts an external environment's steps to views."""

from typing import Any

import numpy as np

from agents.custom.view_builders import StudentViewBuilder
from world.protocol.observation_codec import get_observation_dtype, unpack_senses


class ObservationViews(StudentViewBuilder):
    """Each view has the environment's original `observation`."""

    def list_sensed_fields(self) -> dict[str, Any]:
        space = self.config.get_team()["observation"]
        self._sent_dtype = get_observation_dtype(space)
        return super().list_sensed_fields() | {
            "observation": get_observation_dtype(space, wide=True)
        }

    def _build_sensed_views(self, dtype: np.dtype, steps: np.ndarray, *copied: str) -> np.ndarray:
        views = super()._build_sensed_views(dtype, steps, *copied)
        views["observation"] = unpack_senses(views["senses"], self._sent_dtype)
        return views
