"""The samplers against closed forms and quadrature. SROML_SEEDS=10 repeats each test on that many seeds."""

import inspect
import os

import numpy as np
import pytest
import torch
from scipy import integrate, stats

import sroml as sr
from sroml.probing.crowd import Crowd
from sroml.probing.sieve import Sieve
from sroml.probing.tempering import Tempering

NORMAL = stats.norm
STATE = sr.Policy(lambda states: states)
both = pytest.mark.parametrize("sampler", [sr.MALA(), sr.Ensemble()], ids=repr)


@pytest.fixture(params=range(int(os.environ.get("SROML_SEEDS", "1"))))
def seed(request):
    return request.param


def standard(dimension, **box):
    return sr.GaussianPrior(np.zeros(dimension), np.eye(dimension), **box)


def diagonal(states):
    return states.sum(1) / states.shape[1] ** 0.5


def agrees(explanation, sampled, expected):
    """Whether a mean is within four standard errors of its true value."""
    error = np.std(np.asarray(sampled, float), axis=0) / np.sqrt(explanation.diagnostics.ess)
    return bool((np.abs(np.mean(sampled, axis=0) - expected) <= 4 * error).all())


def has_probability(explanation, truth):
    found, error = explanation.probability, explanation.probability_error
    return abs(found - truth) <= 3 * error and 1 / 1.5 < found / truth < 1.5 and error < 0.15 * truth


def linear_posterior_is_right(sampler, seed):
    mean, covariance = np.array([1.0, -2, 0]), np.array([[1, 0.5, 0], [0.5, 2, -0.3], [0, -0.3, 0.2]])
    slope, tau = torch.tensor([1, -0.5, 2], dtype=torch.float64), 0.5
    probe = sr.Probe(lambda states: states @ slope, sr.GaussianPrior(mean, covariance), tau)
    explanation = probe.explain(sampler=sampler, ess=1500, seed=seed)
    centred = explanation.states.to_numpy() - (mean - covariance @ slope.numpy() / tau)
    products = np.einsum("ni,nj->nij", centred, centred)
    assert explanation.tau == tau and explanation.sampler == sampler.name
    return agrees(explanation, centred, 0) and agrees(explanation, products, covariance)


BARE = [sr.MALA(bare=True, warmup=200), sr.Ensemble(bare=True, warmup=200)]


@pytest.mark.parametrize("sampler", [sr.MALA(), sr.Ensemble(), *BARE], ids=repr)
def test_a_linear_g_gives_the_closed_form_posterior(sampler, seed):
    assert linear_posterior_is_right(sampler, seed)


@pytest.mark.parametrize("sampler", [sr.MALA(), *BARE], ids=repr)
@pytest.mark.filterwarnings("ignore::sroml.core.errors.ConvergenceWarning")
def test_a_sampler_without_its_correction_fails(sampler, monkeypatch):
    consider = Crowd.consider
    monkeypatch.setattr(
        Crowd, "consider", lambda self, proposal, correction, *rest: consider(self, proposal, 0, *rest)
    )
    monkeypatch.setitem(inspect.unwrap(sr.Probe.explain).__kwdefaults__, "budget", 150_000)
    assert not linear_posterior_is_right(sampler, 0)


@both
def test_a_step_under_a_truncated_prior_matches_quadrature(sampler, seed):
    def g(x):
        return 2.0 * (x < 0.5) - 1.0 * (x > 1.5) + 0.2 * x

    def moment(power):
        return integrate.quad(lambda x: x**power * np.exp(-g(x)) * NORMAL.pdf(x), -1, 2, points=[0.5, 1.5])[0]

    probe = sr.Probe(lambda states: g(states[:, 0]), standard(2, lower=-1, upper=2), tau=1)
    explanation = probe.explain(sampler=sampler, ess=2000, seed=seed)
    x, y = explanation.states.to_numpy().T
    assert x.min() > -1 and x.max() < 2
    assert agrees(explanation, x, moment(1) / moment(0)) and agrees(explanation, x**2, moment(2) / moment(0))
    assert agrees(explanation, y, stats.truncnorm(-1, 2).mean())


@both
def test_the_gradient_goes_through_logarithms_and_acceptance_is_in_its_band(sampler, seed):
    history = np.exp(np.random.default_rng(0).standard_normal((300, 4)))
    prior = sr.VARPrior(log=range(4), bounds=None).fit(history)
    explanation = sr.Probe(lambda states: -2 * states[:, 0].log(), prior, 1).explain(
        sampler=sampler, seed=seed
    )
    assert agrees(explanation, np.log(explanation.states), prior.mean + 2 * prior.covariance[0])
    assert abs(explanation.diagnostics.acceptance - sampler.aim) < 0.15
    assert explanation.run.moves.steps[-1] > 0.7  # a wrong gradient would force short steps


@both
@pytest.mark.parametrize(("edge", "slope"), [(3.5, 1), (3.1, 8)], ids=["unequal", "no slope leads there"])
def test_separate_modes_get_their_shares(sampler, edge, slope, seed):
    depth = STATE.measure(lambda states: torch.maximum(states[:, 0] - 3, slope * (-states[:, 0] - edge)))
    explanation = sr.Probe(depth >= 0, standard(9)).explain(sampler=sampler, seed=seed)
    truth = NORMAL.sf(3) + NORMAL.sf(edge)
    shown = explanation.states[explanation.values.iloc[:, 0] >= 0]
    assert agrees(explanation, shown[0] < 0, NORMAL.sf(edge) / truth)
    assert has_probability(explanation, truth)
    assert sorted(np.sign(explanation.representatives[0])) == [-1, 1]
    assert (depth(explanation.representatives) >= 0).all()


@both
@pytest.mark.parametrize("truth", [1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6])
def test_probabilities_are_right_down_to_one_in_a_million(sampler, truth, seed):
    probe = sr.Probe(STATE.measure(diagonal) >= NORMAL.isf(truth), standard(9))
    explanation = probe.explain(sampler=sampler, seed=seed)
    assert explanation.verdict == "reached" and 0.87 < explanation.share < 0.99
    assert has_probability(explanation, truth) and len(explanation.modes) == 1
    assert explanation.diagnostics.evaluations < 20_000


@pytest.mark.parametrize("tau", ["auto", 10.0, 1e-4])
def test_the_probability_is_the_events_whatever_the_temperature(tau, seed):
    prior = standard(3, lower=[0, -9, -9]).within({1: (1, 1.1)})
    explanation = sr.Probe(STATE.weight(0).near(3, tolerance=0.2), prior, tau).explain(seed=seed)
    assert has_probability(explanation, 2 * (NORMAL.cdf(3.2) - NORMAL.cdf(2.8)))
    assert explanation.verdict == ("inconclusive" if tau == 10 else "reached")


def test_two_gs_for_one_event_agree_as_tau_falls(seed):
    def distance(tau):
        gs = STATE.weight(0) >= 1, lambda states: 5 * (1 - states[:, 0]).clamp(min=0)
        draws = [sr.Probe(g, standard(2), tau).explain(ess=2000, seed=seed).states[0] for g in gs]
        return stats.ks_2samp(*draws).statistic, stats.kstest(
            draws[0], stats.truncnorm(1, np.inf).cdf
        ).statistic

    assert min(distance(1)) > 0.15 and max(distance(1e-5)) < 0.065


@both
@pytest.mark.parametrize(("dimension", "radius", "width"), [(2, 2, 0.01), (9, 4, 0.01)])
def test_a_thin_curved_shell(sampler, dimension, radius, width, seed):
    shell = STATE.measure(lambda states: states.norm(dim=1)).near(radius, width)
    explanation = sr.Probe(shell, standard(dimension)).explain(sampler=sampler, seed=seed)
    assert has_probability(
        explanation, np.diff(stats.chi(dimension).cdf([radius - width, radius + width]))[0]
    )
    assert agrees(explanation, explanation.states, 0) and len(explanation.modes) == 1


def test_a_wrong_sieve_costs_no_accuracy(monkeypatch, seed):
    log_chance = Sieve.log_chance
    monkeypatch.setattr(
        Sieve, "log_chance", lambda self, at, target: log_chance(self, at, target) - (at[:, 0] > 0)
    )
    shell = STATE.measure(lambda states: states.norm(dim=1)).near(3, 0.03)
    explanation = sr.Probe(shell, standard(5)).explain(seed=seed)
    assert explanation.run.moves.sieve is not None and agrees(explanation, explanation.states[0] > 0, 0.5)
    assert has_probability(explanation, np.diff(stats.chi(5).cdf([2.97, 3.03]))[0])


@both
def test_fifty_dimensions(sampler, seed):
    explanation = sr.Probe(STATE.measure(diagonal) >= 3.5, standard(50)).explain(sampler=sampler, seed=seed)
    assert has_probability(explanation, NORMAL.sf(3.5))
    assert explanation.states.diff(axis=1).var().mean() == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize("truth", [1e-2, 1e-4, 1e-6])
def test_a_rare_event_beyond_a_plateau_is_reached(truth, seed):
    step = STATE.measure(lambda states: (diagonal(states) > NORMAL.isf(truth)).double())
    explanation = sr.Probe(step >= 1, standard(9)).explain(seed=seed)
    assert (explanation.sampler, explanation.verdict) == ("ensemble", "reached")
    assert has_probability(explanation, truth)


def test_a_local_ceiling_is_not_taken_for_the_ceiling(seed):
    hills = STATE.measure(lambda s: torch.maximum(-(s[:, 0] ** 2), 20 * (s[:, 0] - 4.5) + 1))
    explanation = sr.Probe(hills >= 1, standard(4)).explain(seed=seed)
    assert explanation.verdict == "reached" and has_probability(explanation, NORMAL.sf(4.5))


@pytest.mark.parametrize(
    ("function", "prior", "ceiling"),
    [
        (lambda states: diagonal(states).tanh(), standard(9), 1),
        (lambda states: 2 - (states - 1).square().sum(1), standard(9), 2),
        (lambda states: states[:, :2].sum(1), standard(4, lower=-2, upper=2), 4),
        (lambda states: states[:, 0].floor().clamp(max=2), standard(3), 2),
        (lambda states: 0 * states[:, 0], standard(3), 0),
    ],
    ids=["asymptote", "peak", "corner", "stairs", "constant"],
)
@pytest.mark.parametrize("tau", ["auto", 1.0])
def test_an_unreachable_target_gets_its_ceiling(function, prior, ceiling, tau, seed):
    explanation = sr.Probe(STATE.measure(function) >= 5, prior, tau).explain(seed=seed)
    assert (explanation.verdict, explanation.probability) == ("unreachable", 0)
    assert ceiling - 0.02 <= explanation.best.iloc[0] <= ceiling
    assert "Unreachable" in explanation.summary()


def test_what_lies_outside_the_plausible_region_is_unreachable(seed):
    explanation = sr.Probe(STATE.weight(0) >= 50, standard(2)).explain(seed=seed)
    assert explanation.verdict == "unreachable"
    assert explanation.best.iloc[0] == pytest.approx(stats.chi(2).isf(1e-12), abs=0.1)


@both
def test_a_ceiling_on_the_regions_edge_is_the_higher_of_two(sampler, seed):
    # The prior's draws all lean towards the lower one.
    hills = STATE.measure(lambda s: torch.maximum(diagonal(s), 4 * (-s[:, 0] - 5)))
    prior = standard(9)
    explanation = sr.Probe(hills >= 50, prior).explain(sampler=sampler, seed=seed)
    assert explanation.verdict == "unreachable" and explanation.diagnostics.evaluations < 40_000
    assert explanation.best.iloc[0] == pytest.approx(4 * (stats.chi(9).isf(1e-12) - 5), abs=0.05)


def test_an_event_just_inside_the_ceiling_is_reached(seed):
    peak = STATE.measure(lambda states: 2 - (states - 1).square().sum(1))
    explanation = sr.Probe(peak >= 1.99, standard(5)).explain(seed=seed)
    assert explanation.verdict == "reached" and has_probability(explanation, stats.ncx2(5, 5).cdf(0.01))


@pytest.mark.parametrize("unlucky", [4, 8, 27, 31, 47])
def test_a_mode_that_few_particles_reach_still_gets_its_share(unlucky):
    depth = STATE.measure(lambda states: torch.maximum(states[:, 0] - 3, 8 * (-states[:, 0] - 3.1)))
    explanation = sr.Probe(depth >= 0, standard(9)).explain(seed=unlucky)
    shown = explanation.states[explanation.values.iloc[:, 0] >= 0]
    assert agrees(explanation, shown[0] < 0, NORMAL.sf(3.1) / (NORMAL.sf(3) + NORMAL.sf(3.1)))


@pytest.mark.parametrize("surprises", [4, 0])
def test_a_run_that_comes_upon_unknown_mass_starts_again(monkeypatch, surprises, seed):
    polish = Tempering.polish

    def lose_a_mode(self):
        monkeypatch.setattr(Tempering, "polish", polish)
        self.crowd.positions[:, 0], self.balanced = abs(self.crowd.positions[:, 0]), True
        self._refit()

    monkeypatch.setattr(Tempering, "polish", lose_a_mode)
    monkeypatch.setattr(sr.probing.sampling, "_MOST_SURPRISES", surprises)
    tails = sr.Probe(STATE.measure(lambda states: states[:, 0].abs()) >= 1, standard(3)).explain(seed=seed)
    assert agrees(tails, tails.states[0] < 0, 0.5) == (surprises > 0)


def test_both_of_two_behaviours(seed):
    first, second = STATE.weight(0), 1e6 * STATE.weight(1)
    events = sr.Probe((first >= 2) & second.near(-2e6, 1e5), standard(3)).explain(seed=seed)
    assert has_probability(events, NORMAL.sf(2) * (NORMAL.cdf(2.1) - NORMAL.cdf(1.9)))
    mixed = sr.Probe((first >= 2) & second.high(), standard(3)).explain(seed=seed)
    assert (
        mixed.verdict is None and mixed.share > 0.85 and mixed.states[1].mean() == pytest.approx(2, abs=0.35)
    )
    assert sr.Probe((first >= 1) & (first <= -1), standard(3)).explain(seed=seed).verdict == "unreachable"


def test_high_stops_two_nats_from_the_prior(seed):
    explanation = sr.Probe(STATE.measure(diagonal).high(), standard(9)).explain(seed=seed)
    assert 1 / explanation.tau**2 / 2 == pytest.approx(2, rel=0.3)
    assert explanation.verdict is explanation.probability is explanation.probability_error is None
    bounded = sr.Probe(lambda states: (states[:, 0] > 0).double(), standard(2)).explain(seed=seed)
    assert (bounded.states[0] <= 0).mean() > 0.95


def test_high_of_a_quantity_that_outgrows_the_prior_stays_plausible(seed):
    for function in (lambda states: states[:, 0] ** 2, lambda states: states[:, 0].exp()):
        explanation = sr.Probe(STATE.measure(function).high(), standard(2)).explain(seed=seed)
        far = explanation.states[0].abs()
        assert (far > 2).mean() > 0.3 and far.max() < 7


def test_high_of_a_quantity_that_is_nearly_always_flat_leaves_the_plateau(seed):
    weight = STATE.measure(lambda states: (states[:, 0] - 3.5).clamp(0, 1))
    assert (sr.Probe(weight.high(), standard(2)).explain(seed=seed).states[0] > 3.5).mean() > 0.75


def test_a_rare_calm_at_the_priors_centre_is_reached(seed):
    edge = NORMAL.ppf(0.5 + 1e-4 ** (1 / 9) / 2)
    calm = STATE.measure(lambda states: (states.abs() < edge).all(1).double())
    explanation = sr.Probe(calm >= 0.5, standard(9)).explain(seed=seed)
    assert explanation.verdict == "reached" and explanation.probability == pytest.approx(1e-4, rel=0.3)


def test_the_smallest_of_three_modes_is_found(seed):
    depths = [lambda s: s[:, 0] - 3.5, lambda s: 5 * (-s[:, 0] - 3.7), lambda s: 30 * (s[:, 1] - 4)]
    breach = STATE.measure(lambda states: torch.stack([depth(states) for depth in depths]).amax(0))
    explanation = sr.Probe(breach >= 0, standard(9)).explain(seed=seed)
    shown, masses = explanation.states[explanation.values.iloc[:, 0] >= 0], NORMAL.sf([3.5, 3.7, 4])
    assert agrees(explanation, shown[1] > 4, masses[2] / masses.sum())


def test_many_bare_walkers_that_are_stuck_fail_the_gates():
    wells = sr.Probe(lambda s: torch.minimum((s[:, 0] - 1) ** 2, (s[:, 0] + 2.5) ** 2), standard(2), tau=0.01)
    with pytest.warns(sr.ConvergenceWarning):
        stuck = wells.explain(sampler=sr.MALA(bare=True, walkers=128, warmup=100), budget=150_000)
    assert not stuck.diagnostics.passed
