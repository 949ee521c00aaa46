"""`env.frame_stack` and `env.action_repeat`, against Gymnasium's own wrapper and plain loops."""

import warnings

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
import yaml
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation

import jaxrl
from jaxrl.cli.train_help import train_help
from jaxrl.config.request import Request
from jaxrl.envs import loading, placing
from jaxrl.envs.batched import AutoReset
from jaxrl.envs.mirror import Mirror, declared
from jaxrl.envs.observations import Layout
from jaxrl.envs.wrappers.stacking import Stacking
from jaxrl.tools import bench
from jaxrl.tools.evaluate import Scorer
from jaxrl.tools.play import pictures
from jaxrl.trainer.stored_config import document
from tests.toys import Clock, assert_same, small_trainer, stop_at

BOTH = {"env.frame_stack": 3, "env.action_repeat": 2}
SPACE = spaces.Dict(
    {
        "x": spaces.Box(-100, 100, (2,)),
        "pair": spaces.Tuple([spaces.Discrete(9, start=1), spaces.MultiBinary(2)]),
        "action_mask": spaces.MultiBinary(2),
    }
)


def sight(time, place, xp):
    flags = xp.array([time % 2, 1], "int8")
    return {"x": xp.array([time, place], "float32"), "pair": (time + 1, flags), "action_mask": flags}


def mirrored(obs):
    return {**obs, "x": obs["x"] * np.float32([1, -1]), "action_mask": obs["action_mask"][::-1]}


class Walk(jaxrl.Env):
    """Goes left or right and earns the time, until it is three places to the right or seven steps are over."""

    observation_space, action_space = SPACE, spaces.Discrete(2)

    def reset(self, key):
        return (0, 0), sight(0, 0, jnp)

    def step(self, key, state, action):
        time, place = state[0] + 1, state[1] + 2 * action - 1
        return (time, place), jaxrl.TimeStep(sight(time, place, jnp), time, place == 3, time == 7, {"time": time})

    def mirror_obs(self, obs):
        return mirrored(obs)

    def mirror_action(self, action):
        return 1 - action


class HostWalk(gymnasium.Env):
    """The same walk."""

    observation_space, action_space = SPACE, spaces.Discrete(2)
    mirror_obs, mirror_action = Walk.mirror_obs, Walk.mirror_action

    def reset(self, seed=None, options=None):
        self.time = self.place = 0
        return sight(0, 0, np), {}

    def step(self, action):
        self.time, self.place = self.time + 1, self.place + 2 * int(action) - 1
        return sight(self.time, self.place, np), float(self.time), self.place == 3, self.time == 7, {}


class PlainRepeat(gymnasium.Wrapper):
    def __init__(self, env, repeats):
        super().__init__(env)
        self.repeats = repeats

    def step(self, action):
        total = 0
        for _ in range(self.repeats):
            obs, reward, terminated, truncated, info = self.env.step(action)
            total += reward
            if terminated or truncated:
                break
        return obs, total, terminated, truncated, info


def made(source, **values):
    name, given = (source, None) if isinstance(source, str) else ("tests:it", source)
    return loading.make_env(name, values, given)[0]


def with_latest_mask(stack):
    return {**stack, "action_mask": stack["action_mask"][-1]}


@pytest.mark.parametrize(
    ("source", "frames", "repeats", "more"),
    [
        (Walk, 3, 2, {}),
        (Walk(), 2, 1, {}),
        (lambda: Walk(), 1, 4, {}),
        (HostWalk, 3, 2, {}),
        pytest.param(HostWalk, 3, 2, {"workers": 2}, marks=pytest.mark.slow),
    ],
)
def test_a_batch_gives_what_gymnasiums_stack_gives_around_a_plain_loop(source, frames, repeats, more):
    env = made(source, frame_stack=frames, action_repeat=repeats, **more)
    envs, moves = loading.batch(env, 2), np.random.default_rng(0).choice(2, (24, 2), p=[0.3, 0.7]).astype(np.int32)

    def step(state, action):
        state, timestep, _ = envs.step(jax.random.key(0), state, action)
        return state, (timestep, state.obs)

    with loading.session(env):
        played = jax.device_get(jax.jit(lambda: jax.lax.scan(step, envs.reset(jax.random.key(0)), moves)[1])())
        loading.settle(env)
    assert played[0].terminated.any() and played[0].truncated.any()
    for index in range(2):
        theirs = PlainRepeat(HostWalk(), repeats)
        theirs, view = (FrameStackObservation(theirs, frames), with_latest_mask) if frames > 1 else (theirs, dict)
        theirs.reset()
        for time, action in enumerate(moves[:, index]):
            ours, going = jax.tree.map(lambda leaf, at=(time, index): leaf[at], played)
            obs, *outcome, _ = theirs.step(action)
            assert_same(ours.obs, view(obs))
            assert [ours.reward, ours.terminated, ours.truncated] == outcome
            assert_same(going, view(theirs.reset()[0] if any(outcome[1:]) else obs))


def test_metrics_are_the_mean_of_the_steps_that_were_taken():
    env = made(Walk, action_repeat=5)
    _, timestep = jax.jit(env.step)(jax.random.key(0), env.reset(jax.random.key(0))[0], 1)
    assert (timestep.reward, timestep.metrics["time"]) == (6, 2)


class Flicker(Clock):
    """Only its second observation is not finite."""

    def step(self, key, state, action):
        state, timestep = super().step(key, state, action)
        return state, timestep.replace(obs=jnp.where(state == 2, jnp.nan, timestep.obs))


def host_flicker():
    env = gymnasium.make("Pendulum-v1")
    return gymnasium.wrappers.TransformObservation(
        env, lambda obs: obs * (np.nan if env._elapsed_steps == 2 else 1), None
    )


@pytest.mark.parametrize("source", [Flicker, host_flicker])
def test_a_step_that_blows_up_within_a_repeat_ends_the_episode(source):
    envs, key = loading.batch(made(source, action_repeat=3), 1), jax.random.key(0)
    _, timestep, episodes = jax.jit(lambda: envs.step(key, envs.reset(key), jnp.zeros((1, 1))))()
    assert episodes.nonfinite[0] and timestep.truncated[0] and timestep.reward[0] == 0


def test_a_curriculum_gets_the_state_in_which_the_episode_ended():
    class Levels(Clock):
        def next_episode(self, key, state):
            return 0, jnp.float32([10 * state])

    envs, key = AutoReset(made(Levels(length=2), frame_stack=2, action_repeat=3), 1), jax.random.key(0)
    state, timestep, _ = jax.jit(lambda: envs.step(key, envs.reset(key), jnp.zeros((1, 1))))()
    assert (timestep.obs.ravel().tolist(), state.obs.ravel().tolist()) == ([0, 2], [20, 20])


def test_each_repeat_has_its_own_random_numbers():
    class Dice(Clock):
        def step(self, key, state, action):
            state, timestep = super().step(key, state, action)
            return state, timestep.replace(reward=jax.random.normal(key))

    env = made(Dice, action_repeat=4)
    state, keys = env.reset(jax.random.key(0))[0], jax.random.split(jax.random.key(0), 500)
    assert 1.8 < jax.jit(jax.vmap(lambda key: env.step(key, state, jnp.zeros(1))[1].reward))(keys).std() < 2.2


@pytest.mark.parametrize(
    ("shape", "dtype", "stacked", "reference"),
    [
        ((8, 9, 1), np.uint8, (8, 9, 6), lambda frames: np.concatenate(frames, 2)),
        ((10, 10, 4), np.float32, (10, 10, 24), lambda frames: np.concatenate(frames, 2)),
        ((3, 20, 30), np.uint8, (18, 20, 30), np.concatenate),
        ((3, 10, 10), np.uint8, (10, 10, 18), lambda frames: np.concatenate(frames).transpose(1, 2, 0)),
        ((8, 9), np.uint8, (6, 8, 9), np.stack),
        ((6, 5), np.uint8, (6, 5, 6), lambda frames: np.stack(frames, 2)),
        ((2, 3), np.float32, (6, 2, 3), np.stack),
        ((128,), np.uint8, (768,), np.concatenate),
        ((8, 9), np.float32, (432,), np.ravel),
    ],
)
def test_an_image_stays_an_image_and_a_vector_a_vector(shape, dtype, stacked, reference):
    space = spaces.Box(0, 200, shape, dtype, seed=0)
    stacking, frames = Stacking.create(space, 6), [space.sample() for _ in range(6)]
    (before,), (after,) = Layout.from_space(space).parts, Layout.from_space(stacking.space(space)).parts
    assert (after.shape, after.kind, after.dtype, after.high) == (stacked, before.kind, before.dtype, before.high)
    np.testing.assert_array_equal(stack := stacking.join(frames, np), reference(frames))
    assert_same([stacking.frame(stack, index) for index in range(6)], frames)


@pytest.mark.parametrize("source", [Walk, HostWalk])
def test_a_mirror_applies_to_each_frame(source):
    env = made(source, frame_stack=2)
    mirror = Mirror.read(declared(env), env.observation_space, env.action_space)
    stack = jax.tree.map(lambda *frames: np.stack(frames), sight(1, 5, np), sight(2, 6, np))
    image = mirror.obs(jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], with_latest_mask(stack)))
    assert image["x"].tolist() == [[[1, -5], [2, -6]]] and image["pair"][0].tolist() == [[2, 3]]
    assert image["action_mask"].tolist() == [[1, 0]]


class Repeating(Clock):
    action_repeat: int = 1

    def step(self, key, state, action):
        return super().step(key, state + self.action_repeat - 1, action)


def named_argument(action_repeat=1):
    return Repeating(action_repeat=action_repeat)


@pytest.mark.parametrize("source", [Repeating, Repeating(), named_argument])
def test_an_env_keeps_a_setting_of_its_own_and_still_gets_the_other(source):
    env, key = made(source, action_repeat="3", frame_stack="2"), jax.random.key(0)
    _, timestep = env.step(key, env.reset(key)[0], jnp.zeros(1))
    assert (timestep.obs.tolist(), timestep.reward) == ([[0], [3]], 3)


def test_ones_change_nothing():
    assert loading.make_env("cartpole", {"frame_stack": 1, "action_repeat": "1"}) == loading.make_env("cartpole", {})


class Wide(Clock):
    observation_space = spaces.Box(0, 255, (10, 20, 3), np.uint8)


class OnlyMask(Clock):
    observation_space = spaces.Dict({"action_mask": spaces.MultiBinary(2)})


class Misshapen(Clock):
    observation_space = spaces.Box(0, 9, (2,))


@pytest.mark.parametrize(
    ("env", "settings", "words"),
    [
        (Clock, {"env.frame_stack": 0}, "env.frame_stack must be at least 1"),
        (Clock, {"env.frame_stack": 129}, "env.frame_stack must be at most 128"),
        ("gymnasium/Pendulum-v1", {"env.action_repeat": 1.5}, "env.action_repeat must be a whole number"),
        ("gymnasium/Pendulum-v1", {"env.action_repeats": 2}, "did you mean `env.action_repeat`"),
        (Clock, {"frame_stack": 2}, "did you mean `env.frame_stack`"),
        (Clock, {"env.frame_stack": 2, "env.lenght": 2}, "did you mean `env.length`"),
        (Clock, {"env.frame_stack": 2, "physics": "simd"}, "is for MuJoCo tasks"),
        (Wide, {"env.frame_stack": 5}, "use env.frame_stack=3"),
        (OnlyMask, {"env.frame_stack": 2}, "nothing to stack"),
        (Misshapen, BOTH, r"reset gives obs of shape \(1,\), and observation_space has \(2,\)"),
    ],
)
def test_bad_input(env, settings, words):
    with pytest.raises(jaxrl.ConfigError, match=words):
        _ = jaxrl.Trainer(env, **settings).env


def test_help_lists_both():
    assert all(f"  {key}=1 " in train_help(["env=cartpole"]) for key in BOTH)


@pytest.mark.parametrize("name", ["cartpole", "gymnasium/CartPole-v1"])
def test_make_vec_and_another_trainers_env(name):
    env = jaxrl.Trainer(name, **BOTH).env
    ours, plain = jaxrl.make_vec(env, 2, frame_stack=3), jaxrl.make_vec(name, 2)
    first, right = plain.reset(seed=0)[0], np.ones(2, int)
    np.testing.assert_allclose(ours.reset(seed=0)[0], np.stack([first] * 3, 1), atol=1e-7)
    (obs, reward, *_), later = ours.step(right), [plain.step(right)[0] for _ in range(2)]
    np.testing.assert_allclose(obs, np.stack([first, first, later[1]], 1), atol=1e-6)
    assert reward.tolist() == [2, 2] and obs in ours.observation_space


class Paid(Clock):
    """Earns `pay` times the steps so far."""

    pay: float = 1.0

    def step(self, key, state, action):
        state, timestep = super().step(key, state, action)
        return state, timestep.replace(reward=self.pay * timestep.reward)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Returns the folder of a run that was stopped and resumed, its result, and that of an unbroken one."""
    folder, settings = tmp_path_factory.mktemp("run"), {**BOTH, "total_steps": 1024, "checkpoint_every": 256}
    with pytest.raises(ZeroDivisionError):
        small_trainer(Paid(), **settings).run(folder, stop_at(256))
    return folder, jaxrl.Trainer(resume=folder).run(), small_trainer(Paid(), **settings).run()


def test_a_resume_is_exact_and_counts_the_policys_steps(run):
    _, resumed, unbroken = run
    assert_same(resumed.state, unbroken.state)
    assert set(resumed.metrics["train/episode_length"].ravel()) == {3}
    assert set(resumed.metrics["train/return"].ravel()) == {15}


@pytest.mark.parametrize(("key", "value"), [("env.frame_stack", 4), ("env.action_repeat", 3), ("env.action_repeat", 1)])
def test_a_resume_cannot_change_them(run, key, value):
    with pytest.raises(jaxrl.ConfigError, match=f"with {key}={value} in place of {BOTH[key]}: that is another run"):
        jaxrl.Trainer(resume=run[0], **{key: value}).run()


def test_only_our_settings_are_noted_as_wrappers(run):
    assert yaml.safe_load((run[0] / "config.yaml").read_text())["wrappers"] == sorted(BOTH)
    assert document(small_trainer(Repeating, **BOTH)._plan)["wrappers"] == ["env.frame_stack"]
    assert "wrappers" not in document(small_trainer(Repeating, **{"env.action_repeat": 2})._plan)


class Presses(Clock):
    """Earns 1 whenever the action changes."""

    def step(self, key, state, action):
        time, timestep = super().step(key, state[0], action)
        return (time, action[0]), timestep.replace(reward=jnp.float32(action[0] != state[1]))

    def reset(self, key):
        return (0, jnp.float32(9)), jnp.zeros(1)


def test_an_evaluation_stacks_and_repeats_in_another_env_too(run):
    assert jaxrl.evaluate(run[0], eval_episodes=4).mean == 15
    assert jaxrl.evaluate(run[0], Presses(), eval_episodes=1).mean == 3
    assert jaxrl.evaluate(run[0], f"{__name__}:Presses", eval_episodes=1, **{"env.action_repeat": 1}).mean == 5
    with pytest.raises(jaxrl.ConfigError, match=r"with its env\.frame_stack"):
        jaxrl.evaluate(run[1].policy(), Paid())


def test_init_from_needs_the_same_stack(run):
    with pytest.raises(jaxrl.ConfigError, match=r"its env\.frame_stack"):
        small_trainer(Paid(), init_from=run[0]).run()
    result = small_trainer(Paid(), {"lr": 0.0}, init_from=run[0], total_steps=256, **BOTH).run()
    assert_same(result.policy().params, run[1].policy().params)


def test_the_exported_model_takes_the_stack(run, tmp_path):
    exported, stacks = jaxrl.export(run[0], tmp_path / "policy.onnx"), np.float32([[[0], [2], [4]]])
    assert exported.inputs == {"obs": "float32 [batch, 3, 1]"}
    assert (exported.metadata["frame_stack"], exported.metadata["action_repeat"]) == ("3", "2")
    (actions,) = onnxruntime.InferenceSession(exported.path).run(["action"], {"obs": stacks})
    np.testing.assert_allclose(actions, run[1].policy()(stacks), atol=1e-5)


def test_a_float_setting_stays_traced_and_a_stack_can_be_swept():
    sweep = {"env.pay": [1.0, 2.0], "env.frame_stack": [1, 2]}
    populations = small_trainer(Paid(), sweep=sweep, **{"env.action_repeat": 2})._plan.populations
    assert [one.env.observation_space.shape for one in populations] == [(1,), (2, 1)]
    envs = [populations[1].start(member).envs for member in populations[1].members]
    key, stacked = jax.random.key(0), jax.tree.map(lambda *leaves: np.stack(leaves), *envs)
    rewards = jax.jit(jax.vmap(lambda envs: envs.step(key, envs.reset(key), jnp.zeros((16, 1)))[1].reward[0]))(stacked)
    assert rewards.tolist() == [3, 6]


def test_check_env_sees_through_them():
    class Halves(Clock):
        observation_space = spaces.Discrete(9)

        def reset(self, key):
            return 0, jnp.int32(0)

        def step(self, key, state, action):
            state, timestep = super().step(key, state, action)
            return state, timestep.replace(obs=state / 4)

    with pytest.raises(jaxrl.ConfigError, match="outside its space"):
        jaxrl.check_env(jaxrl.Trainer(Halves(), **BOTH).env, steps=4)


@pytest.mark.parametrize("name", ["pendulum", "gymnasium/Pendulum-v1"])
def test_a_film_shows_the_latest_frame_in_real_time(name):
    trainer = small_trainer(name, **BOTH)
    policy = jax.tree.map(lambda leaf: np.ones(leaf.shape, leaf.dtype), trainer._first.shapes.agent.policy)
    policy = policy.replace(to_env=policy.to_env.replace(low=np.float32([-2]), high=np.float32([2])))
    with pictures.renderable(Scorer(name, BOTH).player(policy), (64, 48)) as (moments, dt, frames):
        first, second = next(moments), next(moments)
        assert dt == 0.1 and first.obs.shape == (3,) and not np.array_equal(first.obs, second.obs)
        assert next(frames([second])).size == (64, 48)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "physics", "repeats"),
    [
        ("hopper", "mujoco", 2),
        ("hopper", "simd", 2),
        ("brax/reacher", "mujoco", 2),
        ("playground/CartpoleBalance", "mujoco", 1),
        ("gymnax/Breakout-MinAtar", "auto", 2),
    ],
)
def test_other_suites_match_a_plain_loop(name, physics, repeats):
    """Playground's own `action_repeat` is not ours, so there the plain env repeats too, and is stepped once."""
    own = {"action_repeat": 2} if repeats == 1 else {}
    (env, choices), (plain, _) = (
        placing.place(made(name, **values), physics, "cpu") for values in ({"frame_stack": 3, "action_repeat": 2}, own)
    )
    assert [choice.physics.name for choice in choices] == [physics] * (physics != "auto")
    key, action = jax.random.key(0), np.ones(env.action_space.shape, env.action_space.dtype)
    (state, first), step, total = jax.jit(plain.reset)(key), jax.jit(plain.step), 0
    for _ in range(repeats):
        state, theirs = step(key, state, action)
        total += theirs.reward
    _, ours = jax.jit(lambda: env.step(key, env.reset(key)[0], action))()
    join = np.stack if first.ndim == 1 else lambda frames: np.concatenate(frames, 2)
    np.testing.assert_allclose(ours.obs, join([first, first, theirs.obs]), atol=1e-5)
    np.testing.assert_allclose(ours.reward, total, atol=1e-5)


@pytest.mark.slow
def test_a_sweep_of_repeats_is_resumed_and_each_member_keeps_its_own(tmp_path):
    sweep = {"env.action_repeat": [1, 2], "env.pay": [1.0, 2.0]}
    small_trainer(Paid(), sweep=sweep, total_steps=256, **{"env.frame_stack": 3}).run(tmp_path)
    result = jaxrl.Trainer(resume=tmp_path, total_steps=512).run()
    assert result.metrics["train/return"][:, -1].tolist() == [15, 30, 15, 30]
    assert [jaxrl.evaluate(tmp_path, Presses(), member=member, eval_episodes=1).mean for member in (0, 2)] == [5, 3]


@pytest.mark.slow
def test_bench_and_check_on_a_robot():
    values = {"env": "hopper", "physics": "mujoco", "num_envs": 4, "algo.rollout_steps": 16, "algo.batch_size": 16}
    with warnings.catch_warnings(action="ignore"):
        figures = bench.measure(Request.read(values | BOTH), repeats=1)
    assert figures["physics"] == "mujoco" and figures["train_fps"] > 0
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        jaxrl.check_env({"name": "hopper", "frame_stack": 3, "action_repeat": 2}, steps=100)
