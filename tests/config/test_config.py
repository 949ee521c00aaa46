import optax
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl.config import preset, sb3_names, sources
from jaxrl.config.fields import settings_of
from jaxrl.config.registry import ALGORITHMS, ENVS
from jaxrl.config.settings import RunSettings
from jaxrl.envs.tasks.hopper import Hopper
from tests import robots
from tests.toys import Steady


def resolved(words, config=None):
    return first_of(jaxrl.Trainer(config=config, **sources.from_arguments(words.split())))


def first_of(trainer):
    return trainer._first.settings, trainer._first.unplaced_env, trainer.algo


def test_later_wins(tmp_path):
    (tmp_path / "c.yaml").write_text("env: hopper\nalgo: {epochs: 7, gamma: 0.5}\n")
    _, _, algo = resolved("algo.gamma=0.6 algo.gamma=0.7", tmp_path / "c.yaml")
    assert (algo.value_coef, algo.normalize_obs, algo.epochs, algo.gamma) == (0.5, True, 7, 0.7)


def test_an_object_gives_only_the_settings_it_was_given():
    trainer = jaxrl.Trainer(Hopper(healthy_reward=2), jaxrl.PPO(lr=3e-4).replace(epochs=10))
    expected = resolved("env=hopper env.healthy_reward=2 algo.lr=3e-4 algo.epochs=10")
    assert first_of(trainer) == expected
    assert jaxrl.Trainer("cartpole", trainer.algo, preset="sb3", num_envs=64).algo == trainer.algo


@pytest.mark.parametrize("count", ["1000000", "1e6", "1_000_000", "1.0E+6"])
def test_counts_as_people_type_them(count):
    assert resolved(f"env=cartpole total_steps={count}")[0].total_steps == 1_000_000


@pytest.mark.parametrize(("typed", "widths"), [("[32,16]", (32, 16)), ("(32,)", (32,)), ("32", (32,)), ("[]", ())])
def test_lists(typed, widths):
    assert resolved(f"env=cartpole algo.hidden={typed}")[2].hidden == widths


def doubling(pattern, first, levels):
    """YAML in which each line is made of aliases of the line before."""
    lines = [f"a{level}: &a{level} {pattern.format(f'a{level - 1}')}" for level in range(1, levels)]
    return "\n".join([f"a0: &a0 {first}", *lines]).encode()


CLEAN = "env: hopper\nseed: 10\nalgo:\n  name: ppo\n  lr: 0.0001\n  hidden: [32, 32]\n  anneal_lr: false\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("0.0001", "1e-4").replace("false", "No").replace("ppo", "PPO").replace(": 10", ": 010").encode(),
        CLEAN.replace("0.0001", "'0.0001'  # café").replace("[32, 32]", "\n    - 32\n    - 32").encode(),
        b"---\nenv: {name: Hopper}\nseed: 10\nalgo:\nalgo.lr: 1e-4\nalgo.hidden: [32,32]\nalgo.anneal_lr: off",
        b"env: hopper\nseed: 10\nalgo:\n  <<: {lr: 1e-4, anneal_lr: on}\n  anneal_lr: no\n  hidden: [32, 32]\n---\n",
        b"small: &small {hidden: [&n 32, *n], lr: 1e-4}\nslow: &slow {lr: 1, anneal_lr: no}\nenv: hopper\nseed: 10\n"
        b"algo:\n  <<: [*small, *slow]\n",
    ],
)
def test_files_as_people_save_them(tmp_path, saved):
    (tmp_path / "c.yaml").write_bytes(saved)
    assert resolved("", tmp_path / "c.yaml") == resolved(
        "env=hopper seed=10 algo.lr=1e-4 algo.hidden=[32,32] algo.anneal_lr=0"
    )


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (b"env: hopper\nalgo: [1, 2\n", "line 3 is not valid YAML"),
        (b"env: hopper\nalgo:\n\tlr: 1\n", "line 3 is not valid YAML: it has a tab"),
        (b"```yaml\nenv: hopper\n```\n", "line 1 is not valid YAML: it is a Markdown fence"),
        ("env:\xa0hopper\nseed: 1\n".encode(), "line 1 is not valid YAML: it has a non-breaking space"),
        (b"env: hopper\nseed:1\nnum_envs: 2\n", "line 2 is not valid YAML: put a space after the colon"),
        (b"env: hopper\nseed=1\n", "line 2 is not valid YAML: write `key: value`"),
        (b"env=hopper\n", "expected lines of `key: value`"),
        (b"env: hopper\nseed: 1\nseed: 2\n", "line 3 sets 'seed' again"),
        (b"env: hopper\nalgo: {lr: 1}\nalgo.lr: 2\n", "'algo.lr' is set twice"),
        (b"env: hopper # caf\xe9\n", "not UTF-8"),
        (b"env: hopper\nseed:\n", "seed must be a whole number"),
        (b"env: hopper\nseed: [1, 2]\n", "seed takes one value"),
        (b"env: [hopper, cartpole]\n", "env takes one name"),
        (b"env: hopper\nout: [a]\n", "out takes the path"),
        (b"env: hopper\nformat: 99\n", "upgrade jaxrl"),
        (b"env: !!python/object/apply:os.getcwd []\n", "env takes one name"),
        (b"", "no env is given"),
        (b"env: hopper\n---\nenv: ant\n", "line 2 starts a second document"),
        (b"env: hopper\nalgo: &a {x: *a}\n", r"line 2 uses \*a: define &a above it"),
        (b"env: hopper\nalgo: {<<: 3}\n", "line 2 merges what is no section"),
        (b"env: hopper\n[a]: 1\n", "line 2 has a list or a section as a key"),
        (b"env: hopper\nunused: &a {lr: 1}\n", "unknown setting 'unused.lr'"),
        (b"env: hopper\nalgo.hidden: " + b"[" * 2000 + b"]" * 2000, "line 2 is nested more than 32 deep"),
        (doubling("[*{0}]", "1", 40), "line 33 is nested more than 32 deep"),
        (doubling("{{a: *{0}, b: *{0}}}", "1", 25), "aliases expanded, it passes the limit of 100,000"),
        (doubling("{{<<: [{{a: *{0}}}, {{b: *{0}}}]}}", "1", 25), "aliases expanded, it passes the limit"),
        (doubling("{{<<: [*{0}, *{0}]}}", "{a: 1}", 100), "unknown setting 'a99.a'"),
        (doubling("[*{0}, *{0}]", "x" * 10_000, 10), "4,000,000 characters"),
        (b"#" * 4_000_001, "larger than the limit of 4,000,000 bytes"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_broken_files(tmp_path, saved, message):
    (tmp_path / "c.yaml").write_bytes(saved)
    with pytest.raises(jaxrl.ConfigError, match=message):
        resolved("", tmp_path / "c.yaml")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("env=hoper", "unknown env 'hoper': did you mean `hopper`?"),
        ("env=zzz", "choose from hopper, halfcheetah"),
        ("algo=pop", "did you mean `ppo`?"),
        ("total_step=5", "did you mean `total_steps`?"),
        ("algo.gama=0.9", "did you mean `algo.gamma`?"),
        ("algo.seed=1", "did you mean `seed`?"),
        ("lr=0.1", "did you mean `algo.lr`?"),
        ("learning_rate=1e-3", "jaxrl calls it `algo.lr`"),
        ("algo.n_envs=4", "jaxrl calls it `num_envs`"),
        ("n_steps=128", "jaxrl calls it `algo.rollout_steps`"),
        ("algo.n_steps=128", "jaxrl calls it `algo.rollout_steps`"),
        ("algo=sac n_steps=3", "jaxrl calls it `algo.n_steps`"),
        ("algo=sac algo.ent_coef=0.1", "jaxrl calls it `algo.temperature`"),
        ("policy_kwargs.net_arch=[8]", "jaxrl calls it `algo.hidden`"),
        ("--seed 3", "write 'seed=3'"),
        ("--learning-rate 1e-3", "write 'algo.lr=1e-3'"),
        ("--num-envs=4", "write 'num_envs=4'"),
        ("--seed algo=ppo", "write 'seed=VALUE'"),
        ("algo.zzz=1", "choose from algo.lr, algo.anneal_lr"),
        ("env.healthy_rewards=1", "did you mean `env.healthy_reward`?"),
        ("env.backend=mjx", "unknown setting 'env.backend'"),
        ("physics=smid", "did you mean `simd`?"),
        ("preset=fats", "did you mean `fast`?"),
        ("algo.anneal_lr=ture", "did you mean `true`?"),
        ("algo.lr=-1", "algo.lr must be at least 0, not -1"),
        ("algo.lr=nan", "algo.lr must be a number"),
        ("algo.lr=1e99", "algo.lr must be at most"),
        ("algo.lr=[1e-4,3e-4]", "a sweep takes commas and no brackets"),
        ("algo.lr=1e-4,x", "algo.lr must be a number"),
        ("algo.lr=1e-4,-1", "algo.lr must be at least 0"),
        ("algo.lr=1e-4,", "algo.lr has an empty value"),
        ("algo.lr=1e-4,0.0001", "algo.lr=0.0001 is in the sweep twice"),
        ("env=hopper,walker", "did you mean `walker2d`?"),
        ("algo=ppo,dqn", "DQN needs Discrete actions"),
        ("device=cpu,gpu", "device cannot be swept"),
        ("seed=1,5 num_seeds=3", "remove one of the two"),
        ("seed=2147483647 num_seeds=2", "the last seed must be at most"),
        ("num_seeds=1e9", "1,000,000,000 members (settings times seeds), and the limit is 10,000"),
        ("num_seeds=6000 algo.lr=0.1,0.2", "12,000 members"),
        ("num_devices=3", "more than the 2 cpu devices here: use num_devices=2"),
        ("num_devices=0", "must be at least 1"),
        ("num_devices=2 num_envs=33", "use num_envs=34"),
        ("num_devices=2 algo.batch_size=63", "use algo.batch_size=64"),
        ("checkpoint_every=10M", "or a time such as 30s, 10m or 2h"),
        ("member=3", "picks the policy that init_from=DIR starts from"),
        ("resume=nowhere", "holds no run"),
        ("coordinator=slurm", "call jax.distributed.initialize"),
        ("algo.gamma=1.5", "algo.gamma must be at most 1"),
        ("algo.clip_range=0", "algo.clip_range must be above 0"),
        ("algo.hidden=64,64", "a list in brackets"),
        ("algo.hidden=[64,0]", "algo.hidden must be at least 1"),
        ("num_envs=0", "num_envs must be at least 1, not 0"),
        ("num_envs=2.5", "num_envs must be a whole number"),
        ("total_steps=1e999999999", "total_steps must be at most"),
        ("total_steps=1e15 num_envs=16", "cannot be counted"),
        ("num_envs=2 algo.rollout_steps=8 algo.batch_size=17", "larger than the rollout of 16"),
        ("env=cartpole physics=simd", "is for MuJoCo tasks"),
        ("device=tpu", "device=tpu is not available"),
        ("env=no.such:Env", "cannot import env"),
        ("env=C:\\work\\envs.py:Goal", "with dots and without .py"),
        ("env=C:/work/envs.py:Goal", "with dots and without .py"),
        ("env=C:\\robot.xml", "with dots and without .py"),
        ("algo.hidden=" + "[" * 2000 + "]" * 2000, "algo.hidden is nested more than 32 deep"),
        ("env." + "a." * 2000 + "b=1", "nested more than 32 deep"),
        ("algo.optimizer=optax:sgd(momentum=" + "-" * 20_000 + "1)", "must be package.module:name"),
        ("algo.optimizer=optax:sgd(momentum={[]:1})", "cannot make algo.optimizer"),
        ("env=gymnasium/Pendulum-v1 env.g=[&a,*a]", "*a is a YAML alias"),
        ("origins=x", "unknown setting 'origins'"),
        ("env=:", "cannot import env"),
        ("env=os:getcwd", "of type str, which is no env that jaxrl knows"),
        ("env=Hopper-v5", "did you mean `hopper` (ours, compiled) or `gymnasium/Hopper-v5`"),
        ("env=gym/Hopper-v5", "did you mean `gymnasium`?"),
        ("env=gymnasium/Hopper", "did you mean `gymnasium/Hopper-v5`?"),
        ("env=gymnasium/CartPol-v1", "did you mean `gymnasium/CartPole-v1`?"),
        ("env=gymnasium/Pendulum-v1 env.gravity=3", "unknown setting 'env.gravity'"),
        ("env=gymnasium/Pendulum-v1 env.max_episode_steps=0", "must be at least 1"),
        ("env=gymnasium/Pendulum-v1 physics=simd", "is for MuJoCo tasks"),
        ("env=gymnax/Breakout", "did you mean `gymnax/Breakout-MinAtar`?"),
        ("env=gymnax/Pendulum-v1 env.max_torqe=3", "did you mean `env.max_torque`?"),
        ("env=brax/antt", "did you mean `brax/ant`?"),
        ("env=brax/ant env.backend=spring", "choose it with physics="),
        ("algo=dqn", "DQN needs Discrete actions, and this env's are bounded Box: use algo=sac, algo=td3, algo=ppo"),
        ("env=cartpole algo=sac", "SAC needs bounded Box actions, and this env's are Discrete: use algo=dqn, algo=pqn"),
        ("env=cartpole algo=td3", "use algo=dqn"),
        ("algo=sac algo.clip_range=0.1", "unknown setting 'algo.clip_range'"),
        ("algo=sac algo.n_steps=0", "must be at least 1"),
        ("algo=sac preset=parity", "preset=parity has no sac on hopper"),
        ("eval_every=100 eval_episodes=0", "raise eval_episodes"),
        ("--seed=3", "write 'seed=3'"),
        ("seed 3", "expected key=value"),
        ("seed=", "has no value"),
    ],
    ids=lambda text: text[:60],
)
def test_bad_settings(words, message):
    with pytest.raises(jaxrl.ConfigError) as caught:
        resolved(f"env=hopper {words}")
    assert message in str(caught.value) and "\n" not in str(caught.value) and len(str(caught.value)) <= 4000


ZOO = "n_envs: 8, n_timesteps: !!float 1e5, policy: 'MlpPolicy', gamma: 0.98, learning_rate: lin_0.001, use_sde: True"


@pytest.mark.parametrize(
    "saved",
    [
        f"CartPole-v1: &defaults {{{ZOO}}}\nAcrobot-v1:\n  <<: *defaults\n",
        ZOO.replace(", ", "\n"),
        "!!python/object/apply:collections.OrderedDict\n- - [" + ZOO.replace(", ", "]\n  - [").replace(":", ",") + "]",
    ],
    ids=["file", "section", "of a run"],
)
def test_a_file_of_the_zoo_gets_our_names(tmp_path, saved):
    (tmp_path / "ppo.yml").write_text(saved)
    with pytest.raises(jaxrl.ConfigError, match="hyperparameters for RL Baselines3 Zoo") as caught:
        resolved("env=cartpole", tmp_path / "ppo.yml")
    assert str(caught.value).endswith(
        "n_envs is num_envs; n_timesteps is total_steps; gamma is algo.gamma; learning_rate is algo.lr."
        " We have no use_sde"
    )


def test_each_name_that_is_given_for_one_of_sb3s_is_a_setting():
    settings = {"env", *settings_of(RunSettings)}
    settings |= {f"algo.{name}" for algo in ALGORITHMS.entries for name in settings_of(ALGORITHMS.load(algo))}
    assert {*sb3_names.OURS.values(), *map(sb3_names.of_flag, sb3_names._OF_THE_ALGORITHM)} <= settings


def test_bad_arguments_in_python():
    class Wordy(Steady):
        @property
        def action_space(self):
            return spaces.Text(5)

    endless = {"name": "hopper"}
    endless["again"] = endless
    for call, message in [
        (lambda: jaxrl.PPO(lr=-1), "lr must be at least 0"),
        (lambda: jaxrl.PPO(gama=0.9), "did you mean `gamma`"),
        (lambda: jaxrl.PPO(learning_rate=0.1), "jaxrl calls it `lr`"),
        (lambda: jaxrl.PPO(n_envs=2), "jaxrl calls it `num_envs`"),
        (lambda: jaxrl.PPO().replace(epochs=0), "epochs must be at least 1"),
        (lambda: jaxrl.Trainer("hopper", jaxrl.PPO), "or an Algorithm"),
        (lambda: jaxrl.Trainer("hopper", out="x"), "Trainer.run"),
        (lambda: jaxrl.Trainer(endless), "nested more than 32 deep"),
        (lambda: jaxrl.Trainer(Wordy()), "actions must be Gymnasium's Box, Discrete, MultiDiscrete"),
    ]:
        with pytest.raises(jaxrl.ConfigError, match=message):
            call()


def test_a_url_is_no_config_file():
    with pytest.raises(jaxrl.ConfigError, match="is a URL"):
        jaxrl.Trainer(config="gs://bucket/config.yaml")


def test_changing_what_a_preset_gave_does_not_change_the_preset():
    preset.read("parity", "dqn", "cartpole", "cpu")["algo.hidden"].append("7")
    assert preset.read("parity", "dqn", "cartpole", "cpu")["algo.hidden"] == ["256", "256"]


def test_an_accelerator_gets_its_own_preset():
    on_cpu, on_gpu = (preset.read("fast", "ppo", "cartpole-camera", platform) for platform in ("cpu", "gpu"))
    assert int(on_gpu["num_envs"]) >= 16 * int(on_cpu["num_envs"])


def test_a_new_env_is_preconditioned_unless_the_optimiser_is_the_users():
    class Decaying(jaxrl.PPO):
        optimizer = "optax:adamw"

    def chosen(*arguments, **settings):
        algo = jaxrl.Trainer(Steady(), *arguments, **settings).algo
        return algo.precondition, algo.epochs

    assert chosen() == chosen(jaxrl.PPO()) == (True, 2)
    assert chosen(jaxrl.PPO(optimizer=optax.sgd(0.1))) == chosen(**{"algo.optimizer": "optax:sgd"}) == (False, 4)
    assert chosen(Decaying()) == (False, 4)


@pytest.mark.parametrize("env", [*ENVS.entries, "gymnasium/Hopper-v5", "gymnax/Breakout-MinAtar"])
def test_each_pair_that_the_actions_allow_has_settings_that_work_together(env, tmp_path):
    env = robots.with_files(env, tmp_path)
    with_ppo = jaxrl.Trainer(env, "ppo")
    discrete = isinstance(with_ppo._first.unplaced_env.action_space, spaces.Discrete)
    others = set(ALGORITHMS.entries) - {"distill"} - ({"ppo", "sac", "td3"} if discrete else {"ppo", "dqn", "pqn"})
    for trainer in [with_ppo, *(jaxrl.Trainer(env, algo) for algo in others)]:
        assert trainer._first.iterations >= 50
        assert getattr(trainer.algo, "learning_starts", 0) <= trainer._first.total_steps / 10
