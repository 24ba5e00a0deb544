"""Sends every graph to one tier, whatever the planner would choose."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from unittest.mock import patch

from lowering.planner import config, tiers

#: "mixed" gives graphs to the two in turn, so that each gets values that the other has made.
TIERS = ("interpreter", "xla", "mixed")


@contextlib.contextmanager
def on_tier(name: str) -> Iterator[None]:
    """What only XLA can run still goes there."""
    turns = itertools.cycle([False, True, False] if name == "mixed" else [False])
    with (
        patch.object(config, "is_interpreter_enabled", name != "xla"),
        patch.object(tiers, "has_paid", lambda graph, account, is_read: account.needs_xla or next(turns)),
        patch.object(tiers, "may_pad", lambda account: False),
    ):
        yield
