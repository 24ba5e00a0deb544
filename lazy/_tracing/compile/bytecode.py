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
def uses_of(code: CodeType, first_line: int) -> dict[int | None, Uses]:
    """By line number. None has what belongs to no line. Code objects can be equal and differ in `first_line`."""
    lines: dict[int | None, Uses] = defaultdict(Uses)
    steps = [step for step in dis.get_instructions(code) if step.opname not in _PADDING]
    for at, step in enumerate(steps):
        uses, opname, name = lines[step.positions.lineno if step.positions else None], step.opname, step.argval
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
