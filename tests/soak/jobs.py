"""What each dispatch is to do and to suffer, and what was seen of it."""

import random
from dataclasses import dataclass, field

from outpost_temporal import Tokens
from tests.oracle.bases import BASES

AGENTS = ("loop-host", "claude-docker", "loop-docker", "claude-host")


@dataclass(frozen=True)
class Moment:
    """`delay_s` after the model has had this many of the dispatch's steps."""

    step: int
    delay_s: float


@dataclass
class Job:
    name: str
    agent: str
    commands: int
    steer_at: list[Moment]
    cancel_at: Moment | None
    dice: random.Random
    seed: str | None
    """Set if its commands do the oracle's random operations, instead of each writing a file."""

    steps_asked: int = 0
    faults_in_a_row: int = 0
    served: Tokens = field(default_factory=Tokens)
    last_request: str = ""
    accepted: list[str] = field(default_factory=list)
    """The ids of the steers that the server acknowledged."""
    journal: str | None = None
    result: object = None
    over: bool = False

    @property
    def brief(self):
        return f"Do <{self.name}>."

    @property
    def base(self):
        return BASES[self.commands % len(BASES)] if self.seed else "main"

    @property
    def steers(self):
        return [f"{self.name}-steer-{number}" for number in range(len(self.steer_at))]

    @property
    def progress(self):
        return 1 if self.over else min(1, self.steps_asked / (self.commands + 1))


def draw_jobs(seed, count):
    return [_draw(f"{seed}/{number}", number) for number in range(count)]


def _draw(seed, number):
    dice = random.Random(seed)
    commands = dice.randint(2, 5)

    def moment():
        return Moment(dice.randint(0, commands + 1), dice.uniform(0, 1))

    return Job(
        name=f"job-{number}",
        agent=AGENTS[number % len(AGENTS)],
        commands=commands,
        steer_at=sorted((moment() for _ in range(dice.randint(0, 4))), key=lambda each: each.step),
        cancel_at=moment() if dice.random() < 0.15 else None,
        dice=dice,
        seed=seed if number // len(AGENTS) % 2 else None,
    )
