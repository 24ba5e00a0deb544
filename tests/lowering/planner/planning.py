"""Asks the planner about pending tensors."""

from lazy._core.tensor import node_of
from lowering.planner.plan import plan
from lowering.runtime.evaluation import graph_of


def plan_of(*tensors):
    return plan(graph_of(list(map(node_of, tensors)), {}))
