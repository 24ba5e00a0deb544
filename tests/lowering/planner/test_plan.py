"""The planner's answer is a value, and finding it compiles nothing."""

import pytest

import lazy
from lowering.planner.plans import Pad, Partition, Run
from tests.compare import counting, normal
from tests.lowering.planner.planning import plan_of


@pytest.fixture(autouse=True)
def _nothing_is_compiled():
    with counting() as work:
        yield
    assert (work.compilations, work.executions) == (0, 0)


def rows(count):
    return lazy.tensor(normal(count, 3))


def test_the_third_shape_of_a_graph_is_padded_to_its_bucket():
    plans = [plan_of(rows(count) * 2) for count in (14, 9, 11)]
    assert list(map(type, plans)) == [Run, Run, Pad]
    assert plans[2].executable.shared.result_ops[0].types[0].shape == (16, 3)


def test_a_primitive_with_no_padding_rule_keeps_each_shape_exact():
    assert {type(plan_of(rows(n).as_strided((n, 2), (3, 1)) * 2)) for n in (14, 9, 11, 12)} == {Run}


def test_a_bucket_whose_rule_refuses_is_not_offered_again():
    padded = [plan_of(rows(count) * 2) for count in (14, 9, 11)][-1]
    padded.refuse("mul")
    assert isinstance(plan_of(rows(11) * 2), Run)


def test_a_long_loop_is_partitioned_into_whole_turns():
    x = rows(2)
    for _ in range(700):
        x = x.sin().cos().tanh()
    plan = plan_of(x)
    assert isinstance(plan, Partition) and len(plan.partitions) > 20
    assert len({node.op for outputs in list(plan.partitions)[:-1] for node in outputs}) == 1
