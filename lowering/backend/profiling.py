"""Runs XLA's profiler, and puts the labels of ops into the trace that Perfetto reads."""

from __future__ import annotations

import gzip
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import jax

#: A context that shows as a span on the host's track.
span = jax.profiler.TraceAnnotation

_NAMED_OP = re.compile(r'%?([\w.-]+) = .*op_name="jit\(\w+\)/([^"]*)"')
_numbers = count()
_programs: WeakValueDictionary[str, Any] = WeakValueDictionary()


def enrol(executable: Any) -> str:
    """A name that tells a labelled program from all others in a trace."""
    name = f"program_{next(_numbers)}"
    _programs[f"jit_{name}"] = executable
    return name


def _name_events(trace: Path) -> None:
    """XProf finds an op's label in the program, but Perfetto shows only what the event itself says."""
    contents = json.loads(gzip.decompress(trace.read_bytes()))
    labels: dict[str, dict[str, str]] = {}
    for event in contents["traceEvents"]:
        details = event.get("args", {})
        module, op = details.get("hlo_module"), details.get("hlo_op")
        if module not in labels:
            executable = _programs.get(module)
            labels[module] = dict(_NAMED_OP.findall(executable.optimized_text())) if executable else {}
        if op in labels[module]:
            event["name"] = f"{labels[module][op]} ({event['name']})"
    trace.write_bytes(gzip.compress(json.dumps(contents).encode(), compresslevel=3))


@contextmanager
def tracing(folder: Path, written: list[Path]) -> Iterator[None]:
    """Writes a trace under `folder`, and adds the file for Perfetto to `written`."""
    options = jax.profiler.ProfileOptions()
    # An event for each Python call would slow recording many times over.
    options.python_tracer_level = 0
    with jax.profiler.trace(folder, create_perfetto_trace=True, profiler_options=options):
        yield
    written.append(max(folder.glob("plugins/profile/*/perfetto_trace.json.gz"), key=os.path.getmtime))
    _name_events(written[-1])
