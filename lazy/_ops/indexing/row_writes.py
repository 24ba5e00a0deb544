"""Records `cache[:, :, position] = value` again without parsing it, which took a quarter of a decoding step."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from lazy._core.meta import Memo, meta_of
from lazy._core.modes import modes
from lazy._core.record import Plan, apply_plan
from lazy._core.tensor import TensorState
from lazy._ops.indexing.selection import Selection
from lowering.primitives import checks, indexing

if TYPE_CHECKING:
    from lazy._tensor import Tensor

_plans: Memo[tuple[Plan, Plan]] = Memo()


def key_of(target: Tensor, index: Any, value: Any) -> Any:
    """The signature of a write with grad off, at whole slices and then one computed index. None for any other."""
    if (
        modes.grad
        or type(index) is not tuple
        or not index
        or isinstance(value, Selection)
        or target._storage.array is not None
    ):
        return None
    last = index[-1]
    if not (isinstance(last, TensorState) and isinstance(value, TensorState)):
        return None
    for item in index[:-1]:
        if type(item) is not slice or not (item.start is item.stop is item.step is None):
            return None
    return None if type(last._storage.node.value) is np.ndarray else (target._meta, len(index), last._meta, value._meta)


def learn(key: Any, result: Tensor) -> None:
    """Keeps the ops of a write that took its operands as they were."""
    node = result._storage.node
    if node.op.primitive is indexing.index_put and len(node.inputs) == 3:
        check = node.inputs[2].op
        is_checked = check.primitive is checks.check_index and check.operands == (key[2].type,)
        if is_checked and node.op.operands[:2] == (key[0].type, key[3].type):
            _plans.keep(key, (Plan(check, meta_of(check.types[0]), False), Plan(node.op, result._meta, False)))


def repeated(key: Any, target: Tensor, index: Tensor, value: Tensor) -> Tensor | None:
    """The target's new value, if a write of this signature has been learnt."""
    plans = _plans.get(key)
    return None if plans is None else apply_plan(plans[1], (target, value, apply_plan(plans[0], (index,))))
