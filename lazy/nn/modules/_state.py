"""A module's parameters and buffers as a flat dictionary."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from lazy._core.elementwise import not_an_operand
from lazy._core.tensor import is_tensor
from lazy._tensor import Tensor
from lazy.autograd.grad_mode import no_grad
from lazy.nn.modules._tree import Tree
from lazy.nn.parameter import Parameter

_EXTRA = "_extra_state"


class _IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return f"_IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


class Stateful(Tree):
    """Saves and restores what is registered."""

    def get_extra_state(self) -> Any:
        """Override this and `set_extra_state` to keep more than tensors in `state_dict`."""
        raise RuntimeError(f"{type(self).__name__} does not define get_extra_state")

    def set_extra_state(self, state: Any) -> None:
        """Takes back what `get_extra_state` gave."""
        raise RuntimeError(f"{type(self).__name__} does not define set_extra_state")

    def _saved_tensors(self) -> Iterator[tuple[str, Tensor]]:
        for name, tensor in (*self._parameters.items(), *self._buffers.items()):
            if tensor is not None and name not in self._non_persistent_buffers_set:
                yield name, tensor

    def state_dict(
        self, *, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Each parameter and persistent buffer, by path. The tensors share the module's memory."""
        state = OrderedDict() if destination is None else destination
        state.update((prefix + name, x if keep_vars else x.detach()) for name, x in self._saved_tensors())
        if type(self).get_extra_state is not Stateful.get_extra_state:
            state[prefix + _EXTRA] = self.get_extra_state()
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=state, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        return state

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> _IncompatibleKeys:
        """Copies a `state_dict` in, or with `assign` takes its tensors over. If anything is wrong, nothing changes."""
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: expected a dict, got {type(state_dict).__name__}")
        places: dict[str, tuple[Stateful, str, Tensor | None]] = {}
        for path, module in self.named_modules(remove_duplicate=False):
            prefix = path and f"{path}."
            places.update((prefix + name, (module, name, tensor)) for name, tensor in module._saved_tensors())
            if type(module).set_extra_state is not Stateful.set_extra_state:
                places[prefix + _EXTRA] = module, _EXTRA, None
        keys = _IncompatibleKeys([k for k in places if k not in state_dict], [k for k in state_dict if k not in places])
        faults = [
            f"{kind} key(s) in state_dict: {', '.join(map(repr, names))}"
            for kind, names in zip(("Missing", "Unexpected"), keys)
            if strict and names
        ]
        found = [(key, *place, state_dict[key]) for key, place in places.items() if key in state_dict]
        for key, _, _, tensor, value in found:
            if tensor is not None and not is_tensor(value):
                faults.append(str(not_an_operand(key, value, "a Tensor")))
            elif tensor is not None and value.shape != tensor.shape:
                faults.append(f"size mismatch for {key}: got {tuple(value.shape)}, expected {tuple(tensor.shape)}")
        if faults:
            raise RuntimeError("\n\t".join([f"Error(s) in loading state_dict for {type(self).__name__}:", *faults]))
        for _, owner, name, tensor, value in found:
            if tensor is None:
                owner.set_extra_state(value)
            elif assign:
                setattr(owner, name, Parameter(value, tensor.requires_grad) if isinstance(tensor, Parameter) else value)
            else:
                with no_grad():
                    tensor.copy_(value)
        return keys
