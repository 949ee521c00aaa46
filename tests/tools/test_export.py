"""Exported policies, under onnxruntime."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable

import flax.linen as nn
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import jaxrl
from jaxrl.algorithms.base import Spec
from jaxrl.algorithms.policy import Policy
from jaxrl.cli import export as command
from jaxrl.envs.actions import ActionMap
from jaxrl.envs.observations import Layout
from jaxrl.networks.distributions import Point
from jaxrl.networks.recurrent import RecurrentActorCritic
from jaxrl.storage.checkpoint_files import Checkpoint
from jaxrl.storage.checkpoints import checkpoint_folders
from jaxrl.storage.folder import RunFolder
from jaxrl.tools.export import export
from tests.manual import ROOT, blocks
from tests.toys import contents

STORED = ROOT / "tests" / "stored"
VECTOR, FREE = Box(-4, 4, (6,)), Box(-np.inf, np.inf, (1,))
BOUNDED = Box(np.float32([-0.1, 1, -3]), np.float32([0.2, 4, 0]))
HALF_OPEN = Box(np.float32([-np.inf, 0, -np.inf, -0.1]), np.float32([np.inf, np.inf, 0, 0.1]))
NESTED = Dict(
    joints=Box(-2, 2, (2, 3)), goal=Dict(room=Discrete(4, start=2), map=Box(0, 3, (6, 7), np.uint8)), time=Box(0, 1, ())
)


def filled(create, to_env):
    """The policy that `create` would make, with random weights and statistics. Nothing is compiled."""
    random = np.random.default_rng(0)

    def fill(path, leaf):
        if "var" in jax.tree_util.keystr(path[-1:]):  # The smallest make the normaliser clip.
            return np.geomspace(0.02, 9, leaf.size, dtype=leaf.dtype).reshape(leaf.shape)
        spread = np.prod(leaf.shape[:-1]) ** -0.5 if leaf.ndim > 1 else 0.2
        return np.asarray(random.normal(0, spread, leaf.shape), leaf.dtype)

    policy = jax.tree.map_with_path(fill, jax.eval_shape(lambda: create(jax.random.key(0))))
    return policy.replace(to_env=policy.to_env.replace(low=to_env.low, high=to_env.high))


def policy_of(network, observations, actions=FREE):
    layout, to_env = Layout.from_space(observations), ActionMap.create(actions)
    return filled(lambda key: Policy.create(key, network, layout, to_env, False), to_env)


def samples(policy, space, count):
    space.seed(0)
    return policy.layout.map(lambda _, *leaves: np.stack(leaves), *(space.sample() for _ in range(count)))


def runner(policy, path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = onnxruntime.InferenceSession(path, options)
    return lambda obs, **more: model.run(
        None, {part.name: np.float32(part.of(obs)) for part in policy.layout.parts} | more
    )


def assert_close(found, expected):
    assert found.shape == expected.shape and found.dtype == (np.float32 if expected.dtype.kind == "f" else np.int64)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)


def assert_exports(policy, space, tmp_path, count=24):
    made = export(policy, tmp_path / "policy.onnx")
    run, obs = runner(policy, made.path), samples(policy, space, count)
    expected = policy(obs)
    assert len(np.unique(expected, axis=0)) > 1
    for size in (1, 2, count):
        assert_close(*run(jax.tree.map(lambda leaf, size=size: leaf[:size], obs)), expected[:size])
    return made


@pytest.mark.parametrize(
    ("algo", "settings", "observations", "actions"),
    [
        ("PPO", {}, VECTOR, HALF_OPEN),
        ("PPO", {"scale_actions": True}, NESTED, BOUNDED),
        ("PPO", {}, Box(0, 1, (3, 7, 9)), Box(-1, 1, (2, 2))),
        ("A2C", {}, VECTOR, MultiDiscrete([[3, 2], [4, 5]], start=[[0, -1], [7, 2]])),
        ("A2C", {}, Discrete(9, start=-3), Discrete(5, start=-2)),
        ("A2C", {}, Tuple([MultiDiscrete([3, 4], start=[-1, 2]), MultiBinary(3)]), Box(-3, 3, (2,), np.int8)),
        ("SAC", {}, VECTOR, BOUNDED),
        ("TD3", {}, VECTOR, Box(0, 255, (2,), np.uint8)),
        ("SAC", {}, Box(0, 255, (4, 84, 84), np.uint8), BOUNDED),
        ("TD3", {}, Box(0, 255, (40, 52, 3), np.uint8), BOUNDED),
        ("DQN", {}, VECTOR, Discrete(6, start=10)),
        ("TD3", {"layer_norm": True}, Box(0, 1, (7, 9, 3)), BOUNDED),
    ],
)
def test_each_algorithm_acts_as_in_jax(algo, settings, observations, actions, tmp_path):
    algo = getattr(jaxrl, algo)(hidden=(16, 12), normalize_obs=True, **settings)
    policy = filled(lambda key: algo.init(key, Spec(observations, actions, 1)).policy, ActionMap.create(actions))
    assert_exports(policy, observations, tmp_path, 3 if observations.shape == (4, 84, 84) else 24)


def test_the_model_describes_itself_and_has_no_critic(tmp_path):
    spec = Spec(NESTED, HALF_OPEN, 1)
    policy = filled(lambda key: jaxrl.PPO(hidden=(17,)).init(key, spec).policy, ActionMap.create(HALF_OPEN))
    made = export(policy, tmp_path / "new" / "policy.onnx")
    sizes = {"obs.goal.map": ", 6, 7", "obs.goal.room": "", "obs.joints": ", 2, 3", "obs.time": ""}
    assert made.inputs == {name: f"float32 [batch{rest}]" for name, rest in sizes.items()}
    assert made.outputs == {"action": "float32 [batch, 4]"}
    assert json.loads(made.metadata["action"])["low"][:3] == [None, 0, None]
    assert json.loads(made.metadata["observation"])["obs.goal.room"] == {"kind": "discrete", "low": 2, "high": 5}
    model = onnx.load(made.path)
    assert (model.ir_version, [one.version for one in model.opset_import]) == (8, [17])
    assert [one.dims for one in model.graph.initializer if one.dims[:1] == [17]] == [[17, 4]]


class Own(nn.Module):
    """Acts with all that `function` gives, so that no error can hide."""

    function: Callable

    @nn.compact
    def __call__(self, obs):
        parts = [jnp.float32(part).reshape(len(obs), -1) for part in self.function(obs)]
        return (Point(jnp.concatenate(parts, axis=1)),)


def layers(x):
    y = nn.LayerNorm()(nn.Dense(8)(x))
    names = "relu tanh elu gelu silu softplus leaky_relu sigmoid softmax log_softmax selu relu6 hard_tanh glu"
    yield from (getattr(nn, name)(4 * y) for name in names.split())
    yield from (nn.gelu(y, approximate=False), jax.nn.mish(y), y + nn.Dense(8)(y), nn.RMSNorm()(y))
    yield nn.MultiHeadDotProductAttention(2)(y.reshape(-1, 2, 4))
    yield nn.Embed(5, 3)(jnp.abs(x[:, :2]).astype(int))
    yield nn.remat(nn.Dense)(2)(nn.Dropout(0.5, deterministic=True)(y))


def convolutions(image):
    x = nn.Conv(4, (3, 2), strides=(2, 1))(image)
    yield from (x, nn.GroupNorm(2)(x), x.mean((1, 2)))
    yield nn.Conv(6, (2, 2), padding=((1, 0), (0, 2)), kernel_dilation=2, feature_group_count=2)(x)
    yield nn.Conv(2, (3,), padding="CIRCULAR")(x)
    yield nn.max_pool(x - 1, (3, 2), (2, 2), "SAME")
    yield nn.avg_pool(x, (2, 3), (1, 2), "SAME", count_include_pad=False)
    yield jax.lax.reduce_window(x, jnp.inf, jax.lax.min, (1, 2, 1, 2), (1, 1, 2, 1), "SAME", None, (1, 2, 1, 1))


def arithmetic(x):
    small, whole, positive = x / 5, (3 * x).astype(int), x > 0
    yield from (one(small) for one in (jnp.sin, jnp.cos, jnp.tan, jnp.asin, jnp.acos, jnp.atan, jnp.log1p, jnp.square))
    yield from (one(x) for one in (jnp.floor, jnp.ceil, jnp.round, jnp.sign))
    yield from (small**3, (small + 2) ** -2, (small + 1) ** small, jnp.log(small + 1), jax.lax.erf(x), x % 1.5)
    yield from (whole // 2, whole % 3, jax.lax.clamp(-1.0, x, 2.0), jnp.isfinite(jnp.log(x)), jnp.sqrt(small + 1))
    yield from (positive & (x <= 2), positive ^ (x >= 1), ~positive | (whole != 1), positive > (x < 2))
    yield from (jnp.where(x < 1, positive, x > 3), jax.lax.select_n(whole % 3, x, -x, small))
    yield from (small.prod(1), x.min(1), x.argmin(1), positive.argmax(1), positive[:, :2].any(1), (x < 3).all(1))
    yield from (small.cumsum(1), jax.lax.cumsum(small, 1, reverse=True), x.sum(()))
    yield jax.vmap(lambda row: jax.lax.cond(row.sum() > 0, jnp.sin, jnp.cos, row))(x)
    yield jnp.einsum("bij,bkj->kbi", small.reshape(-1, 2, 3), small.reshape(-1, 2, 3)).swapaxes(0, 1)


def indexing(x):
    grid, index = x.reshape(-1, 2, 3), (2 * x).astype(int)  # Some indices lie beyond each end.
    yield from (x[:, 1::2], x[:, ::-1], x[:, -1], x[:, np.array([4, 0, 4])], grid[:, np.array([1, 0]), 1:])
    yield from (jnp.take_along_axis(x, index, 1, mode="clip"), jax.vmap(lambda g, i: g[i[:2], i[2:4]])(grid, index))
    yield jax.vmap(lambda g, i: jnp.take(g, i, 1, fill_value=9))(grid, index)
    yield jnp.take(jnp.arange(12.0).reshape(4, 3), index, 0, fill_value=-1)
    yield jax.vmap(lambda g, i: jax.lax.dynamic_slice_in_dim(g, i[0], 2, 1))(grid, index)
    yield jax.lax.dynamic_slice_in_dim(grid, jnp.int32(5), 2, 2)
    yield from (jnp.pad(grid, ((0, 0), (1, 0), (0, 2)), constant_values=3), jnp.pad(x, ((0, 0), (2, 1)), "reflect"))
    yield from (jnp.tile(grid, (1, 2, 1)), jnp.repeat(x, 2, 1), jnp.roll(x, 2, 1), jnp.ones_like(x))
    yield from (jnp.stack(jnp.unstack(grid, axis=2), 1), jax.lax.reshape(grid, (len(x), 6), (0, 2, 1)))
    yield from (*jnp.split(x, [1, 4], 1)[::-1], jax.lax.stop_gradient(x))


@pytest.mark.parametrize("function", [layers, convolutions, arithmetic, indexing])
def test_a_network_of_ones_own(function, tmp_path):
    space = Box(0, 1, (7, 6, 3)) if function is convolutions else VECTOR
    assert_exports(policy_of(Own(function), space), space, tmp_path)


class Cells(nn.Module):
    memory_size: int = 12

    @nn.compact
    def __call__(self, obs, memory):
        first, *second = jnp.split(memory, 3, axis=1)
        first, x = nn.GRUCell(4)(first, obs)
        second, x = nn.OptimizedLSTMCell(4)(tuple(second), x)
        return (Point(nn.LSTMCell(4)(second, x)[1]),), jnp.concatenate([first, *second], axis=1)


@pytest.mark.parametrize("network", [RecurrentActorCritic((8,), (4,), (), 12), Cells()], ids=["ours", "flax"])
def test_a_recurrent_policy_carries_its_memory(network, tmp_path):
    policy = policy_of(network, VECTOR, HALF_OPEN)
    made = export(policy, tmp_path / "policy.onnx")
    assert made.inputs["memory"] == made.outputs["next_memory"] == "float32 [batch, 12]"
    run, theirs, ours = runner(policy, made.path), np.zeros((3, 12), np.float32), policy.first_memory(3)
    for obs in samples(policy, VECTOR, 60).reshape(20, 3, 6):
        alone, _ = run(obs[:1], memory=theirs[:1])
        (found, theirs), (expected, ours) = run(obs, memory=theirs), policy.step(obs, ours)
        for pair in ((found, expected), (alone, expected[:1]), (theirs, ours)):
            assert_close(*pair)


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (jnp.sort, "`sort`"),
        (lambda x: jax.lax.fori_loop(0, 3, lambda _, y: y * x, x), "`scan`"),
        (lambda x: nn.ConvTranspose(1, (2,), (2,))(x[..., None]), "transposed"),
        (lambda x: jax.lax.conv(x[:, None], x[:, None, :2], (1,), "SAME"), "depends on the observation"),
        (lambda x: x.astype(jnp.bfloat16), "type bfloat16"),
        (lambda x: x.astype(int) & 1, "`and` on the bits"),
        (lambda x: jax.lax.pad(x, 0.0, ((0, 0, 0), (0, 0, 1))), "`pad` between"),
        (jax.lax.round, "`round`"),
        (lambda x: jax.pure_callback(np.sin, jax.ShapeDtypeStruct(x.shape, x.dtype), x), "pure_callback"),
    ],
)
def test_what_cannot_be_converted_is_named(function, name, tmp_path):
    with pytest.raises(jaxrl.ConfigError, match=f"^cannot export [^\n]*{name}[^\n]*$"):
        export(policy_of(Own(lambda x: [function(x)]), VECTOR), tmp_path / "policy.onnx")
    assert not contents(tmp_path)


def python(code, cwd):
    """Runs it where JAX cannot be imported."""
    words = [sys.executable, "-c", f"import sys; sys.modules['jax'] = None\n{code}"]
    return subprocess.run(words, cwd=cwd, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True, text=True)


def test_the_manuals_example_earns_the_same_return_without_jax(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert command.main([str(STORED / "format-2")]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "Wrote policy.onnx: the last policy of sac on pendulum, at step 320",
        "  input   obs     float32 [batch, 3]",
        "  output  action  float32 [batch, 1]",
    ]
    played = python(*blocks("docs/export.md", "python"), tmp_path)
    assert played.returncode == 0, played.stderr
    policy, env, total = jaxrl.load(STORED / "format-2"), gymnasium.make("Pendulum-v1"), 0.0
    obs, _ = env.reset(seed=0)
    for _ in range(200):
        obs, reward, *_ = env.step(policy(obs))
        total += reward
    assert float(played.stdout) == pytest.approx(total, rel=1e-5)


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """Halfway through writing a checkpoint. Member 1 leads, and the best policies are not the last."""
    run = shutil.copytree(STORED / "format-2-sweep", tmp_path_factory.mktemp("runs") / "sweep")
    (folder,) = checkpoint_folders(run)
    checkpoint = folder.latest()
    for record in checkpoint.record.members:
        record.eval_return, record.best_return, record.best_step = float(record.member), 5.0, 256
    best = checkpoint.last.replace(params=jax.tree.map(lambda leaf: 2 * leaf, checkpoint.last.params))
    folder.write(Checkpoint(checkpoint.record, checkpoint.last, best))
    (folder.path / "640.partial").mkdir()
    return run


@pytest.mark.parametrize(
    ("words", "checkpoint", "member", "said"),
    [
        ([], "last", 1, "step 512\nMember 1, the first seed of the best setting: algo.lr=0.01 seed=0\n"),
        (["member=0", "checkpoint=best"], "best", 0, "step 256\nMember 0: algo.lr=0.001 seed=0\n"),
    ],
    ids=["default", "chosen"],
)
def test_a_sweep_that_is_being_written_is_only_read(sweep, words, checkpoint, member, said, tmp_path, capsys):
    out, before = tmp_path / "policy.onnx", contents(sweep)
    out.write_text("an older export")
    with RunFolder(sweep).locked():
        command.main([str(sweep), f"out={out}", *words])
    assert contents(sweep) == before and said in capsys.readouterr().out
    policy = jaxrl.load(sweep, checkpoint, member)
    assert_close(*runner(policy, out)(np.eye(11)), policy(np.eye(11)))


def test_format_1_gives_the_actions_that_it_gave_then(tmp_path):
    made = export(STORED / "format-1", tmp_path / "policy.onnx", checkpoint="best")
    assert made.metadata.items() >= {"env": "hopper", "algo": "ppo", "checkpoint": "best", "step": "6144"}.items()
    (found,) = onnxruntime.InferenceSession(made.path).run(None, {"obs": np.eye(11, dtype=np.float32)})
    assert_close(found, np.array(json.loads((STORED / "format-1-actions.json").read_text())))


def test_bad_input_is_refused_before_jax_is_imported(tmp_path):
    run = str(STORED / "format-2")
    (tmp_path / "folder.onnx").mkdir()
    (tmp_path / "file").touch()
    cases = {
        "did you mean `member`": [run, "membr=1"],
        "takes one run folder": [],
        "holds no run": ["nowhere"],
        "ends in .onnx": [run, f"out={run}/config.yaml"],
        "is a folder": [run, "out=folder.onnx"],
        "cannot write": [run, "out=file/policy.onnx"],
    }
    code = f"""from jaxrl.cli.main import main
print([main(["export", *words]) for words in {list(cases.values())}], main(["export", "--help"]))
sys.modules["onnx"] = None
main(["export", {run!r}])"""
    result = python(code, tmp_path)
    assert result.stdout.startswith("usage: jaxrl export") and result.stdout.endswith(f"{[2] * len(cases)} 0\n")
    for expected, line in zip([*cases, "needs the extra `export`"], result.stderr.splitlines(), strict=True):
        assert expected in line
    assert sorted(path.name for path in tmp_path.iterdir()) == ["file", "folder.onnx"]


def test_a_policy_that_is_not_there_is_refused(tmp_path):
    run, out = STORED / "format-2-sweep", tmp_path / "policy.onnx"
    shutil.copy(run / "config.yaml", tmp_path)  # A run before its first checkpoint.
    for source, settings, message in [
        (tmp_path, {}, "holds no policy"),
        (run, {"member": 2}, "no member 2"),
        (run, {"checkpoint": "bset"}, "did you mean `best`"),
        (jaxrl.load(run), {"member": 1}, "are for a run folder"),
    ]:
        with pytest.raises(jaxrl.ConfigError, match=message):
            export(source, out, **settings)
    assert not out.exists()
