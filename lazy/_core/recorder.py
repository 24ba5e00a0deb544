"""What each thread knows while it records: its modes, and its work that has not been evaluated."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from weakref import ref

from lowering.ir.dtypes import DType
from lowering.ir.graph import Node

if TYPE_CHECKING:
    from lazy._core.generator import Generator
    from lazy._core.tape import GradFn
    from lazy._debug.origins import Origins
    from lazy._tensor import Tensor
    from lazy._tracing.tracer import Capture

#: How many ops may be pending when no module or gradient is involved, and when one is.
PLAIN_BUDGET = 4096
MODEL_BUDGET = 65536


class Storage:
    """What a tensor and its views share. A write gives it a new node."""

    __slots__ = ("node", "previous", "version", "__dict__", "__weakref__")

    #: The value that this step's writes replaced. Its buffer is donated to the new value.
    previous: ref[Node] | None
    #: How many writes there have been, apart from those through `.data`.
    version: int
    #: Whether this is a parameter, a buffer or optimizer state, which a failed check must not spoil.
    persistent = False
    #: Whether this is a parameter or optimizer state, whose shape tells one model's graphs from another's.
    is_weight = False
    #: Whether this has been a leaf that requires a gradient.
    is_trained = False
    #: The layout on a mesh that each of its values is given, or None.
    sharding: Any = None
    #: Whether that layout was taken from another tensor or from a recipe, and not given by the user.
    sharding_is_inferred = False
    #: Whether this is a `.grad`. Like an in-place update, it is computed along with any read.
    gradient = False

    def __init__(self, node: Node) -> None:
        self.node = node
        self.previous = None
        self.version = 0


class Recorder:
    """One thread's state."""

    __slots__ = (
        *("grad", "inference", "autocast", "autocast_dtypes", "devices", "guarding", "capture", "generator"),
        *("region", "draw", "anomalies", "witnesses", "passes", "has_paused", "has_spared"),
        *("pending", "tape", "setup", "limit", "step", "taped", "entered", "depth", "origins"),
        "input_shapes",
    )

    def __init__(self) -> None:
        self.grad = True
        self.inference = False
        #: The lower precision of each platform on which autocast is on, and the last one chosen for each.
        self.autocast: dict[str, DType] = {}
        self.autocast_dtypes: dict[str, DType] = {}
        self.devices: list[str] = []
        #: Whether every write is to be skipped after a failed check, as inside an optimizer's step.
        self.in_optimizer_step = False
        #: Meanwhile, gives for a device the nodes whose failed checks also count: those that stand for the gradients.
        self.control_dependencies: Callable[[str], tuple[Node, ...]] | None = None
        self.capture: Capture | None = None
        #: What stands in for the default generator in a loader's worker, whose draws must not race with others.
        self.generator: Generator | None = None
        #: Inside a checkpoint: the entries that have saved values, and what gives each random draw its key.
        self.region: list[GradFn] | None = None
        self.draw: Callable[[Generator | None, str], Tensor] | None = None
        #: Whether anomaly detection looks for NaN, or None while it is off.
        self.anomalies: bool | None = None

        #: Storages given a pending value, and tape entries that hold values, in order.
        self.pending: list[ref[Storage]] = []
        self.tape: list[ref[GradFn]] = []
        #: Values from before the step's first module call: each storage, its node then, and what that node replaced.
        self.setup: list[tuple[ref[Storage], ref[Node], ref[Node] | None]] = []
        #: The length of `pending` at which the budget is next looked at.
        self.limit = PLAIN_BUDGET
        #: A token for the current step.
        self.step = object()
        #: How many backward passes have freed their graph in this step.
        self.passes = 0
        #: Whether the step would have passed its budget if a new model's initial values had counted.
        self.has_spared = False
        #: Whether this thread is holding Python's collector off.
        self.has_paused = False
        #: Whether a gradient has been taped since the last evaluation.
        self.taped = False
        #: The outermost modules called since the last evaluation, and how many calls are under way.
        self.entered: set[int] = set()
        self.depth = 0
        #: For a module and the primitives that were pending as it was called: the module, and their first types.
        self.input_shapes: dict[tuple[Any, ...], tuple[ref[Any], list[Any]]] = {}
        #: What names each op after the module that records it, while profiling.
        self.origins: Origins | None = None


class _Local(threading.local):
    def __init__(self) -> None:
        self.recorder = Recorder()


local = _Local()
