"""Turns the codes of in-graph checks into exceptions, without making the host wait for each program."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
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


class _Queue:
    """One thread's undecided runs, oldest first, and the first failure that no read has raised yet."""

    def __init__(self) -> None:
        self.runs: deque[Execution] = deque()
        self.due: Failure | None = None
        self.is_held_back = False


class _Local(threading.local):
    def __init__(self) -> None:
        self.queue = _Queue()


_local = _Local()
#: The queues that may not be empty. That of a thread which has ended is looked at when the process does.
_busy: set[_Queue] = set()
#: Threads may share pending nodes and logs, and evaluating changes both in place.
lock = threading.RLock()


def _after_fork() -> None:
    _busy.clear()
    _local.queue = _Queue()
    lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=_after_fork)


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
    _local.queue.runs.append(run)
    _busy.add(_local.queue)
    drain(keep=2 * ROWS)


def report_again(failure: Failure) -> None:
    """Makes the next read raise, because one more update has been skipped."""
    failure.reported = False
    _local.queue.due = _local.queue.due or failure
    _busy.add(_local.queue)


def drain(keep: int = 0, waits: bool = True, queue: _Queue | None = None) -> None:
    """Decides the oldest runs. Unless it `waits`, it stops at one that an accelerator may still be busy with."""
    queue = queue or _local.queue
    runs = queue.runs
    while len(runs) > keep and (waits or runs[0].failures is not None or runs[0].executable.device == "cpu"):
        run = runs[0]
        own = 1 << len(run.sites)
        for bit, failure in run.decide().items():
            if bit < own and not failure.reported and queue.due is None:
                queue.due = failure
        # Only now, and only if a handler's read has not done so: a signal may come during the wait.
        if runs and runs[0] is run:
            runs.popleft()
    if not runs and queue.due is None:
        _busy.discard(queue)


@contextmanager
def failures_held_back() -> Iterator[None]:
    """Inside, a read raises only if its own value is spoiled. So good weights can always be saved."""
    outer, _local.queue.is_held_back = _local.queue.is_held_back, True
    try:
        yield
    finally:
        _local.queue.is_held_back = outer


def unreported_failure() -> Exception | None:
    """The error of a failed check, of any thread, that no read has raised."""
    for queue in list(_busy):
        drain(queue=queue)
        if queue.due is not None and not queue.due.reported:
            return queue.due.error()
    return None


def raise_failures(node: Node | None = None, waits: bool = True) -> None:
    """Raises for a check of this thread that has failed since the last read, or for one that spoiled `node`."""
    drain(waits=waits)
    queue = _local.queue
    if not queue.is_held_back:
        due, queue.due = queue.due, None
        if due is not None and not due.reported:
            raise due.error()
    if node is not None and node.fault is not None:
        failure = failure_of(node.fault)
        if failure is not None:
            raise failure.error()
        node.fault = None
