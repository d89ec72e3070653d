"""The built-in transfer methods and their settings, which every game shares."""

from typing import Literal, NamedTuple

from pydantic import Field

from world.config.scenario import Fraction, Name, Settings


class MethodSpec(NamedTuple):
    code: str  # its subclass of Transfer
    requirement: Literal["", "partners", "a teacher"] = ""
    extra_kinds: tuple[str, ...] = ()  # the message kinds that it adds to the game's


METHODS = {
    "none": MethodSpec("agents.transfer.base:Method"),
    "etl": MethodSpec("agents.transfer.etl:Evolutionary", "partners"),
    "ae": MethodSpec("agents.transfer.advice_exchange:AdviceExchange", "partners"),
    "ptl": MethodSpec("agents.transfer.parallel:Parallel", "partners"),
    "early": MethodSpec("agents.transfer.teaching:Early", "a teacher"),
    "importance": MethodSpec("agents.transfer.teaching:Importance", "a teacher"),
    "correcting": MethodSpec("agents.transfer.teaching:Correcting", "a teacher", ("intended",)),
    "uncertain": MethodSpec("agents.transfer.uncertain:Uncertain", "a teacher"),
    "adhoc-visit": MethodSpec("agents.transfer.adhoc:AdHocVisit", "partners"),
    "adhoc-td": MethodSpec("agents.transfer.adhoc:AdHocTd", "partners"),
    "psaf": MethodSpec("agents.transfer.psaf:Psaf", "partners", ("tries",)),
    "episodes": MethodSpec("agents.transfer.episodes:Episodes", "partners", ("experience",)),
    "everything": MethodSpec("agents.transfer.episodes:Everything", "partners", ("experience",)),
    "lessons": MethodSpec("agents.transfer.lessons:Lessons", "partners", ("lesson",)),
}
# Components that a student runs in addition to its method, if other settings enable them.
ADD_ONS = {
    "curriculum": "agents.transfer.curriculum:Curriculum",
    "endings": "agents.transfer.endings:Endings",
    "examples": "agents.transfer.examples:ExampleReceiver",
    "reuse": "agents.transfer.reuse:Reuse",
}


class TransferSettings(Settings):
    method: Name = "none"
    """none; among partners etl, ae, ptl, adhoc-visit, adhoc-td, psaf, episodes, everything or
    lessons; from a trained teacher early, importance, correcting or uncertain; or a name that
    --code binds to a Transfer of your own."""
    budget: int = Field(default=-1, ge=-1, le=2**40)
    """Pieces of advice that one agent may take, and give, in a whole run; -1 for no limit."""
    first_episode: int = Field(default=0, ge=0, le=10_000_000)
    """The episode from which students transfer."""
    fitness_rate: Fraction = 0.01
    """Rate of the running mean of success that ranks partners."""
    variation: Fraction = 0.1
    """eTL: the chance, nu, that a student varies its advice."""
    variation_fades: bool = True
    """eTL: cap nu at the action epsilon. False is the paper's literal, constant nu."""
    ae_threshold: Fraction = 0.9
    """Advice Exchange: ask while below this share of the elite's fitness."""
    ae_advice: Literal["play", "adopt", "bonus"] = "play"
    """Advice Exchange: play the advice; or adopt its value, or add a bonus to one's own, and then
    choose for oneself."""
    ae_bonus: float = Field(default=0.1, gt=0)
    """Advice Exchange: that bonus."""
    ptl_tuples: int = Field(default=3, ge=1, le=32)
    """Parallel Transfer: tuples broadcast after each episode."""
    threshold: float = Field(default=0.0, ge=0)
    """importance, correcting: advise where the teacher's max Q - min Q is above this."""
    uncertain_below: float = Field(default=0.1, gt=0)
    """uncertain: ask where the student's max Q - min Q is below this."""
    asking: float | None = Field(default=None, gt=0)
    """adhoc, psaf: v_a, the higher the fewer questions. By default 0.5, and 0.7 for psaf."""
    giving: float | None = Field(default=None, gt=0)
    """adhoc: v_g, the higher the more answers. By default 0.4 for adhoc-visit, 1.5 for adhoc-td."""
    lesson_margin: Fraction = 0.1
    """lessons: news must beat what was told by this share of the largest news so far."""
    finished_teach: bool = True
    """Whether a student whose episode is over still answers those who play on."""
    reuse: bool = False
    """Remember advice by state, and play it again there without asking."""
    reuse_decay: Fraction = 0.65
    """The chance of playing it again starts at 1, and is multiplied by this each time."""
    intents: bool = False
    """Announce the next cell to partners, and give way to lower seats. Needs a talk round."""
    endings: bool = False
    """Send partners the step that ended one's episode, and learn from theirs."""
