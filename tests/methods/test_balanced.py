import numpy as np
import pytest
from scipy import stats

from fairnorm_spark.errors import InputError
from fairnorm_spark.methods.balanced import MAX_BALANCED_GROUPS
from fairnorm_spark.stats.fairness import fairness
from fairnorm_spark.stats.threshold import fmr_threshold
from tests.methods.cohorts import draw, fit, fit_groups

GRID = np.linspace(-8, 12, 4_001)
FMR = 0.01


def normal(size, mean):
    """Evenly spaced quantiles: with no sampling noise, counted rates and smoothed ones agree."""
    return stats.norm(mean).ppf((np.arange(size) + 0.5) / size)


TWO = {"a": (normal(40_000, 0), normal(20_000, 3.2)), "b": (normal(20_000, 0.6), normal(10_000, 4.6))}
THREE = TWO | {"c": (normal(30_000, -0.3), normal(10_000, 3.3))}


def counted(groups, thresholds, alpha):
    """WERM and TMR at a raw threshold for each group."""
    both = list(zip(groups.values(), thresholds, strict=True))
    fmr = np.array([1 - impostor.searchsorted(t) / len(impostor) for (impostor, _), t in both])
    misses = np.array([genuine.searchsorted(t) for (_, genuine), t in both])
    sizes = np.array([len(genuine) for _, genuine in groups.values()])
    return fairness(fmr, misses / sizes, alpha, 0).werm, 1 - misses.sum() / sizes.sum()


def at_offsets(groups, offsets, alpha):
    tops = [impostor - offset for (impostor, _), offset in zip(groups.values(), offsets, strict=True)]
    return counted(groups, fmr_threshold(np.concatenate(tops), FMR) + np.array(offsets), alpha)


def every_split_of_the_false_matches(groups, step):
    impostors = [impostor for impostor, _ in groups.values()]
    allowed = round(FMR * sum(map(len, impostors)))
    for steps in np.ndindex(*[allowed // step] * (len(groups) - 1)):
        counts = [step * (each + 1) for each in steps]
        if (rest := allowed - sum(counts)) > 0:
            yield [impostor[-count] for impostor, count in zip(impostors, [*counts, rest], strict=True)]


@pytest.mark.parametrize(("groups", "step"), [(TWO, 1), (THREE, 12)])
@pytest.mark.parametrize(
    ("alpha", "max_loss"), [(0.5, 1.0), (0.5, 0.0), (0.1, 1.0), (0.1, 0.005), (0.9, 0.005)]
)
def test_matches_an_exhaustive_search(groups, step, alpha, max_loss):
    _, baseline_tmr = at_offsets(groups, [0] * len(groups), alpha)
    tried = [counted(groups, each, alpha) for each in every_split_of_the_false_matches(groups, step)]
    lowest = min(werm for werm, tmr in tried if tmr >= baseline_tmr - max_loss)

    curves = fit_groups("balanced", groups, edges=GRID, fit_fmr=FMR, alpha=alpha, max_tmr_loss=max_loss)
    werm, tmr = at_offsets(groups, [curves[group].centre for group in groups], alpha)
    assert werm <= lowest * 1.02
    assert tmr >= baseline_tmr - max_loss - 0.001


def test_the_loss_of_tmr_holds_it_back():
    # Equal FMRs would be costly: the group with the higher impostor scores has the lower genuine ones.
    groups = {"a": (normal(40_000, 0), normal(5_000, 5.5)), "b": (normal(40_000, 1), normal(20_000, 3.8))}
    _, baseline_tmr = at_offsets(groups, [0, 0], 0.5)
    losses = []
    for max_loss in (0.0, 0.02, 1.0):
        curves = fit_groups("balanced", groups, edges=GRID, fit_fmr=FMR, alpha=0.9, max_tmr_loss=max_loss)
        losses.append(baseline_tmr - at_offsets(groups, [curves[group].centre for group in groups], 0.9)[1])
    assert losses[:2] == pytest.approx([0, 0.02], abs=0.002)
    assert losses[2] > 0.05


def test_undoes_a_pure_shift():
    impostor, genuine = TWO["a"]
    groups = {"a": (impostor, genuine), "b": (impostor + 0.5, genuine + 0.5)}
    curves = fit_groups("balanced", groups, edges=GRID, fit_fmr=FMR, fall_back=True)
    assert curves["b"].centre - curves["a"].centre == pytest.approx(0.5, abs=0.01)
    assert curves[None].centre == 0


def test_equalizes_fmr_where_the_cohort_shows_no_false_non_matches():
    groups = {"a": (normal(40_000, 0), normal(500, 9)), "b": (normal(40_000, 0.5), normal(500, 8))}
    curves = fit_groups("balanced", groups, edges=GRID, fit_fmr=FMR, alpha=0.2)
    assert curves["b"].centre - curves["a"].centre == pytest.approx(0.5, abs=0.01)


def test_leaves_a_lone_group_alone():
    assert fit("balanced", *draw()).centre == 0


@pytest.mark.parametrize("fmr", [0.0, 1.0])
def test_refuses_an_fmr_with_no_threshold(fmr):
    with pytest.raises(InputError, match="`fit_fmr` between 0 and 1"):
        fit("balanced", *draw(), fit_fmr=fmr)


def test_refuses_too_many_groups():
    with pytest.raises(InputError, match="at most 200 groups"):
        fit_groups("balanced", {str(group): draw(0, 5, 5) for group in range(MAX_BALANCED_GROUPS + 1)})
