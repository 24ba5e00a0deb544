"""Turns the codes of in-graph checks into exceptions, without making the host wait for each program."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Sequence
from typing import Protocol

from lowering.backend.check_log import ROWS
from lowering.backend.runnable import Runnable
from lowering.ir.graph import Node

#: A run, and which of its outputs.
Fault = tuple["Execution", int]


class Codes(Protocol):
    """Where runs leave the codes of their checks, a row each."""

    used: int

    def codes(self, row: int) -> list[int] | None: ...


class Failure:
    """A check that failed. It is raised once by the next read, and again by each read of a value that it spoiled."""

    def __init__(self, error: Exception, site: str) -> None:
        self._type = type(error)
        self._message = f"{error} (at {site})"
        self.reported = False

    def error(self) -> Exception:
        self.reported = True
        return self._type(self._message)


class Execution:
    """One execution whose checks, or whose inputs' checks, may have failed.

    `tainted_inputs` pairs the bit of each such input with its `Node.fault`. `failures` maps bits to what went wrong.
    """

    __slots__ = ("executable", "log", "row", "sites", "tainted_inputs", "failures")

    def __init__(
        self, executable: Runnable, log: Codes | None, sites: Sequence[str], tainted_inputs: list[tuple[int, Fault]]
    ) -> None:
        self.executable = executable
        self.log = log
        self.row = self.log.used - 1 if self.log else 0
        self.sites = sites
        self.tainted_inputs = tainted_inputs
        self.failures: dict[int, Failure] | None = None

    def decide(self) -> dict[int, Failure]:
        """Waits for this run and for the earlier ones that it depends on."""
        if self.failures is not None:
            return self.failures
        stack = [self]
        while self.failures is None:
            run = stack[-1]
            undecided = {earlier for _, (earlier, _) in run.tainted_inputs if earlier.failures is None}
            if undecided:
                stack += undecided
            else:
                stack.pop()._read_codes()
        return self.failures

    def _read_codes(self) -> None:
        with lock:
            if self.failures is not None:
                return
            failures = {
                bit: found for bit, fault in self.tainted_inputs if fault[0].failures and (found := failure_of(fault))
            }
            codes = [] if self.log is None else self.log.codes(self.row)
            if codes is None:
                lost = RuntimeError("the outcome of a check was lost, because a later program failed")
                failures.update((1 << bit, Failure(lost, site)) for bit, site in enumerate(self.sites))
            for bit, code in enumerate(codes or ()):
                if code:
                    op = self.executable.checks[bit].op
                    assert op.primitive.error is not None
                    failures[1 << bit] = Failure(op.primitive.error(code, **op.params), self.sites[bit])
            self.failures, self.log, self.tainted_inputs = failures, None, []


class _Queue(threading.local):
    """This thread's undecided runs, oldest first, and the first failure that no read has raised yet."""

    def __init__(self) -> None:
        self.runs: deque[Execution] = deque()
        self.due: Failure | None = None


_queue = _Queue()
#: Threads may share pending nodes and logs, and evaluating changes both in place.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _queue.runs.clear())


def failure_of(fault: Fault) -> Failure | None:
    """What spoiled an output of a run, if anything did. Waits for the run."""
    run, output = fault
    failures = run.decide()
    if not failures:
        return None
    taint = run.executable.taints.outputs[output]
    return next((failure for bit, failure in failures.items() if bit & taint), None)


def watch(run: Execution) -> None:
    """Remembers a run for the next read, and lets go of old ones, so that a loop with no read stays bounded."""
    _queue.runs.append(run)
    drain(keep=2 * ROWS)


def report_again(failure: Failure) -> None:
    """Makes the next read raise, because one more update has been skipped."""
    failure.reported = False
    _queue.due = _queue.due or failure


def drain(keep: int = 0, waits: bool = True) -> None:
    """Decides the oldest runs. Unless it `waits`, it stops at one that an accelerator may still be busy with."""
    runs = _queue.runs
    while len(runs) > keep and (waits or runs[0].failures is not None or runs[0].executable.device == "cpu"):
        run = runs.popleft()
        own = 1 << len(run.sites)
        for bit, failure in run.decide().items():
            if bit < own and not failure.reported and _queue.due is None:
                _queue.due = failure


def raise_failures(node: Node | None = None, waits: bool = True) -> None:
    """Raises for a check of this thread that has failed since the last read, or for one that spoiled `node`."""
    drain(waits=waits)
    due, _queue.due = _queue.due, None
    if due is not None and not due.reported:
        raise due.error()
    if node is not None and node.fault is not None:
        failure = failure_of(node.fault)
        if failure is not None:
            raise failure.error()
        node.fault = None
