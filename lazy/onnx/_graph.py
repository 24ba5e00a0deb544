"""A graph that is ready to run: each step calls an operator, folds it on the host, or runs a function's body."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lazy._debug import origins
from lazy.onnx._folding import FOLDS, folded
from lazy.onnx._registry import CONVERSIONS, OPERATORS, Call

#: Values by name. The weights are in it too, under their numbers, which no name can hide.
Scope = Mapping[str | int, Any]


@dataclass
class Step:
    """One node. An input or an output that is left out has the empty name."""

    #: How messages name the node.
    label: str
    #: What the locations of an export call it.
    name: str
    inputs: list[str]
    outputs: list[str]
    call: Call
    attributes: dict[str, Any] = field(default_factory=dict)
    #: The key in `OPERATORS`, if it has one, and how that takes each input.
    operator: str | None = None
    annotations: list[str] = field(default_factory=list)
    #: For a function, what gives the body for some inputs.
    body: Callable[[list[Any]], Graph] | None = None
    subgraphs: dict[str, Graph] = field(default_factory=dict)
    #: The values that no later step needs. A tensor that stayed alive would be an output of the compiled program.
    last_uses: list[str] = field(default_factory=list)
    #: The name of a standard operator, whether or not a function of ours runs it.
    kind: str = ""

    def needs(self) -> list[str]:
        """The names of all values that it uses."""
        return [name for name in self.inputs if name] + [name for g in self.subgraphs.values() for name in g.free]

    def run(self, scope: Scope) -> Sequence[Any]:
        inputs = [scope[name] if name else None for name in self.inputs]
        result = folded(self.operator, inputs, self.attributes) if self.operator in FOLDS else NotImplemented
        if result is NotImplemented and self.operator is not None:
            given = [x if x is None else CONVERSIONS[kind](x) for kind, x in zip(self.annotations, inputs)]
            bodies = {name: Closure(graph, scope) for name, graph in self.subgraphs.items()}
            operator = OPERATORS[self.operator]
            call = {"call": self.call} if "call" in operator.parameters else {}
            result = operator.function(*given, **self.attributes, **bodies, **call)
        if result is NotImplemented:
            if self.body is None:
                raise NotImplementedError(f"onnx: this use of {self.label} is not supported")
            return self.body(inputs).run(inputs, scope)
        return result if isinstance(result, tuple) else (result,)


@dataclass
class Graph:
    inputs: list[str]
    outputs: list[str]
    steps: list[Step]
    #: The names that it takes from the graphs around it.
    free: list[str]
    #: For each value that an operator wants on the host or untrained, the annotation that says so.
    demands: dict[str, str]
    constants: dict[str, Any] = field(default_factory=dict)
    #: The number of each initializer that the module holds.
    weights: dict[str, int] = field(default_factory=dict)
    #: Each output's dtype and shape as far as they are declared, for a loop that runs no iteration.
    declared: list[tuple[Any, Any]] = field(default_factory=list)
    #: The values in a weight's place, as `Places` finds them.
    places: dict[str, bool] = field(default_factory=dict)

    def run(self, inputs: Sequence[Any], outer: Scope) -> list[Any]:
        """The outputs. A function may be given fewer inputs than it names."""
        scope = dict(outer)
        scope.update(self.constants | dict.fromkeys(self.inputs) | dict(zip(self.inputs, inputs)))
        scope.update((name, outer[number]) for name, number in self.weights.items())
        for step in self.steps:
            try:
                with origins.imported(step.name):
                    results = step.run(scope)
                if len(results) < len(step.outputs):
                    raise NotImplementedError(f"onnx: expected {len(step.outputs)} outputs, got {len(results)}")
            except Exception as error:
                error.add_note(f"in the ONNX node {step.label}")
                raise
            scope.update(zip(step.outputs, results))
            for name in step.last_uses:
                del scope[name]
        return [scope.get(name) for name in self.outputs]


@dataclass
class Closure:
    """The body of a loop or of a branch, with the values around it."""

    graph: Graph
    scope: Scope

    def __call__(self, *inputs: Any) -> list[Any]:
        return self.graph.run(inputs, self.scope)
