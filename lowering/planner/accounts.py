"""What each graph has cost in the interpreter, as a share of what compiling it would."""

from __future__ import annotations

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from lowering.backend.interpreter.program import Interpreted


@dataclass(eq=False)
class SeededRun:
    """What follows one call of `manual_seed`."""

    seed: int | None = None


@dataclass(eq=False)
class Outline:
    """Of graphs that differ only in their sizes: how many have come, and what they have paid towards a bucket."""

    shapes: int = 0
    paid: float = 0
    is_padded: bool = False


@dataclass(eq=False)
class Account:
    """A graph is compiled once it has paid 1."""

    #: The estimated seconds: of a run that does not depend on its overhead, of all that compiling would save in a run,
    #: and of compiling.
    work: float
    saving: float
    compiling: float
    #: The least that a run pays.
    least_payment: float
    #: The number of a weight that it reads, or None.
    weight: int | None
    outline: Outline
    #: Its positions when it first came.
    positions: dict[int, int]
    #: Whether it runs as partitions, and not in the interpreter, until it has paid.
    is_partitioned: bool
    needs_xla: bool = False
    #: The seconds of tracing that are still to be counted.
    tracing: float = 0
    interpreted: Interpreted | None = None
    _most: float = 0
    _by_run: WeakKeyDictionary[SeededRun, float] = field(default_factory=WeakKeyDictionary)
    _at_seed: dict[int | None, float] = field(default_factory=dict)

    def has_paid_in(self, run: SeededRun) -> bool:
        return self._by_run.get(run, 0) >= 1

    def pay(self, run: SeededRun, share: float) -> bool:
        """Whether it has now paid.

        The tiers round differently. So a run with a seed that has come before starts from what had been paid then,
        and makes the same choices: `manual_seed(0); train()` gives the same bits each time.
        """
        paid = self._by_run.get(run)
        if paid is None:
            paid = self._at_seed.setdefault(run.seed, self._most) if self._most < 1 else self._at_seed.get(run.seed, 1)
        if paid < 1:
            paid = self._by_run[run] = paid + share
            self._most = max(self._most, paid)
        return paid >= 1
