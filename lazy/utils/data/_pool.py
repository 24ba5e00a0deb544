"""Starts a loader's workers, deals them their tasks, and sees to it that none outlives the loader."""

from __future__ import annotations

import os
import time
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

from lazy._core.step import local
from lazy.utils.data._fetching import Exhausted, Fetcher
from lazy.utils.data._worker import Raised, receive, send, work
from lowering import runtime

#: How long a worker may take to end by itself, as in PyTorch.
_PATIENCE_SECONDS = 5


class _Worker(NamedTuple):
    id: int
    process: Any
    connection: Connection


def _stop(workers: list[_Worker], owner: int, patience: float = _PATIENCE_SECONDS) -> None:
    if os.getpid() != owner:
        return
    deadline = time.monotonic() + patience
    for worker in workers:
        with suppress(OSError):
            send(worker.connection, None)
    for worker in workers:
        # It may be waiting for room to send a batch.
        while (left := deadline - time.monotonic()) > 0 and worker.process.is_alive():
            if worker.connection in wait([worker.connection, worker.process.sentinel], left):
                with suppress(OSError):
                    os.read(worker.connection.fileno(), 1 << 16)
        worker.process.kill()
        worker.process.join()
        worker.connection.close()
    workers.clear()


class Pool:
    """Workers that run for as long as something holds this."""

    def __init__(self, context: Any, fetcher: Fetcher, count: int, seed: int, initialize: Callable[[int], None] | None):
        # A fork gets none of XLA's threads, so all values have to be there already.
        local.step.flush_as_initializers()
        runtime.wait()
        runtime.decide_checks()
        self.workers: list[_Worker] = []
        #: How many passes have begun.
        self.passes = 0
        weakref.finalize(self, _stop, self.workers, os.getpid())
        for id in range(count):
            ours, theirs = context.Pipe()
            process = context.Process(target=work, args=(theirs, fetcher, id, count, seed, initialize), daemon=True)
            with warnings.catch_warnings(), theirs:
                # JAX and Python warn of any fork beside threads. A worker never touches what those threads use.
                warnings.filterwarnings("ignore", ".*fork")
                process.start()
            self.workers.append(_Worker(id, process, ours))

    def kill(self) -> None:
        _stop(self.workers, os.getpid(), patience=0)


class Prefetcher(Iterator[Any]):
    """One pass, in which workers take turns at the keys. Unless it is `in_order`, any batch may come next."""

    def __init__(self, pool: Pool, keys: Iterator[Any], ahead: int, timeout: float, in_order: bool) -> None:
        pool.passes += 1
        self._pool: Pool | None = pool
        self._number, self._keys, self._timeout, self._in_order = pool.passes, keys, timeout, in_order
        self._waiting: deque[_Worker] = deque()
        for worker in pool.workers * ahead:
            self._submit(worker)

    def _submit(self, worker: _Worker) -> None:
        if (key := next(self._keys, Exhausted)) is not Exhausted:
            # A worker that has died is found when its batch is due.
            with suppress(OSError):
                send(worker.connection, (self._number, key))
            self._waiting.append(worker)

    def _failed(self, pool: Pool, message: str) -> RuntimeError:
        pool.kill()
        self._waiting.clear()
        return RuntimeError(f"DataLoader {message}")

    def _received(self, pool: Pool) -> tuple[_Worker, Any]:
        due = {x.connection: x for x in ([self._waiting[0]] if self._in_order else self._waiting)}
        sentinels = {x.process.sentinel: x for x in pool.workers}
        ready: list[Any] = wait([*due, *sentinels], self._timeout or None)
        if not ready:
            raise self._failed(
                pool, f"timed out after {self._timeout} seconds, waiting for worker {self._waiting[0].id}"
            )
        worker = due.get(ready[0]) or sentinels[ready[0]]
        with suppress(EOFError, ConnectionError):
            if ready[0] in due:
                try:
                    return worker, receive(worker.connection)
                except KeyboardInterrupt:
                    # Half of a message may have been read.
                    pool.kill()
                    raise
        worker.process.join(_PATIENCE_SECONDS)
        code = worker.process.exitcode
        cause = f"was killed by signal {-code}" if code and code < 0 else f"exited unexpectedly with the code {code}"
        raise self._failed(pool, f"worker {worker.id} (pid {worker.process.pid}) {cause}")

    def __next__(self) -> Any:
        while (pool := self._pool) is not None and self._waiting:
            if pool.passes != self._number or not pool.workers:
                raise RuntimeError(
                    "DataLoader: this pass's persistent workers have been stopped, or begun another pass"
                )
            worker, (number, batch) = self._received(pool)
            if number == self._number:
                self._waiting.remove(worker)
                if batch is not Exhausted:
                    self._submit(worker)
                    if type(batch) is Raised:
                        del pool
                        raise batch.error()
                    return batch
        self._pool = None
        raise StopIteration
