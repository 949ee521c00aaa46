import itertools

import jax
import numpy as np

from jaxrl.physics import solver
from jaxrl.physics.mjx_private import Rows


def random_problems(count=2000, dofs=3, rows=7):
    """Stiff, and with bad guesses."""
    rng = np.random.default_rng(0)
    root, jacobian = rng.normal(size=(count, dofs, dofs)), rng.normal(size=(count, rows, dofs))
    force, guess = 10 * rng.normal(size=(2, count, dofs))
    stiffness, target = 10 ** rng.uniform(0, 3, (count, rows)), rng.normal(size=(count, rows))
    return root @ root.mT + np.eye(dofs), force, Rows(jacobian, stiffness, target), guess


def cycling_problems():
    """Three stiff limits on strongly coupled joints, from each of the eight guesses."""
    mass, force = np.array([[4.0, 5, -5], [5, 9, -5], [-5, -5, 7]]), np.array([-2.0, -1, 3])
    problem = jax.tree.map(lambda x: np.stack([x] * 8), (mass, force, Rows(-np.eye(3), np.full(3, 1e4), np.zeros(3))))
    return *problem, np.array(list(itertools.product([-1.0, 1.0], repeat=3)))


def misses(mass, force, rows, guess):
    """How often the solver misses the minimum that trying every set of pushing rows finds."""
    exact = np.full(force.shape, np.nan)
    for pushing in itertools.product([False, True], repeat=rows.target.shape[1]):
        weighted = rows.jacobian.mT * (rows.stiffness * pushing)[:, None]
        qacc = np.linalg.solve(mass + weighted @ rows.jacobian, force[..., None] + weighted @ rows.target[..., None])
        consistent = (((rows.jacobian @ qacc)[..., 0] < rows.target) == pushing).all(axis=1)
        exact[consistent] = qacc[consistent, :, 0]
    with jax.enable_x64(True):
        return (~np.isclose(jax.vmap(solver.solve)(mass, force, rows, guess), exact, atol=1e-8).all(axis=1)).sum()


def test_it_ends_on_the_exact_minimum():
    assert misses(*random_problems()) == 0


def test_murtys_rule_ends_a_cycle(monkeypatch):
    assert misses(*cycling_problems()) == 0
    monkeypatch.setattr(solver, "_any_so_far", jax.numpy.zeros_like)
    monkeypatch.setattr(solver, "_ROUNDING", 0.0)
    assert misses(*cycling_problems()) > 0


def test_a_problem_that_is_unsolved_at_the_limit_on_rounds_gives_nan(monkeypatch):
    problems = random_problems(200)
    solved = np.asarray(jax.vmap(solver.solve)(*problems))
    monkeypatch.setattr(solver, "BLOCK_ROUNDS", 2)
    monkeypatch.setattr(solver, "ROUNDS_PER_ROW", 0)
    cut_short = np.asarray(jax.vmap(solver.solve)(*problems))
    finished = np.isfinite(cut_short).all(axis=1)
    assert np.isfinite(solved).all() and 10 < finished.sum() < 190
    np.testing.assert_array_equal(cut_short[finished], solved[finished])


def test_rows_that_barely_push_do_not_keep_the_solver_from_ending(monkeypatch):
    """The first rows are placed exactly at the solution, so in float32 rounding decides whether each pushes."""
    mass, force, rows, guess = random_problems(dofs=4, rows=10)
    with jax.enable_x64(True):
        later_rows = jax.tree.map(lambda field: field[:, 4:], rows)
        exact = np.asarray(jax.jit(jax.vmap(solver.solve))(mass, force, later_rows, guess))
    rows.target[:, :4] = np.matvec(rows.jacobian[:, :4], exact)
    found = jax.jit(jax.vmap(solver.solve))(mass, force, rows, guess)
    assert np.abs(found - exact).max() < 1e-2
    monkeypatch.setattr(solver, "_ROUNDING", 0.0)
    assert np.isnan(jax.vmap(solver.solve)(mass, force, rows, guess)).any()


def test_with_friction_loss_the_forces_balance():
    """The cost is strictly convex, so they balance only at its minimum."""
    mass, force, rows, guess = random_problems(dofs=4, rows=9)
    losses = np.random.default_rng(1).uniform(0, 10, (len(force), 5))
    with jax.enable_x64(True):
        qacc = np.asarray(jax.jit(jax.vmap(solver.solve))(mass, force, rows, guess, losses))
    demand = rows.stiffness * (rows.target - np.matvec(rows.jacobian, qacc))
    forces = np.hstack([np.clip(demand[:, :5], -losses, losses), np.maximum(demand[:, 5:], 0)])
    assert 0.1 < np.mean(np.abs(demand[:, :5]) < losses) < 0.9
    np.testing.assert_allclose(np.matvec(mass, qacc), force + np.vecmat(forces, rows.jacobian), atol=1e-6)
