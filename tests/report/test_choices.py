"""Which methods and groups the report puts forward."""

import math

import pytest

from fairnorm_spark.errors import InputError
from fairnorm_spark.report import advice, tables
from fairnorm_spark.report.cases import cases_of, select
from tests.report.results import (
    amended,
    simulate,
    with_advice,
    with_deployed,
    with_record,
    with_values,
    with_verdict,
)

RESULT = simulate()  # M3 removes the bias, and M1.1 a part of it
M3 = "method == 'M3'"


def first(result):
    return cases_of(result)[0]


def steps(result):
    return " ".join(step.text for step in advice.next_steps(first(result)))


def with_rates(result, group, **rates):
    """Give a group these rates under M3, as multiples of its baseline's, with narrow intervals."""
    before = result.groups.query(f"method == 'baseline' and group == '{group}'").iloc[0]
    ends = {"": 1, "_low": 0.95, "_high": 1.05}
    values = {rate + end: before[rate] * by * ends[end] for rate, by in rates.items() for end in ends}
    return with_values(result, "groups", f"{M3} and group == '{group}'", **values)


def test_after_is_the_shipped_model_then_the_advice_then_the_policy_then_the_lowest_werm():
    assert first(with_advice(with_deployed(RESULT, "M1.1", None), "M3")).after[0] == "deployed"
    assert first(with_advice(with_verdict(RESULT, "M3"), "M1.1")).after == ("M1.1", "the recommended method")
    assert first(with_advice(with_verdict(RESULT, "M1.1"), None)).after == ("M1.1", "the policy's method")
    method, why = first(with_verdict(RESULT)).after
    assert method == RESULT.summary.nsmallest(1, "werm")["method"].item()
    assert "not a recommendation" in why


def test_a_method_that_loses_too_much_tmr_is_neither_after_nor_best():
    costly = with_values(RESULT, "summary", M3, tmr_difference=-0.0101)
    case = first(costly)
    assert case.after[0] == "M1.1"
    assert tables.ranks(case, "werm") == {"baseline": 2, "M1.1": 1, "M3": 0}
    assert [tables.HARM_MARK in row[2].text for row in tables.comparison([case]).rows[:3]] == [
        False,
        False,
        True,
    ]
    assert first(with_values(RESULT, "summary", M3, tmr_difference=0.94 - 0.95)).after[0] == "M3"
    lenient = amended(costly, config=costly.manifest["config"] | {"recommend_tmr_loss": 0.02})
    assert first(lenient).after[0] == "M3"
    assert select(costly, None, None, "M3", None)[0].after == ("M3", "as asked for")


@pytest.mark.parametrize(
    ("rates", "harmful"),
    [
        ({"fmr": 0.5, "fnmr": 2}, False),  # one error is traded for the other
        ({"fmr": 1.01, "fnmr": 2}, True),
        ({"fmr": 0.5, "fnmr": 10}, True),  # worse than any group was
        ({"fmr": 1.01, "fnmr": 1.01}, False),
    ],
)
def test_a_method_that_leaves_a_group_clearly_worse_overall_is_harmful(rates, harmful):
    case = first(with_rates(RESULT, "Indian", **rates))
    assert case.harms == ({"M3": 'leaves "Indian" worse off'} if harmful else {})
    assert case.after[0] == ("M1.1" if harmful else "M3")


@pytest.mark.parametrize(
    ("result", "why"),
    [
        (with_advice(RESULT, None), "at an acceptable cost in cross-validation"),
        (
            with_values(RESULT, "summary", "method != 'baseline'", werm=9.0),
            "no method that was tried narrows",
        ),
        (
            with_values(RESULT, "summary", "method != 'baseline'", tmr=0.8, tmr_difference=-0.142),
            "M3, which narrows it most, raises false non-matches from 5.8% to 20%",
        ),
    ],
)
def test_where_no_method_is_put_forward_the_reason_is_given(result, why):
    assert first(result).after is None
    assert why in advice.effect(first(result))
    assert steps(result).startswith("Do not normalize") and why in steps(result)


def test_no_method_is_marked_best_against_the_advice():
    (advised, against) = (tables.comparison([first(with_advice(RESULT, method))]) for method in ("M3", None))
    assert any(cell.rank for row in advised.rows for cell in row) and not advised.note
    assert not any(cell.rank for row in against.rows for cell in row) and "not to normalize" in against.note


def test_having_no_recommendation_is_not_advice_against_normalizing():
    (entry,) = with_advice(RESULT, None).manifest["recommendations"]
    assert steps(amended(RESULT, recommendations=[entry | {"candidates": []}])).startswith("Try normalizing")


def test_a_recommended_method_comes_with_its_effect_its_small_cohorts_and_any_harm():
    advised = with_advice(RESULT, "M3")
    indian = RESULT.groups.query("group == 'Indian' and method != 'M1.1'")
    fmr, fnmr = ("from {:.3g}% to {:.3g}%".format(*100 * indian[rate]) for rate in ("fmr", "fnmr"))
    assert steps(advised).startswith("Normalize the scores with M3.")
    assert f'For "Indian", it takes false matches {fmr} and false non-matches {fnmr}.' in steps(advised)
    uneven = with_values(advised, "groups", f"{M3} and group == 'Asian'", fmr_gap=True, fmr_versus_rest=1.4)
    assert "A gap remains, of 1.40 times" in steps(with_values(uneven, "summary", M3, finding="gap"))
    assert 'only 2 people for "Asian"' in steps(with_record(advised, small_cohorts={"Asian": 2}))
    assert steps(with_values(advised, "summary", M3, tmr_difference=-0.05)).startswith("Do not adopt")


@pytest.mark.parametrize(
    ("low", "high", "words"),
    [(-0.9, -0.1, "gain is clear"), (-0.9, 0.1, "change is not clear"), (0.1, math.inf, "loss is clear")],
)
def test_a_change_is_read_from_its_interval(low, high, words):
    case = first(with_values(RESULT, "summary", M3, werm_difference_low=low, werm_difference_high=high))
    assert words in advice.change(case, "M3")
    assert ("M3" in case.harms) == (low > 0)


def test_a_short_list_of_groups_keeps_the_worst_of_each_rate_before_and_after():
    result = simulate(
        groups=[f"g{n}" for n in range(60)], methods=("baseline", "M1"), impostors=2000, genuines=200
    )
    result = with_values(result, "groups", "method == 'baseline'", fmr_gap=False, fnmr_gap=False)
    shown = select(result, None, None, "M1", None)[0].worst_served(4)
    for _, rows in result.groups.groupby("method"):
        for rate in ("fmr", "fnmr"):
            assert rows[rows["group"].isin(shown)][rate].max() == rows[rate].max()
    other = next(group for group in result.groups["group"] if group not in shown)
    assert first(with_values(result, "groups", f"group == '{other}'", fmr_gap=True)).worst_served(1) == [
        other
    ]


def test_equal_values_share_a_place_and_an_undefined_one_has_none():
    summary = RESULT.summary.assign(tmr=[0.9, 0.95, 0.95], werm=[1.5, math.nan, 1.2])
    case = first(amended(RESULT, {"summary": summary}))
    assert tables.ranks(case, "tmr") == {"baseline": 2, "M1.1": 1, "M3": 1}
    assert tables.ranks(case, "werm") == {"baseline": 2, "M1.1": 0, "M3": 1}


def test_an_unknown_choice_lists_the_known_ones():
    with pytest.raises(InputError, match=r"no method 'M9'.*'M1\.1'"):
        select(RESULT, None, None, "M9", None)
    with pytest.raises(InputError, match=r"no target FMR 0\.5.*0\.001"):
        select(RESULT, None, None, None, 0.5)
