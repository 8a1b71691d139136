import numpy as np
import pytest

from rlx.evaluation.statistics import bootstrap_mean, difference, interquartile_mean, stratified_interquartile_mean

T_2, T_4 = 4.302653, 2.776445  # Student's t at 97.5%, by degrees of freedom


def test_the_bootstrap_of_two_scores_spans_just_those_two():
    assert bootstrap_mean([1, 3]) == (2, (1, 3))


def test_the_bootstrap_nears_the_normal_interval_and_is_reproducible():
    scores = [0, 1] * 200  # standard error 0.025
    assert bootstrap_mean(scores).interval == pytest.approx((0.451, 0.549), abs=0.004)
    assert bootstrap_mean(scores) == bootstrap_mean(scores[::-1])


def test_one_seed_or_episode_gives_no_interval():
    assert bootstrap_mean([5]) == (5, None)
    assert stratified_interquartile_mean([[1], [2, 3]]) == (2, None)
    assert difference([100], [1, 3]) == (98, None)
    assert difference([[100], [102]], [[1], [3]]) == (99, None)
    assert not difference([100], [1, 3]).above_zero


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert interquartile_mean([1000, 1, 2, 3, 4, 5, 6, -1000]) == 3.5
    assert interquartile_mean([[0, 1, 2, 6, 100], [5, 5, 5, 5, 5]]).tolist() == [3, 5]
    assert interquartile_mean([0, 0, 9]) == 3


def test_strata_are_resampled_apart():
    assert stratified_interquartile_mean([[0, 0], [10, 10]]) == (5, (5, 5))
    # The middle two are the higher draw of one stratum and the lower draw of the other.
    assert stratified_interquartile_mean([[0, 2], [10, 14]]) == (6, (5, 8))


def test_seeds_are_compared_by_welchs_interval():
    margin = T_4 * (2 / 3) ** 0.5
    assert difference([4, 5, 6], [1, 2, 3]).interval == pytest.approx((3 - margin, 3 + margin))
    assert difference([4, 5, 6], [1, 2, 3]).above_zero
    assert not difference([4, 5, 6], [1, 2, 3], risk=0.005).above_zero


def test_bootstrap_intervals_that_do_not_meet_are_not_enough():
    assert bootstrap_mean([3, 4]).interval[0] > bootstrap_mean([1, 2]).interval[1]
    assert difference([3, 4], [1, 2]).interval == pytest.approx((2 - T_2 * 0.5**0.5, 2 + T_2 * 0.5**0.5))


def test_a_start_state_that_is_hard_for_both_adds_no_noise():
    starts = np.array([0, -500, -1000])
    assert difference([starts + 1] * 2, [starts] * 2) == (1, (1, 1))


def test_episode_noise_counts_even_when_the_seeds_agree():
    margin = T_2 * (4 / 3) ** 0.5
    assert difference([[0, 2, 4]] * 2, [[0, 0, 0]] * 2).interval == pytest.approx((2 - margin, 2 + margin))


def test_equal_runs_are_seldom_told_apart():
    generator = np.random.default_rng(0)

    def run(starts):
        seeds, episodes = generator.normal(size=(3, 1)), generator.normal(size=20)
        return starts + seeds + 3 * episodes + generator.normal(size=(3, 20))

    gaps = [difference(run(starts), run(starts)) for starts in 50 * generator.normal(size=(1000, 20))]
    assert 0.01 < np.mean([not gap.interval[0] < 0 < gap.interval[1] for gap in gaps]) < 0.07
