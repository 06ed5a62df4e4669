import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from convert.precision.fit.knapsack import Step, best_picks, total, worthwhile


def as_ladder(steps):
    return [steps[at] for at in worthwhile(steps)]


LADDERS = st.lists(
    st.lists(st.builds(Step, st.integers(1, 200), st.integers(0, 1000).map(float)), min_size=1, max_size=4).map(
        as_ladder
    ),
    min_size=1,
    max_size=5,
)


@given(LADDERS, st.integers(0, 600))
def test_few_ladders_get_the_best_of_all_choices(ladders, spare):
    budget = sum(ladder[0].nbytes for ladder in ladders) + spare
    every = [total(ladders, picks) for picks in itertools.product(*(range(len(ladder)) for ladder in ladders))]
    found = total(ladders, best_picks(ladders, budget, 0))
    assert found.nbytes <= budget
    assert found.cost == min(each.cost for each in every if each.nbytes <= budget)


@pytest.mark.parametrize("share", [0.05, 0.3, 0.6])
def test_many_ladders_come_near_a_lower_bound(share):
    random = np.random.default_rng(0)
    ladders = [
        [Step(int(count * bits), sensitivity * 4.0**-bits) for bits in (2.6, 3.4, 4.25, 5.5, 6.6, 8.5)]
        for count, sensitivity in zip(random.integers(1e4, 1e6, 300), random.lognormal(size=300), strict=True)
    ]
    least, most = (sum(ladder[end].nbytes for ladder in ladders) for end in (0, -1))
    budget = int(least + share * (most - least))
    found = total(ladders, best_picks(ladders, budget, int(0.99 * budget)))
    sizes, costs = np.array(ladders).transpose(2, 0, 1)
    bound = max((costs + price * sizes).min(axis=1).sum() - price * budget for price in np.logspace(-13, -6, 2000))
    assert 0.999 * budget <= found.nbytes <= budget
    assert found.cost <= 1.005 * bound


def test_the_budget_is_filled_unless_that_costs_much():
    def ladders(cost):
        return [[Step(0, cost), Step(60, 0.0)], [Step(0, 10.0), Step(100, 0.0)]]

    assert best_picks(ladders(15.0), 100, 99) == [0, 1]
    assert best_picks(ladders(25.0), 100, 99) == [1, 0]


def test_a_step_that_is_larger_and_no_better_is_dropped():
    assert worthwhile([Step(3, 1.0), Step(1, 5.0), Step(2, 5.0), Step(3, 2.0)]) == [1, 0]
