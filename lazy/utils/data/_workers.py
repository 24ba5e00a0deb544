"""The threads that load batches ahead of their use. JAX runs threads of its own, so forking is not safe."""

from __future__ import annotations

import atexit
import copy
import random
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

import numpy as np

import lazy
from lazy._core.modes import modes
from lazy.utils.data.dataset import Dataset

#: What a task returns when its worker's stream has ended.
EXHAUSTED = object()
Task = Callable[[Any], Any]

_PATIENCE_AT_EXIT_SECONDS = 5


@dataclass(frozen=True)
class WorkerInfo:
    """Which worker is running. `dataset` is that worker's own shallow copy."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


_current = threading.local()


def get_worker_info() -> WorkerInfo | None:
    """Describes the loader's worker that calls it. Anywhere else it gives None."""
    return getattr(_current, "info", None)


def _own_copy(dataset: Any) -> Any:
    """A data set whose attributes a worker can set without the others seeing it, as in a forked process."""
    if type(dataset) in (list, tuple) and dataset and isinstance(dataset[0], Dataset):
        return type(dataset)(map(_own_copy, dataset))
    if type(dataset) is dict and isinstance(next(iter(dataset.values()), None), Dataset):
        return {name: _own_copy(part) for name, part in dataset.items()}
    if not isinstance(dataset, Dataset):
        return dataset
    copied = copy.copy(dataset)
    if hasattr(dataset, "__del__"):
        # The copy shares the original's open files, so it must not be finalized first.
        weakref.finalize(dataset, id, copied)
    for name in vars(dataset).keys() & {"dataset", "datasets"}:
        vars(copied)[name] = _own_copy(vars(dataset)[name])
    return copied


class _Worker(threading.Thread):
    def __init__(self, info: WorkerInfo, initialize: Callable[[int], None] | None) -> None:
        super().__init__(name=f"DataLoader worker {info.id}", daemon=True)
        self.info = info
        self.initialize = initialize
        self.stopped = False
        self.tasks: SimpleQueue[tuple[Future[Any], Task] | None] = SimpleQueue()

    def submit(self, task: Task) -> Future[Any]:
        result: Future[Any] = Future()
        self.tasks.put((result, task))
        return result

    def run(self) -> None:
        _current.info = self.info
        modes.generator = lazy.Generator().manual_seed(self.info.seed)
        while (entry := self.tasks.get()) and not self.stopped:
            self._serve(*entry)

    def _serve(self, result: Future[Any], task: Task) -> None:
        try:
            if self.initialize is not None:
                self.initialize(self.info.id)
                self.initialize = None
            result.set_result(task(self.info.dataset))
        except BaseException as error:
            error.add_note(f"Raised in {self.name}.")
            result.set_exception(error)


def _stop(workers: list[_Worker]) -> None:
    for worker in workers:
        worker.stopped = True
        worker.tasks.put(None)


@atexit.register
def _finish() -> None:
    """Lets running tasks end, since a thread that is inside XLA when Python shuts down aborts the process."""
    workers = [thread for thread in threading.enumerate() if isinstance(thread, _Worker)]
    _stop(workers)
    for worker in workers:
        worker.join(_PATIENCE_AT_EXIT_SECONDS)


class Pool:
    """Workers that run for as long as something holds this."""

    def __init__(self, dataset: Any, count: int, seed: int, initialize: Callable[[int], None] | None) -> None:
        self.workers = [_Worker(WorkerInfo(n, count, seed + n, _own_copy(dataset)), initialize) for n in range(count)]
        weakref.finalize(self, _stop, self.workers)
        for worker in self.workers:
            worker.start()
        if initialize is not None:
            self._initialize()

    def _initialize(self) -> None:
        """Runs each `worker_init_fn`, and undoes its seeding of the generators that threads share with the script."""
        python_state, numpy_state = random.getstate(), np.random.get_state()
        for worker in self.workers:
            wait([worker.submit(id)])
        random.setstate(python_state)
        np.random.set_state(numpy_state)


class Prefetcher(Iterator[Any]):
    """The results of tasks, in order. Workers take turns, and `task_for(id)` gives one its next task, or None."""

    def __init__(self, pool: Pool, task_for: Callable[[int], Task | None], ahead: int, timeout: float) -> None:
        self._pool: Pool | None = pool
        self._task_for = task_for
        self._timeout = timeout
        self._waiting: deque[tuple[_Worker, Future[Any]]] = deque()
        for worker in pool.workers * ahead:
            self._submit(worker)

    def _submit(self, worker: _Worker) -> None:
        task = self._task_for(worker.info.id)
        if task is not None:
            self._waiting.append((worker, worker.submit(task)))

    def __next__(self) -> Any:
        while self._waiting:
            worker, result = self._waiting[0]
            if not result.done() and not wait([result], self._timeout or None).done:
                raise RuntimeError(f"DataLoader timed out after {self._timeout} seconds, waiting for {worker.name}")
            self._waiting.popleft()
            if result.exception() is not None or result.result() is not EXHAUSTED:
                self._submit(worker)
                return result.result()
        self._pool = None
        raise StopIteration
