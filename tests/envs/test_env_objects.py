"""Other libraries' JAX envs as objects, each stepped beside the package's own."""

import warnings

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnax.environments.spaces import gymnax_space_to_gym_space
from gymnax.wrappers.purerl import FlattenObservationWrapper, GymnaxWrapper, LogWrapper

import jaxrl
from jaxrl import ConfigError, parts
from jaxrl.envs import loading
from jaxrl.envs.adapters import foreign, objects
from jaxrl.envs.adapters.gymnax import _converted
from tests.toys import assert_same, small_trainer

KEY = jax.random.key(0)
RAW_KEY = jax.random.key_data(KEY)


def adapted(given, **options):
    with warnings.catch_warnings(action="ignore"):
        return objects.adapted(given, options, "it")


def keys(count):
    return jax.random.split(jax.random.key(1), count)


def legal(key, mask):
    return jax.random.categorical(key, jnp.where(mask, 0.0, -jnp.inf))


def cartpole(limit: int = 500):
    env, params = gymnax.make("CartPole-v1")
    return env, params.replace(max_steps_in_episode=limit)


class Doubled(GymnaxWrapper):
    def step(self, key, state, action, params=None):
        obs, state, reward, *rest, info = self._env.step(key, state, action, params)
        return obs, state, 2 * reward, *rest, info | {"own": {"reward": reward}, "vector": jnp.ones(2)}


class Illegal(jaxrl.PPO):
    """Logs how many of a rollout's actions the mask forbade."""

    def update(self, state, rollout, key, progress):
        allowed = jnp.take_along_axis(rollout.obs["action_mask"], rollout.action[..., None], -1)
        state, metrics = super().update(state, rollout, key, progress)
        return state, metrics | {"illegal": (allowed == 0).sum()}


def test_gymnaxs_object_and_pair_train_as_its_name_does():
    named = small_trainer("gymnax/CartPole-v1").run().policy().params
    for given in (cartpole()[0], cartpole()):
        assert_same(small_trainer(given).run().policy().params, named)


def test_a_pairs_parameters_and_a_setting_both_reach_the_env():
    policy = small_trainer(cartpole()).run().policy()
    for score in (
        jaxrl.evaluate(policy, cartpole(3), eval_episodes=2),
        jaxrl.evaluate(policy, cartpole()[0], eval_episodes=2, **{"env.max_episode_steps": 3}),
    ):
        assert score.lengths.tolist() == [3, 3] and not score.terminated.any()
    with pytest.raises(ConfigError, match=r"env\.gravty.*env\.gravity"):
        jaxrl.Trainer(cartpole(), **{"env.gravty": 1})


def test_a_function_that_gives_an_object_is_stored_and_an_object_is_asked_for_again(tmp_path):
    small_trainer({"name": f"{__name__}:cartpole", "limit": 4}).run(tmp_path / "named")
    assert jaxrl.evaluate(tmp_path / "named").mean == 4
    with pytest.warns(UserWarning, match="store"):
        small_trainer(cartpole(4)).run(tmp_path / "given")
    with pytest.raises(ConfigError, match="give it again"):
        jaxrl.evaluate(tmp_path / "given")
    assert small_trainer(cartpole(4), resume=tmp_path / "given", total_steps=10240).run().summary["steps"] == 10240


def test_a_functions_object_takes_its_parameters_too(tmp_path):
    small_trainer({"name": f"{__name__}:cartpole", "max_episode_steps": 3, "gravity": 1}).run(tmp_path)
    assert jaxrl.evaluate(tmp_path).mean == 3
    with pytest.raises(ConfigError, match=r"did you mean `env\.limit`"):
        jaxrl.Trainer({"name": f"{__name__}:cartpole", "limt": 3})


def test_objects_are_named_by_their_task_their_wrappers_and_their_parameters():
    env, params = gymnax.make("Acrobot-v1")
    names = [objects.name_of(one) for one in ((env, params), FlattenObservationWrapper(env), cartpole(3))]
    assert names == [
        "gymnax:<Acrobot>",
        "gymnax:<Acrobot FlattenObservationWrapper>",
        "gymnax:<CartPole max_steps_in_episode-3>",
    ]
    with pytest.raises(ConfigError, match="needs parameters of the type"):
        jaxrl.Trainer((env, cartpole()[1]))


def test_one_of_our_envs_is_no_other_librarys_whatever_it_has():
    class Sized(type(jaxrl.Trainer("cartpole").env)):
        action_size = 2

    assert objects.name_of(Sized()) is objects.name_of(Sized) is None


def test_check_env_and_make_vec_take_an_object():
    jaxrl.check_env(cartpole(), steps=60)
    ours, named = jaxrl.make_vec(cartpole()[0], 3), jaxrl.make_vec("gymnax/CartPole-v1", 3)
    assert ours.observation_space == named.observation_space
    np.testing.assert_allclose(ours.reset(seed=0)[0], named.reset(seed=0)[0], atol=1e-7)


def test_a_wrapper_is_not_skipped_and_its_last_observation_is_kept():
    env, params = cartpole(3)
    theirs = Doubled(LogWrapper(env))
    ours = adapted((theirs, params))
    state, _ = ours.reset(KEY)
    for time, key in enumerate(keys(3), 1):
        *_, reward, _, truncated, info = theirs.step(key, state, 1, params)
        state, step = ours.step(key, state, jnp.int32(1))
        np.testing.assert_array_equal(step.obs, info["final_observation"])
        assert (step.reward, step.truncated, step.terminated) == (reward, truncated, False) == (2, time == 3, False)
    assert step.metrics["own/reward"] == 1 and "vector" not in step.metrics
    flat = adapted(FlattenObservationWrapper(gymnax.make("Breakout-MinAtar")[0]))
    assert flat.observation_space.shape == (400,)


def test_a_subclass_with_its_own_step_is_not_skipped():
    class Costly(type(cartpole()[0])):
        def step(self, key, state, action, params=None):
            obs, state, reward, *rest = super().step(key, state, action, params)
            return obs, state, reward - 5, *rest

    env = adapted(Costly())
    assert env.step(KEY, env.reset(KEY)[0], jnp.int32(0))[1].reward == -4


@pytest.mark.parametrize("name", ["Pendulum-v1", "Catch-bsuite", "Freeway-MinAtar", "FourRooms-misc", "Reacher-misc"])
def test_spaces_are_converted_as_gymnax_does(name):
    env, params = gymnax.make(name)
    for space in (env.observation_space(params), env.action_space(params)):
        assert _converted(space) == gymnax_space_to_gym_space(space)


def test_two_objects_of_one_class_in_a_sweep_stay_apart():
    sweep = [{"env": cartpole(3), "seed": 0}, {"env": cartpole(5), "seed": 1}]
    members = small_trainer(None, sweep=sweep, total_steps=256).run().summary["members"]
    assert [member["eval_return"] for member in members] == [3, 5]


@pytest.mark.parametrize("given", [3, object(), lambda: {"reset": 1}])
def test_an_object_that_fits_nothing_is_told_what_does(given):
    with pytest.raises(ConfigError, match=r"gymnax's interface.*brax, Playground, Jumanji or Pgx.*VectorEnv"):
        jaxrl.Trainer(given)


@pytest.mark.headline
def test_craftax_steps_as_its_own_and_its_time_limit_truncates():
    theirs = pytest.importorskip("craftax.craftax_env").make_craftax_env_from_name("Craftax-Classic-Symbolic-v1", True)
    params = theirs.default_params.replace(max_timesteps=6)
    ours = adapted((theirs, params))
    assert ours.observation_space.shape == (1345,) and ours.action_space == spaces.Discrete(17)
    (state, _), step, own_step = ours.reset(KEY), jax.jit(ours.step), jax.jit(theirs.step_env)
    for time, key in enumerate(keys(6), 1):
        obs, _, reward, done, info = own_step(key, state, jnp.int32(time), params)
        state, timestep = step(key, state, jnp.int32(time))
        np.testing.assert_allclose(timestep.obs, obs, atol=1e-6)
        assert (timestep.reward, timestep.truncated, timestep.terminated) == (reward, done, False)
    assert done and timestep.metrics.keys() == info.keys() - {"discount"}


@pytest.mark.parametrize("name", ["2048", "minatar-breakout"])
def test_pgx_steps_as_its_own(name):
    game = pytest.importorskip("pgx").make(name)
    ours, own_step = loading.make_env(f"pgx/{name}", {})[0], jax.jit(game.step)
    (state, obs), theirs, step = ours.reset(KEY), game.init(KEY), jax.jit(ours.step)
    for key in keys(400):
        assert_same(obs, {"observation": theirs.observation, "action_mask": theirs.legal_action_mask})
        action = legal(key, obs["action_mask"])
        theirs, (state, timestep) = own_step(theirs, action, key), step(key, state, action)
        assert (timestep.reward, timestep.terminated) == (theirs.rewards[0], theirs.terminated)
        if (obs := timestep.obs) and theirs.terminated:
            break
    assert theirs.terminated


def test_a_game_for_two_is_refused_with_the_reason():
    with pytest.raises(ConfigError, match=r"2 players.*no self-play"):
        jaxrl.Trainer(pytest.importorskip("pgx").make("tic_tac_toe"))


@pytest.mark.parametrize(
    ("name", "actions"),
    [
        ("Maze-v0", spaces.Discrete(4)),
        ("Minesweeper-v0", spaces.Discrete(100)),  # Its mask is of pairs of a row and a column.
        ("Cleaner-v0", spaces.MultiDiscrete([4, 4, 4])),
    ],
)
def test_jumanji_steps_as_its_own(name, actions):
    jumanji, wrappers = pytest.importorskip("jumanji"), pytest.importorskip("jumanji.wrappers")
    env = jumanji.make(name)
    ours = adapted(wrappers.AutoResetWrapper(env))
    assert ours.action_space == actions
    (state, obs), (theirs, expected) = ours.reset(KEY), env.reset(RAW_KEY)
    step, own_step = jax.jit(ours.step), jax.jit(env.step)
    for key in keys(100):
        assert_same(jax.tree.map(jnp.ravel, obs), jax.tree.map(jnp.ravel, foreign.plain(expected.observation)))
        action = legal(key, obs["action_mask"].reshape(*actions.shape, -1))
        theirs, expected = own_step(theirs, jnp.array(divmod(action, 10)) if name == "Minesweeper-v0" else action)
        state, timestep = step(key, state, action)
        assert (timestep.reward, timestep.terminated) == (expected.reward, expected.last())
        assert timestep.metrics == expected.extras
        if (obs := timestep.obs) and expected.last():
            break
    assert expected.last()


def test_jumanjis_agents_are_refused_until_they_are_a_team():
    jumanji, wrappers = pytest.importorskip("jumanji"), pytest.importorskip("jumanji.wrappers")
    with pytest.raises(ConfigError, match=r"several agents.*MultiToSingleWrapper"):
        jaxrl.Trainer("jumanji/LevelBasedForaging-v0")
    team = wrappers.MultiToSingleWrapper(jumanji.make("LevelBasedForaging-v0"))
    assert adapted(team).action_space == spaces.MultiDiscrete([6, 6])


@pytest.mark.headline
@pytest.mark.optimised
@pytest.mark.parametrize(("name", "at_least"), [("pgx/2048", 2000), ("jumanji/Knapsack-v1", 17)])
def test_a_game_learns_on_the_defaults_with_no_illegal_action(name, at_least, tmp_path):
    """Random legal moves score about 1,100 and 12.5."""
    pytest.importorskip(name.partition("/")[0])
    result = jaxrl.Trainer(name, Illegal()).run(tmp_path / "run")
    assert not result.metrics["train/illegal"].any()
    assert jaxrl.evaluate(tmp_path / "run", eval_episodes=100).mean > at_least


def brax_env(**arguments):
    from brax import envs

    with warnings.catch_warnings(action="ignore"):
        return envs.create("inverted_pendulum", backend="mjx", **arguments)


@pytest.mark.parametrize("arguments", [{"episode_length": 4, "action_repeat": 2}, {"batch_size": 3}])
def test_brax_steps_as_its_own_without_its_reset_and_its_batch(arguments):
    theirs = brax_env(**arguments | {"auto_reset": False, "batch_size": None})
    ours, expected, own_step = adapted(brax_env(**arguments)), theirs.reset(RAW_KEY), jax.jit(theirs.step)
    state, step, action = (
        ours.reset(KEY)[0],
        jax.jit(ours.step),
        jnp.full(1, 0.01 if "batch_size" not in arguments else 1.0),
    )
    while not expected.done:
        expected, (state, timestep) = own_step(expected, action), step(KEY, state, action)
        np.testing.assert_allclose(timestep.obs, expected.obs, atol=1e-5)
        assert timestep.reward == expected.reward and timestep.truncated == expected.info["truncation"]
        assert timestep.terminated == (expected.done and not timestep.truncated)
    assert timestep.truncated == ("episode_length" in arguments)


def test_a_brax_object_trains_as_a_robot_is_stored_and_names_the_faster_way(tmp_path):
    with pytest.warns(UserWarning, match="env=brax/NAME"):
        trainer = small_trainer(f"{__name__}:brax_env", total_steps=512, eval_episodes=2)
    assert trainer._first.settings.stagger
    result = trainer.run(tmp_path / "run")
    with pytest.warns(UserWarning, match="env=brax/NAME"):
        assert jaxrl.evaluate(tmp_path / "run", eval_episodes=2).mean == result.summary["members"][0]["eval_return"]


def playground_env():
    from mujoco_playground import registry

    return registry.load("CartpoleBalance", config_overrides={"impl": "jax", "episode_length": 5})


@pytest.mark.headline
@pytest.mark.filterwarnings("ignore")
def test_playground_steps_as_its_own_and_a_run_of_it_resumes(tmp_path):
    theirs = playground_env()
    ours, expected, own_step = adapted(theirs), theirs.reset(RAW_KEY), jax.jit(theirs.step)
    state, step = ours.reset(KEY)[0], jax.jit(ours.step)
    for time in range(1, 6):
        expected, (state, timestep) = own_step(expected, jnp.ones(1)), step(KEY, state, jnp.ones(1))
        np.testing.assert_allclose([*timestep.obs, timestep.reward], [*expected.obs, expected.reward], atol=1e-6)
        assert timestep.truncated == (time == 5) and timestep.metrics.keys() == expected.metrics.keys()
    small_trainer(f"{__name__}:playground_env", total_steps=256).run(tmp_path)
    assert jaxrl.Trainer(resume=tmp_path, total_steps=512).run().summary["steps"] == 512


def test_a_large_image_gets_the_settings_for_atari_and_a_small_one_does_not():
    def algo(side):
        class Picture(jaxrl.Env):
            observation_space = property(lambda _: spaces.Box(0, 255, (4, side, side), np.uint8))
            action_space = property(lambda _: spaces.Discrete(3))
            reset = step = lambda *_: None

        return jaxrl.Trainer(Picture()).algo

    large = algo(84)
    assert (large.lr, large.clip_range, large.rollout_steps, large.batch_size) == (2.5e-4, 0.1, 128, 256)
    assert isinstance(large, parts.OnPolicy) and large.hidden == () and algo(10).hidden == (64, 64)
