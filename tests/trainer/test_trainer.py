"""The library: `Trainer`, its result and the run folder."""

import json
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.envs.tasks.hopper import Hopper
from jaxrl.loop.programs import Programs
from jaxrl.trainer.recorder import Recorder
from tests.toys import Aim, Steady, assert_same, compiles, rows_of, small_trainer, untimed

pytestmark = pytest.mark.draws
STORED_RUN = Path(__file__).parents[1] / "stored" / "format-1"


def test_it_prints_and_writes_nothing(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    result = small_trainer("hopper").run()
    assert (capfd.readouterr(), list(tmp_path.iterdir())) == (("", ""), [])
    assert (result.summary["device"], result.summary["physics"], result.summary["steps"]) == ("cpu", "simd", 5120)
    assert {values.shape for values in result.metrics.values()} == {(1, 20)}


def test_the_seed_decides_the_run_and_the_chunk_length_does_not(monkeypatch):
    def run(seed):
        return small_trainer("hopper", seed=seed, total_steps=256 * 450).run()

    first, other = run(1), run(2)
    monkeypatch.setattr(Recorder, "next_chunk", lambda _: 1)
    again = run(1)
    assert_same((first.state, untimed(first)), (again.state, untimed(again)))
    assert first.summary["members"] == again.summary["members"] != other.summary["members"]


def test_one_compile_serves_all_chunks_seeds_rates_and_lengths():
    with compiles() as compiled:
        small_trainer(Steady(length=7)).run()
    assert [compiled.count(f"jit({name})") for name in ("_start", "chunk", "_score")] == [1, 1, 1]
    with compiles() as compiled:
        small_trainer(Steady(length=7), {"lr": 0.1, "gamma": 0.5}, seed=3, total_steps=100_000).run()
    assert not compiled


def test_a_run_too_large_for_the_memory_is_refused_before_it_allocates_or_writes(tmp_path):
    """The layer is too wide for a kernel, which would hold only a block of its values at a time."""
    with pytest.raises(jaxrl.ConfigError, match="GB of memory"):
        small_trainer(Steady(), {"rollout_steps": 1024, "hidden": (4096,)}, num_envs=2**18).run(tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_step_keeps_every_type():
    trainer = small_trainer("cartpole")
    state = trainer.init(jax.random.key(0))
    types = [jax.tree.map(jax.typeof, each) for each in (state, trainer.step(state)[0])]
    assert types[0] == types[1] and not any(leaf.weak_type for leaf in jax.tree.leaves(types))


@pytest.mark.parametrize("physics", ["simd", "mujoco"])
def test_init_and_step_run_under_a_users_vmap_and_scan(physics):
    trainer = small_trainer("hopper", physics=physics, total_steps=512, seed=1)

    def train(seed):
        return jax.lax.scan(lambda state, _: trainer.step(state), trainer.init(jax.random.key(seed)), length=2)

    states, metrics = jax.jit(jax.vmap(train))(np.arange(3))
    assert len(np.unique(metrics["train/value_loss"][:, 0])) == 3
    for member, alone in zip(
        *(jax.tree.leaves(s.agent.policy.params) for s in (states, trainer.run().state)), strict=True
    ):
        np.testing.assert_allclose(member[1], alone, atol=1e-4)


@pytest.mark.slow
def test_hopper_trains_on_mjx():
    trainer = small_trainer("hopper", physics="mjx", total_steps=256, eval_episodes=0)
    on_mjx, on_simd = trainer.run(), small_trainer("hopper", total_steps=256).run()
    assert (on_mjx.summary["physics"], on_mjx.summary["members"][0]["eval_return"]) == ("mjx", None)
    np.testing.assert_allclose(on_mjx.metrics["train/value_loss"], on_simd.metrics["train/value_loss"], rtol=1e-2)


def test_auto_says_when_it_passes_over_simd(tmp_path):
    (tmp_path / "sticky.xml").write_text(
        Hopper().model_file.read_text().replace("<option ", '<option noslip_iterations="2" ')
    )

    class Sticky(Hopper):
        @property
        def model_file(self):
            return tmp_path / "sticky.xml"

    with pytest.warns(UserWarning, match="`simd` does not support the no-slip solver"):
        summary = small_trainer(Sticky(), total_steps=256).run().summary
    assert summary["physics"] == "mujoco" and "no-slip" in summary["physics_note"]


@pytest.mark.filterwarnings("ignore:JAX's 64-bit mode is on")
def test_64_bit_mode_changes_nothing():
    expected = small_trainer("hopper").run()
    with jax.enable_x64(True):
        assert_same(small_trainer("hopper").run().state, expected.state)


def test_it_runs_outside_the_main_thread():
    with ThreadPoolExecutor() as pool:
        assert pool.submit(small_trainer(Steady()).run).result().summary["members"][0]["eval_return"] == 5


def test_steps_round_up_and_a_row_with_no_episode_has_no_return(tmp_path):
    seen = []
    result = small_trainer(Steady(length=40), total_steps=700).run(
        tmp_path, lambda progress: seen.append(progress.step)
    )
    assert seen == [256, 512, 768]
    assert [(row["step"], row["train/return"]) for row in rows_of(tmp_path)] == [(256, None), (512, None), (768, 40)]
    np.testing.assert_array_equal(result.metrics["eval/return"], [[np.nan, np.nan, 40]])


@pytest.mark.parametrize("env", ["hopper", "cartpole", Aim()])
def test_a_run_folder_repeats_the_run_and_holds_its_policy(tmp_path, env):
    trainer = small_trainer(env, {"lr": 1e-5}, seed=5)
    result = trainer.run(tmp_path / "run")
    assert json.loads((tmp_path / "run" / "summary.json").read_text()) == result.summary
    assert_same(jaxrl.Trainer(config=tmp_path / "run" / "config.yaml").run().state, result.state)
    policy = jaxrl.load((tmp_path / "run").rename(tmp_path / "moved"))
    obs = np.random.default_rng(0).normal(size=(2, 5, *trainer.env.observation_space.shape))
    np.testing.assert_array_equal(policy(obs), result.policy()(obs))
    assert trainer.env.action_space.contains(policy(100 * obs[0, 0]))
    with pytest.raises(ValueError, match="takes obs of shape"):
        policy(np.zeros(7))


def test_in_a_new_process_importing_starts_nothing_and_the_folder_alone_gives_the_same_actions(tmp_path):
    result = small_trainer("hopper").run(tmp_path)
    assert result.policy().obs_moments.batches == 20  # Evaluation added none.
    script = (
        "import sys, jaxrl; assert 'jax' not in sys.modules;"
        "import jax; before = dict(jax.config.values); [getattr(jaxrl, name) for name in jaxrl.__all__];"
        "assert all(jax.config.values[name] == value for name, value in before.items());"
        "assert not jax._src.xla_bridge.backends_are_initialized();"
        "import numpy; print(jaxrl.load(sys.argv[1])(numpy.eye(11)).tolist())"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=True)
    assert (json.loads(done.stdout), done.stderr) == (result.policy()(np.eye(11)).tolist(), "")


def test_loading_what_is_no_whole_run_says_why(tmp_path):
    with pytest.raises(jaxrl.ConfigError, match="holds no policy"):
        jaxrl.load(tmp_path)
    checkpoint = shutil.copytree(STORED_RUN, tmp_path / "run") / "checkpoints" / "6144"
    shutil.rmtree(checkpoint / "policy" / "d")
    with pytest.raises(jaxrl.ConfigError, match="damaged"):
        jaxrl.load(tmp_path / "run")
    (checkpoint / "description" / "metadata").write_text('{"format": 99}')
    with pytest.raises(jaxrl.ConfigError, match="upgrade jaxrl"):
        jaxrl.load(tmp_path / "run")


def test_a_run_is_never_overwritten_even_by_one_that_started_before_it(tmp_path, monkeypatch):
    trainer, start = small_trainer(Steady()), Programs.start

    def meanwhile_another_run_begins(*arguments):
        (tmp_path / "config.yaml").write_text("theirs")
        return start(*arguments)

    monkeypatch.setattr(Programs, "start", meanwhile_another_run_begins)
    with pytest.raises(jaxrl.ConfigError, match="already holds a run"):
        trainer.run(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]


@pytest.mark.parametrize(
    ("stop", "raised"),
    [(lambda: signal.raise_signal(signal.SIGINT), KeyboardInterrupt), (lambda: 1 / 0, ArithmeticError)],
)
@pytest.mark.usefixtures("ctrl_c")
def test_a_run_that_is_cut_short_is_saved(tmp_path, monkeypatch, stop, raised):
    monkeypatch.setattr(Recorder, "next_chunk", lambda _: 1)
    trainer = small_trainer(Steady(), total_steps=256_000)
    with pytest.raises(raised):
        trainer.run(tmp_path, lambda progress: progress.step != 256 * 13 or stop())
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert [row["step"] for row in rows_of(tmp_path)] == [2560, 256 * 13]
    assert trainer.last_result.summary["interrupted"]
    assert_same(jaxrl.load(tmp_path), trainer.last_result.policy())


def test_a_run_that_diverges_stops_and_gives_no_result(tmp_path):
    result = small_trainer(Aim(), {"lr": 1e30}).run(tmp_path)
    scores = dict.fromkeys(["eval_return", "best_return", "best_step"]) | {"eval_nonfinite": 0}
    assert result.summary["members"] == [{"seed": 0, "overrides": {}, **scores, "status": "diverged"}]
    assert (result.summary["steps"], result.summary["interrupted"]) == (256, False)
    assert rows_of(tmp_path)[-1]["train/policy_loss"] is None
    with pytest.raises(RuntimeError, match="diverged"):
        result.policy()
    with pytest.raises(jaxrl.ConfigError, match="holds no policy"):
        jaxrl.load(tmp_path)


def test_a_variant_overrides_the_loss_and_keeps_the_preset():
    class Curious(jaxrl.PPO):
        weight: float = 0.5

        def loss(self, params, network, batch):
            loss, metrics = super().loss(params, network, batch)
            return loss, {**metrics, "surprise": self.weight * (batch.next_obs - batch.obs).var()}

    trainer = jaxrl.Trainer(Steady(), Curious(weight=2), total_steps=1, eval_episodes=0)
    assert trainer.algo.normalize_obs
    assert trainer.run().metrics["train/surprise"][0, 0] == pytest.approx(4, rel=0.1)
