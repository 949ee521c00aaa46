"""Envs that break their own spaces or Gymnasium's protocol, and what their authors are told."""

import contextlib

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple

import jaxrl
from jaxrl.envs import nonfinite, out_of_space
from jaxrl.envs.adapters.gymnasium.instances import Instances
from jaxrl.envs.batched import AutoReset
from jaxrl.envs.observations import Layout
from jaxrl.loop.watch import Watch
from tests.toys import Steady

KEY, ONE, BYTES = jax.random.key(0), Box(0, 1, (1,)), Box(0, 255, (5, 5), np.uint8)


class Scripted(gymnasium.Env):
    """Its reset and its step return what it was made with."""

    action_space = Discrete(2)

    def __init__(self, space=ONE, start=([0], {}), result=([0], 0, False, False, {})):
        self.observation_space, self.start, self.result = space, start, result

    def reset(self, *, seed=None, options=None):
        return self.start

    def step(self, action):
        return self.result


def stepped(*envs):
    """What one step of each gives."""
    instances, slots = Instances(iter(envs).__next__, Layout.from_space(envs[0].observation_space)), [*range(len(envs))]
    instances.reset(slots, np.zeros(len(envs)))
    return instances.step(slots, np.zeros(len(envs), int))


def test_one_number_may_come_in_any_form():
    forms = [1, 1.0, True, np.float16(1), np.ones(1), np.ones((1, 1), int), [1], jnp.ones(())]
    obs, reward, terminated, truncated, _ = stepped(*(Scripted(result=(one, one, one, 0, {})) for one in forms))
    assert obs.tolist() == [[1]] * 8 and reward.tolist() == [1] * 8 and terminated.all() and not truncated.any()


def test_instances_may_write_their_observations_to_one_buffer():
    class Sharing(Scripted):
        buffer = np.zeros(1)

        def step(self, action):
            self.buffer += 0.25
            return self.buffer, 0, False, False, {}

    assert stepped(Sharing(), Sharing())[0].tolist() == [[0.25], [0.5]]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Scripted(result=([0], None, False, False, {})), "the reward None: return one number"),
        (Scripted(result=([0], np.ones(2), False, False, {})), r"the reward array\(\[1., 1.\]\)"),
        (Scripted(result=([0], "1", False, False, {})), "the reward '1'"),
        (Scripted(result=([0], 0, np.ones(2), False, {})), "for `terminated`: return one bool"),
        (Scripted(result=([0], 0, False, {})), r"must return \(observation, reward, terminated, truncated, info\)"),
        (Scripted(result=([0, 0], 0, False, False, {})), r"step gave obs of shape \(2,\), and its space has \(1,\)"),
        (Scripted(result=(None, 0, False, False, {})), "gave None for obs"),
        (Scripted(start=np.zeros(1)), r"reset must return \(observation, info\)"),
        (Scripted(Tuple([Discrete(2)] * 2), start=(0, 1)), r"reset must return \(observation, info\)"),
        (Scripted(Tuple([Discrete(2)] * 2), start=((0,), {})), r"reset gave no obs\.1"),
        (Scripted(Dict(goal=ONE), start=({"gaol": [0]}, {})), r"reset gave no obs\.goal.*gaol"),
        (Scripted(Discrete(2), start=(0.5, {})), "the value 0.5, and its space has only whole numbers"),
        (Scripted(Discrete(2), start=(np.nan, {})), "not finite"),
        (Scripted(BYTES, start=(np.full((5, 5), 0.5), {})), "not whole numbers from 0 to 255, such as 0.5"),
        (Scripted(BYTES, (BYTES.low, {}), (np.full((5, 5), 256), 0, False, False, {})), "such as 256"),
    ],
)
def test_what_a_gymnasium_env_returns_is_checked(env, message):
    with pytest.raises(jaxrl.ConfigError, match=message):
        stepped(env)


@pytest.mark.parametrize(
    ("space", "obs", "message"),
    [
        (Dict(a=ONE), {"a": [0], "b": [0]}, r"gives obs\.b, which the policy will not see"),
        (Tuple([ONE]), ([0], [0]), r"gives obs\.1, which the policy will not see"),
    ],
)
def test_what_would_be_lost_of_an_observation_draws_a_warning(space, obs, message):
    with pytest.warns(UserWarning, match=message):
        stepped(Scripted(space, (obs, {}), (obs, 0, False, False, {})))


def test_one_object_cannot_be_several_instances():
    env = Scripted()
    for envs in ([env, env], [env, Scripted(), env], [gymnasium.wrappers.TimeLimit(env, 3) for _ in range(2)]):
        with pytest.raises(jaxrl.ConfigError, match="the same object more than once"):
            stepped(*envs)


@pytest.mark.parametrize("held", [lambda env: env, lambda env: [gymnasium.wrappers.TimeLimit(env, 3)]])
def test_instances_may_hold_one_env_but_not_step_it(held):
    shared = Scripted()

    class Holder(Scripted):
        def __init__(self, steps_it):
            super().__init__()
            self.inner, self.steps_it = held(shared), steps_it

        def step(self, action):
            return shared.step(action) if self.steps_it else self.result

    for steps_it in (False, True):
        instances = Instances(lambda steps_it=steps_it: Holder(steps_it), Layout.from_space(ONE))
        instances.reset([0, 1, 2], np.zeros(3))
        refused = pytest.raises(jaxrl.ConfigError, match="hold the same object, another env, as `inner`, and step it")
        with contextlib.closing(instances), refused if steps_it else contextlib.nullcontext():
            instances.step([0, 1, 2], np.zeros(3, int))
        assert shared.step(0) == shared.result


@pytest.mark.filterwarnings("ignore:the run folder cannot store env")
def test_one_object_for_training_and_evaluation_is_refused_before_anything_is_written(tmp_path):
    env = Scripted()
    with pytest.raises(jaxrl.ConfigError, match="the same object"):
        jaxrl.Trainer(lambda: env, jaxrl.A2C(hidden=()), num_envs=1).run(tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_check_env_finds_state_that_instances_share():
    class Sharing(Scripted):
        def step(self, action):
            reward, Sharing.last = Sharing.last, float(action)
            return [0], reward, False, False, {}

        def reset(self, *, seed=None, options=None):
            Sharing.last = 0.0
            return self.start

    with pytest.warns(UserWarning) as told:
        jaxrl.check_env(lambda: Sharing(), 20)
    assert "they share some state" in str(told[0].message)


def test_an_env_without_a_space_is_told_so():
    with pytest.raises(jaxrl.ConfigError, match="has no observation_space"):
        jaxrl.Trainer(lambda: Scripted(None))


@pytest.mark.parametrize(
    ("space", "our_physics", "sound"),
    [
        (Box(0, 1e12, (1,)), False, 2),
        (Box(0, np.inf, (1,)), False, 2),
        (ONE, False, 1),
        (Box(0, np.inf, (1,)), True, 1),
    ],
)
def test_a_large_value_counts_as_a_blow_up_only_where_it_is_not_legal(space, our_physics, sound):
    values, limits = np.float32([1, 2e10, 1e30, np.inf, np.nan]), nonfinite.Limits.create(space, our_physics)
    assert limits.allow(values[:, None], np.zeros(5)).tolist() == [index < sound for index in range(5)]
    assert limits.allow(np.zeros((5, 1)), values).sum() == (1 if our_physics else 2)


class Counting(Steady):
    """Shows `first` at the start, and then `stride` more with each step."""

    first: float = 0.0
    stride: float = 1.0
    pay: float = 1.0
    observation_space = Dict(count=Discrete(5), level=Box(0, 10, ()))

    def reset(self, key):
        return 0, {"count": self.first, "level": 0.0}

    def step(self, key, state, action):
        state, timestep = super().step(key, state, action)
        obs = {"count": self.first + self.stride * state, "level": self.pay}
        return state, timestep.replace(obs=obs, reward=self.pay)


def train(**fields):
    """The fields are traced, so all these runs share their programs."""
    algo = jaxrl.A2C(hidden=(), rollout_steps=8, normalize_reward=False)
    return jaxrl.Trainer(Counting(**fields), algo, num_envs=4, total_steps=64, eval_episodes=0).run()


@pytest.mark.filterwarnings("error")
def test_only_an_episodes_last_observation_may_leave_a_discrete_space():
    assert train().metrics["train/return"][0, -1] == 5


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"first": -1.0}, r"obs\.count the value -1, which is outside its space Discrete\(5\)"),
        ({"first": 1.0}, r"obs\.count the value 5, which is outside"),
        ({"stride": 0.5}, r"obs\.count the value 2\.5, which is outside"),
        ({"stride": 3e38}, r"obs\.count the value inf, which is outside"),
        ({"pay": 1e20}, "each of the env's first 32 steps gave an observation or reward that is not finite"),
    ],
)
def test_a_run_ends_at_first_steps_that_it_cannot_learn_from(fields, message):
    with pytest.raises(jaxrl.ConfigError, match=message):
        train(**fields)


def test_a_box_that_is_left_draws_one_warning():
    with pytest.warns(UserWarning, match=r"obs\.level the value 11, which is outside") as told:
        train(pay=11.0)
    assert len(told) == 1


def test_a_discrete_space_that_is_left_late_is_refused_too():
    watch = Watch(jaxrl.A2C(rollout_steps=500), AutoReset(Counting(), 1))
    watch.check_start({"count": np.zeros((1, 1), np.int32), "level": np.zeros((1, 1))})
    strays = np.float32([[out_of_space.NO_STRAY, out_of_space.NO_STRAY, 7]])
    with pytest.raises(jaxrl.ConfigError, match="the value 7"):
        watch.check_chunk({"stray/obs.count": strays, "env/nonfinite": np.zeros((1, 3))}, 3, [False])


def test_first_observations_must_be_finite_and_large_ones_normalised():
    watch = Watch(jaxrl.A2C(normalize_obs=False), AutoReset(Steady(), 1))
    with pytest.raises(jaxrl.ConfigError, match="reset gave obs the value nan"):
        watch.check_start(np.full((1, 1, 1), np.nan))
    with pytest.raises(jaxrl.ConfigError, match=r"as large as 2e\+10.*algo\.normalize_obs=true"):
        watch.check_start(np.full((1, 1, 1), 2e10))


def test_a_later_start_that_is_not_finite_is_counted_and_never_acted_on():
    class Unlucky(Steady):
        def reset(self, key):
            return 0, jnp.full(1, jnp.nan)

    state = jax.jit(AutoReset(Steady(), 2).reset)(KEY)
    state, _, ended = jax.jit(AutoReset(Unlucky(length=1), 2).step)(KEY, state, np.zeros((2, 1), np.float32))
    assert ended.nonfinite_start.all() and np.isfinite(state.obs).all()


class Gusty(Steady):
    calm: float = 0.0
    wind: float = 0.0

    def step(self, key, state, action):
        return super().step(key, state, action + (self.wind if self.wind else self.calm))


class Fenced(Steady):
    fence: float = 2.0

    @property
    def action_space(self):
        return Box(-self.fence, self.fence, (1,))


@pytest.mark.parametrize(
    ("env", "message"), [(Gusty(), "env's step needs .* field `wind` at"), (Fenced(), "space .* field `fence` at")]
)
def test_a_traced_field_of_an_env_is_named(env, message):
    with pytest.raises(jaxrl.ConfigError, match=rf"{message} .*test_faulty_envs\.py, line \d+"):
        jaxrl.Trainer(env).run()


def test_an_evaluation_tells_of_observations_outside_their_space():
    policy = train().policy()
    with pytest.warns(UserWarning, match=r"obs\.count the value 6, which is outside"):
        jaxrl.evaluate(policy, Counting(first=2.0), eval_episodes=1)
