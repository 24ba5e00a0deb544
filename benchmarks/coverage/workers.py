"""Runs tasks in child processes, so that a crash or a hang costs one task."""

from __future__ import annotations

import multiprocessing
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection, wait
from typing import Any

from benchmarks.coverage.judge import CRASHES, Failure, Outcome

Task = tuple[str, str]

# Every executable holds memory mappings, of which a process has a limited number.
_TASKS_OF_A_WORKER = 60
_SECONDS_OF_A_TASK = 1800
# Forking shares PyTorch's sample tables, which take seconds to import. The parent never starts JAX.
_CONTEXT = multiprocessing.get_context("fork")


def _serve(perform: Callable[..., Outcome], connection: Connection, parents: Connection) -> None:
    parents.close()
    try:
        while True:
            connection.send(perform(*connection.recv()))
    except (EOFError, ConnectionError):
        return


class _Worker:
    def __init__(self, perform: Callable[..., Outcome]) -> None:
        self.connection, theirs = _CONTEXT.Pipe()
        self.process = _CONTEXT.Process(target=_serve, args=(perform, theirs, self.connection), daemon=True)
        self.process.start()
        theirs.close()
        self.remaining = _TASKS_OF_A_WORKER

    def start(self, task: Task) -> None:
        self.task, self.deadline = task, time.monotonic() + _SECONDS_OF_A_TASK
        self.remaining -= 1
        self.connection.send(task)

    def finish(self) -> Outcome:
        cause = f"no answer in {_SECONDS_OF_A_TASK} s"
        if self.connection.poll():
            try:
                return self.connection.recv()
            except EOFError:
                self.process.join()
                cause = f"the process ended with status {self.process.exitcode}"
        self.remaining = 0
        return Outcome(1, [Failure(CRASHES, cause)])

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.connection.close()


def outcomes(perform: Callable[..., Outcome], tasks: Iterable[Task], jobs: int) -> Iterator[tuple[Task, Outcome]]:
    """Each task with `perform(*task)`, as they finish."""
    waiting = deque(tasks)
    busy: dict[Any, _Worker] = {}
    while waiting or busy:
        while waiting and len(busy) < jobs:
            worker = _Worker(perform)
            worker.start(waiting.popleft())
            busy[worker.connection] = worker
        ready = wait(list(busy), timeout=10)
        for worker in [w for w in busy.values() if w.connection in ready or w.deadline < time.monotonic()]:
            yield worker.task, worker.finish()
            if waiting and worker.remaining:
                worker.start(waiting.popleft())
            else:
                busy.pop(worker.connection).stop()
