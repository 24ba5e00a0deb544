"""Which variables and attributes each line of a function names."""

from __future__ import annotations

import dis
import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from types import CodeType

_BY_NAME = "getattr", "hasattr", "setattr"
_VARIABLE = r"LOAD_(?:FAST\w*|DEREF|GLOBAL)"
#: What follows `getattr` if the attribute's name is written out, as in `getattr(self.config, "scale", None)`.
_WRITTEN_OUT = re.compile(
    rf"(?P<owner>{_VARIABLE} (?:LOAD_ATTR )*)LOAD_CONST (?P<third>(?:{_VARIABLE}|LOAD_CONST|LOAD_SMALL_INT) )?CALL "
)
_ENDS = "RETURN_VALUE", "RETURN_CONST", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD"
_PADDING = "PUSH_NULL", "PRECALL", "EXTENDED_ARG"


@dataclass
class Uses:
    """Of one line."""

    attributes: set[str] = field(default_factory=set)
    globals: set[str] = field(default_factory=set)
    #: Variables of enclosing functions.
    cells: set[str] = field(default_factory=set)
    #: The modules that it imports, with a leading dot for each level.
    imports: set[str] = field(default_factory=set)
    #: Whether it assigns to anything but a local variable.
    stores: bool = False
    #: Whether it asks for an attribute that may be missing.
    probes: bool = False


def _written_name(following: list[dis.Instruction]) -> str | None:
    found = _WRITTEN_OUT.match("".join(f"{step.opname} " for step in following))
    if found is None or following[found[0].count(" ") - 1].arg != 2 + bool(found["third"]):
        return None
    name = following[found["owner"].count(" ")].argval
    return name if type(name) is str else None


@lru_cache(4096)
def failing_parts(code: CodeType) -> frozenset[int]:
    """The offsets from which every path leads to a `raise`, on lines that have another path too, as an `assert` has."""
    steps, doomed = list(dis.get_instructions(code)), set[int]()
    for step, following in zip(steps[::-1], [None, *steps[:0:-1]]):
        nexts = [step.argval] if step.opcode in dis.hasjrel else []
        if following is not None and not step.opname.startswith(_ENDS):
            nexts.append(following.offset)
        if step.opname == "RAISE_VARARGS" or (nexts and doomed.issuperset(nexts)):
            doomed.add(step.offset)
    going_on = {_line_of(step) for step in steps if step.offset not in doomed}
    return frozenset(step.offset for step in steps if step.offset in doomed and _line_of(step) in going_on)


def _line_of(step: dis.Instruction) -> int | None:
    return step.positions.lineno if step.positions else None


@lru_cache(4096)
def uses_of(code: CodeType, lines_table: bytes) -> dict[int | None, Uses]:
    """By line number, but for the `failing_parts`. None has what belongs to no line.

    Code objects can be equal and differ in their `lines_table`.
    """
    lines: dict[int | None, Uses] = defaultdict(Uses)
    failing = failing_parts(code)
    steps = [step for step in dis.get_instructions(code) if step.opname not in _PADDING and step.offset not in failing]
    for at, step in enumerate(steps):
        uses, opname, name = lines[_line_of(step)], step.opname, step.argval
        uses.stores |= opname.startswith(("STORE_", "DELETE_")) and "FAST" not in opname
        if opname == "LOAD_GLOBAL" and name in _BY_NAME and (written := _written_name(steps[at + 1 : at + 12])):
            uses.attributes.add(written)
            uses.probes = True
        elif opname == "IMPORT_NAME":
            uses.imports.add("." * steps[at - 2].argval + name)
        elif opname == "MATCH_CLASS":
            uses.attributes.add("__dict__")
        elif step.opcode in dis.hasname:
            (uses.globals if opname.endswith(("GLOBAL", "NAME", "GLOBALS")) else uses.attributes).add(name)
            uses.probes |= name == "AttributeError"
        elif step.opcode in dis.hasfree or step.opcode in dis.haslocal:
            uses.cells.update(set(name if isinstance(name, tuple) else [name]).intersection(code.co_freevars))
    return dict(lines)


@lru_cache(4096)
def catches(code: CodeType) -> bool:
    """Whether a function has an `except` clause, or may swallow an error by `contextlib.suppress`."""
    pairs = pairwise(step.opname for step in dis.get_instructions(code))
    has_bare_clause = ("PUSH_EXC_INFO", "POP_TOP") in (seen := set(pairs))
    return has_bare_clause or any(first == "CHECK_EXC_MATCH" for first, _ in seen) or "suppress" in code.co_names


def nested_in(code: CodeType) -> list[CodeType]:
    """The functions, classes and comprehensions that a function defines."""
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]
