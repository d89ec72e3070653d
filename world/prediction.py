"""The settings of opponent prediction, for a game whose students have a forward model."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from world.config.scenario import Fraction, Settings
from world.learners import check_vigilance

SCRIPTED_MODELS = ("chase", "flank")  # the game supplies each as FALCON categories
NAMED_MODELS = ("true", "mlp", "online", *SCRIPTED_MODELS, "cautious", "none")
MAX_LOOKAHEAD = 4
_MAX_CAUTIOUS_LOOKAHEAD = 2
_UNRANKED_MODELS = {"cautious", "none", "online"}  # Top-K cannot compare these before the run


def needs_demonstrations(model: Any) -> bool:
    return model == "mlp" or not isinstance(model, str)


def _validate_candidate(value: Any) -> Any:
    if value in NAMED_MODELS:
        return value
    values = value if isinstance(value, list | tuple) else [value] * 3
    if len(values) == 3 and all(
        type(number) in (int, float) and 0 <= number <= 1 for number in values
    ):
        vigilance = check_vigilance([*map(float, values)])
        return vigilance if isinstance(value, list | tuple) else value
    raise ValueError(f"should be a vigilance from 0 to 1, three of them, or one of {NAMED_MODELS}")


class PredictionSettings(Settings):
    candidates: list[Annotated[Any, BeforeValidator(_validate_candidate)]] = Field(
        default=[], max_length=500
    )
    """Opponent models: a FALCON's vigilance (one number or three), "mlp", "true", "online",
    "chase", "flank", "cautious" or "none". With no candidates there is no prediction."""
    per_predator: bool = True
    """Predators that differ each have models of their own. If false, all have predator-0's."""
    online_rate: float = Field(default=0.5, gt=0, le=10)
    """The learning rate of the "online" model."""
    sweep: int = Field(default=0, ge=0, le=499)
    """Further FALCON candidates, with evenly spaced vigilance: 99 gives 0.01 to 0.99."""
    select: Literal["all", "ms-cd", "ms-c"] = "all"
    """Keep every candidate, or the Top-K by coverage and diversity, or by coverage alone."""
    top_k: int = Field(default=0, ge=0, le=500)
    """How many Top-K keeps; 0 for a tenth of the candidates."""
    share: Literal["split", "all"] = "split"
    """Split the models among the navigators, or give each one all of them."""
    first_episode: int = Field(default=0, ge=0, le=10_000_000)
    """The mission from which navigators predict."""
    epsilon: Fraction = 1.0
    """The first chance of using a random model in place of the most trusted."""
    epsilon_decay: Fraction = 0.0005
    """Its fall with each prediction."""
    doubt: Fraction = 0.0
    """Share of its value that a move loses for each predator that could capture, if wrong."""
    lookahead: int = Field(default=1, ge=1, le=MAX_LOOKAHEAD)
    """Moves that a navigator imagines ahead, with its most trusted model. The paper has 1."""
    answer: Literal["action", "value"] = "action"
    """A candidate answers with the action shown in the likest states, or that of highest value."""
    mlp_epochs: int = Field(default=30, ge=1, le=1000)
    """Passes over the demonstrations that train an MLP candidate."""
    from_teacher: Literal["replace", "add"] = "replace"
    """A teacher's predictions replace the student's own, or discard further moves."""

    def list_models(self) -> list[Any]:
        """Return every candidate, as a name or as the three vigilances of a FALCON."""
        swept_vigilances = [step / (self.sweep + 1) for step in range(1, self.sweep + 1)]
        return [
            candidate if isinstance(candidate, str | list) else [float(candidate)] * 3
            for candidate in (*self.candidates, *swept_vigilances)
        ]

    @model_validator(mode="after")
    def _check_selection(self) -> Self:
        models = self.list_models()
        if self.select != "all" and (not models or _UNRANKED_MODELS & set(map(str, models))):
            raise ValueError(
                'prediction.select needs candidates, and not "cautious" or "none", nor "online"'
            )
        if self.select != "all" and self.top_k > len(models):
            raise ValueError(f"prediction.top_k = {self.top_k} is more than the candidates")
        if self.lookahead > _MAX_CAUTIOUS_LOOKAHEAD and "cautious" in models:
            raise ValueError(
                f'with "cautious", prediction.lookahead is at most {_MAX_CAUTIOUS_LOOKAHEAD}, '
                "as it tries every move of every predator"
            )
        return self
