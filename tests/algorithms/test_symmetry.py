"""PPO's use of an env's mirror, against closed-form values and on a task that cannot be learned without it."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from jax.flatten_util import ravel_pytree

import jaxrl
from jaxrl import parts
from tests.toys import Aim, assert_same, small_trainer

KEY = jax.random.key(0)


class OneSided(jaxrl.Env):
    """Pays for the action 0.5 x, but only ever shows an x above 0. Only the mirror tells what to do for the others."""

    observation_space = action_space = spaces.Box(-2, 2, (1,))

    def reset(self, key):
        x = jax.random.uniform(key, (1,), minval=0.8, maxval=1.2)
        return x, x

    def step(self, key, x, action):
        return x, jaxrl.TimeStep(x, -jnp.square(action - x / 2).sum(), True, False)

    def mirror_obs(self, obs):
        return -obs

    def mirror_action(self, action):
        return -action


class Unmirrored(OneSided):
    mirror_obs = mirror_action = None


class Limbs(jaxrl.Env):
    """Has every kind of part that weights can be tied for. Its values are lopsided, and it is never stepped."""

    observation_space = spaces.Dict(
        left=spaces.Box(-9, 9, (2,)),
        right=spaces.Box(-9, 9, (2,)),
        stance=spaces.Discrete(3, start=-1),
        secret=spaces.Tuple([spaces.Box(-9, 9, (3,)), spaces.MultiBinary(2)]),
    )
    action_space = spaces.Box(-1, 1, (4,))
    reset = step = None

    def mirror_obs(self, obs):
        flip, (speed, touch) = jnp.array([1, -1]), obs["secret"]
        secret = speed * jnp.array([1, -1, 1]), touch[..., ::-1]
        return {"left": obs["right"] * flip, "right": obs["left"] * flip, "stance": -obs["stance"], "secret": secret}

    def mirror_action(self, action):
        return action[..., jnp.array([1, 0, 2, 3])] * jnp.array([-1, -1, 1, -1])


class Switches(Limbs):
    action_space = spaces.MultiDiscrete([3, 2, 3], start=[1, 0, 1])

    def mirror_action(self, action):
        return jnp.stack([4 - action[..., 2], 1 - action[..., 1], 4 - action[..., 0]], axis=-1)


class Linear(nn.Module):
    @nn.compact
    def __call__(self, obs):
        out = nn.Dense(2)(obs)
        return jaxrl.Gaussian(out[:, :1], self.param("log_std", nn.initializers.zeros, (1,))), out[:, 1]


class Remembering(nn.Module):
    memory_size: int = 1

    @nn.compact
    def __call__(self, obs, memory):
        return Linear()(obs), memory


def limbs_rollout(env, state, steps=4, envs=8):
    rng, shape = np.random.default_rng(0), (steps, envs)
    secret = np.float32(rng.normal(1, 2, (*shape, 3))), np.float32(rng.integers(0, 2, (*shape, 2)))
    left, right = np.float32(rng.normal([[[[3, 1]]], [[[0, 2]]]], 1, (2, *shape, 2)))
    obs = {"left": left, "right": right, "stance": np.int32(rng.integers(-1, 2, shape)), "secret": secret}
    choices = parts.Spec.of(env, envs).action_choices
    action = np.int32(rng.integers(0, choices, (*shape, 3))) if choices else np.float32(rng.normal(size=(*shape, 4)))
    memory = state.policy.first_memory(envs)
    extras = {"log_prob": jnp.full(shape, -4.0), "memory": None if memory is None else jnp.stack([memory] * steps)}
    never = np.zeros(shape, bool)
    return parts.Transition(obs, action, extras, np.float32(rng.normal(size=shape)), obs, never, never)


@pytest.mark.headline
@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Limbs(), {"hidden": (6, 5), "activation": "elu", "actor_obs": ("right", "stance", "left")}),
        (Switches(), {"hidden": (4,), "memory_size": 3, "sequence_steps": 2, "optimizer": "optax:adamw"}),
        (Switches(), {"hidden": (5, 4), "layer_norm": True}),
    ],
)
def test_tied_weights_give_mirrored_actions_and_equal_values_after_lopsided_data(env, settings):
    algo = jaxrl.PPO(rollout_steps=4, batch_size=16, epochs=2, lr=0.05, normalize_obs=True, **settings)
    first = jax.jit(lambda: algo.init(KEY, parts.Spec.of(env, 8)))()
    rollout = limbs_rollout(env, first)
    state, metrics = jax.jit(algo.update)(first, rollout, KEY, 0.0)
    assert metrics["symmetry"] == 1

    @jax.jit
    def outputs(obs, action):
        memory = state.policy.first_memory(8)
        for step in range(4):
            (distribution, value), memory = state.policy.recall(jax.tree.map(lambda x, t=step: x[t], obs), memory)
        return distribution.log_prob(action[-1]), value

    mirrored = state.symmetry.mirrored(rollout, state.policy)
    low = state.policy.to_env.low if isinstance(env, Switches) else 0
    assert_same(
        (mirrored.obs, mirrored.action), (env.mirror_obs(rollout.obs), env.mirror_action(rollout.action + low) - low)
    )
    here, there = outputs(rollout.obs, rollout.action), outputs(mirrored.obs, mirrored.action)
    np.testing.assert_allclose(here, there, atol=1e-5)
    assert np.std(here, axis=1).min() > 0.01

    both = np.concatenate([rollout.obs["left"], mirrored.obs["left"]]).reshape(-1, 2)
    np.testing.assert_allclose(state.policy.obs_moments["left"].mean, both.mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose(state.policy.obs_moments["left"].var, both.var(axis=0), rtol=1e-5)


@pytest.mark.parametrize("method", ["weights", "data"])
def test_one_gradient_step_of_a_linear_policy_has_its_closed_form(method):
    """With mean = w x + b, from 0, the mirror leaves the gradient of w, mean(A a x), and cancels that of b."""
    algo = jaxrl.PPO(
        hidden=(), rollout_steps=1, batch_size=2, epochs=1, lr=0.1, max_grad_norm=1e3, normalize_advantage=False
    ).replace(optimizer="optax:sgd", symmetry=method)
    state = algo.init(KEY, parts.Spec.of(OneSided(), 2))
    state = state.replace(policy=state.policy.replace(params=jax.tree.map(jnp.zeros_like, state.policy.params)))
    x, a, reward = np.float32([[[1], [2]]]), np.float32([[[0.5], [-1]]]), np.float32([[3, 1]])
    extras, ended = {"log_prob": jax.scipy.stats.norm.logpdf(a[..., 0])}, np.ones((1, 2), bool)
    state, _ = jax.jit(algo.update)(state, parts.Transition(x, a, extras, reward, x, ended, ~ended), KEY, 0.0)
    actor, critic = (state.policy.params["params"][name]["Dense_0"] for name in ("actor", "critic"))
    found = [layer[name].item() for layer in (actor, critic) for name in ("kernel", "bias")]
    np.testing.assert_allclose(found, [0.1 * (3 * 0.5 * 1 + 1 * -1 * 2) / 2, 0, 0, 0.1 * (3 + 1) / 2], atol=1e-7)


def one_sided_run(env=None, out=None, **settings):
    algo = {"lr": 0.01, "symmetry": settings.pop("symmetry", "auto")}
    return small_trainer(env or OneSided(), algo, **{"total_steps": 20_480, "eval_episodes": 0} | settings).run(out)


@pytest.fixture(scope="module")
def untied(tmp_path_factory):
    folder = tmp_path_factory.mktemp("untied") / "run"
    return folder, one_sided_run(Unmirrored(), folder)


@pytest.mark.parametrize("method", ["auto", pytest.param("data", marks=pytest.mark.headline)])
def test_the_side_that_is_never_seen_is_learned_only_with_the_mirror(method, untied, tmp_path):
    one_sided_run(out=tmp_path / "run", symmetry=method)
    sides = np.float32([[1], [-1]])
    np.testing.assert_allclose(jaxrl.load(tmp_path / "run")(sides), sides / 2, atol=0.05)
    seen, unseen = untied[1].policy()(sides)[:, 0]
    assert abs(seen - 0.5) < 0.05 < 0.2 < abs(unseen + 0.5)


@pytest.mark.headline
def test_off_gives_the_bits_of_an_env_with_no_mirror(untied):
    assert_same(one_sided_run(symmetry="off").policy(), untied[1].policy())


@pytest.mark.slow
def test_weights_that_were_learned_without_the_mirror_are_not_spoilt_by_tying(untied):
    with pytest.warns(UserWarning, match="not tied to the env's mirror"):
        tuned = one_sided_run(init_from=untied[0], total_steps=512)
    assert not tuned.metrics["train/symmetry"].any()
    assert abs(tuned.policy()(np.ones(1))[0] - 0.5) < 0.1
    with pytest.raises(jaxrl.ConfigError, match="not tied to the env's mirror: use"):
        one_sided_run(init_from=untied[0], symmetry="weights")


@pytest.mark.slow
def test_a_run_resumes_as_it_was_after_its_env_has_gained_a_mirror(tmp_path, monkeypatch):
    def run(steps, **settings):
        return small_trainer(Unmirrored(), {"anneal_lr": False}, total_steps=steps, **settings)

    whole = run(1024).run().policy()
    run(512).run(tmp_path / "run")
    for name in ("mirror_obs", "mirror_action"):
        monkeypatch.setattr(Unmirrored, name, getattr(OneSided, name))
    jax.clear_caches()
    resumed = run(1024, resume=tmp_path / "run").run()
    assert not resumed.metrics["train/symmetry"][:, -1].any()
    np.testing.assert_allclose(ravel_pytree(resumed.policy())[0], ravel_pytree(whole)[0], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"num_devices": 2}, {"num_seeds": 2}])
def test_weights_stay_tied_on_two_devices_and_in_a_population(settings):
    assert one_sided_run(total_steps=1024, **settings).metrics["train/symmetry"].all()


def test_auto_takes_the_first_method_that_suits_the_network():
    def chosen(env, **settings):
        return jax.eval_shape(lambda: jaxrl.PPO(**settings).init(KEY, parts.Spec.of(env, 1))).symmetry

    assert chosen(OneSided()).ties_weights
    assert not chosen(OneSided(), network=Linear()).ties_weights
    assert not chosen(Limbs(), actor_obs=("left",)).ties_weights
    assert chosen(Unmirrored()) is chosen(OneSided(), symmetry="off") is None
    with pytest.warns(UserWarning, match="mirror is not used"):
        assert chosen(OneSided(), network=Remembering()) is None


@pytest.mark.parametrize(
    ("env", "settings", "words"),
    [
        (Aim(), {"symmetry": "weights"}, "needs an env with a mirror"),
        (Unmirrored(), {"symmetry": "data"}, "needs an env with a mirror"),
        (OneSided(), {"symmetry": "weights", "network": Linear()}, "in a network of your own: use algo.symmetry=auto"),
        (OneSided(), {"symmetry": "data", "memory_size": 2}, "cannot mirror the memory"),
        (Limbs(), {"symmetry": "weights", "critic_obs": ("left",)}, "swaps a key in algo.critic_obs"),
    ],
)
def test_a_method_that_cannot_work_is_refused_before_the_run(env, settings, words):
    with pytest.raises(jaxrl.ConfigError, match=words):
        small_trainer(env, settings)
