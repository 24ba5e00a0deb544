"""The handle that removes a hook."""

from __future__ import annotations

from itertools import count
from typing import Any

_ids = count()


class RemovableHandle:
    """Removes a hook when asked to, or at the end of a `with` block."""

    def __init__(self, hooks_dict: dict[int, Any]) -> None:
        self.id = next(_ids)
        self._hooks = hooks_dict

    @classmethod
    def _adding(cls, hooks: dict[int, Any], hook: Any, prepend: bool = False) -> RemovableHandle:
        handle = cls(hooks)
        later = {key: hooks.pop(key) for key in list(hooks)} if prepend else {}
        hooks.update({handle.id: hook, **later})
        return handle

    @staticmethod
    def _reserve(hooks: dict[int, Any]) -> None:
        """Keeps new hooks from taking the keys of those that were loaded."""
        global _ids
        if hooks:
            _ids = count(max(next(_ids), max(hooks) + 1))

    def remove(self) -> None:
        """Removes the hook, if it is still there."""
        self._hooks.pop(self.id, None)

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()
