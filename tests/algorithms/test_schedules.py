"""A schedule as `algo.lr`, against optax's own use of it."""

import dataclasses
import functools
import math
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import yaml
from gymnasium import spaces

import jaxrl
from jaxrl import parts
from jaxrl.algorithms.schedules.counting import metrics_of_schedule
from jaxrl.config import expressions
from jaxrl.storage.folder import config_text
from jaxrl.storage.trust import Untrusted
from jaxrl.trainer.stored_config import check_storable, document
from tests.toys import Steady, assert_same, small_trainer, stop_at

COSINE = "optax:cosine_decay_schedule(init_value=0.01, decay_steps=40)"
SHORT = {"total_steps": 1024, "checkpoint_every": 256, "eval_episodes": 0}
"""These give four iterations of eight gradient steps."""


def halving(count, first=1e-3):
    return first * 0.5**count


def halving_from(first):
    return lambda count: halving(count, first)


@dataclasses.dataclass
class Flat:
    rate: float

    def __call__(self, count):
        return self.rate


_CYCLE = {"init_value": 0.0, "peak_value": 0.1, "warmup_steps": 3, "decay_steps": 9}
STORABLE = [
    optax.constant_schedule(0.1),
    optax.linear_schedule(0.1, 0.0, 20, 5),
    optax.linear_schedule(0.1, 0.0, 0),
    optax.polynomial_schedule(np.float64(0.1), 0.01, 2, np.int64(20)),
    optax.piecewise_constant_schedule(0.1, {5: 0.5, 9: 0.1}),
    optax.piecewise_interpolate_schedule("cosine", 0.1, {9: 0.1, 5: 0.5}),
    optax.exponential_decay(0.1, 4, 0.5),
    optax.exponential_decay(0.1, 4, 0.5, staircase=True, end_value=0.02),
    optax.cosine_decay_schedule(0.1, 20, alpha=0.1),
    optax.linear_onecycle_schedule(20, 0.1),
    optax.cosine_onecycle_schedule(20, 0.1),
    optax.warmup_constant_schedule(0.0, 0.1, 5),
    optax.warmup_cosine_decay_schedule(**_CYCLE),
    optax.warmup_exponential_decay_schedule(0.0, 0.1, 5, 4, 0.5),
    optax.sgdr_schedule([_CYCLE, _CYCLE]),
    optax.join_schedules([optax.constant_schedule(0.1), halving], [4]),
    halving,
    functools.partial(halving, first=0.1),
    Flat(0.1),
]


def test_each_schedule_is_stored_as_text_that_gives_the_same_rates():
    texts = [yaml.safe_load(yaml.dump(jaxrl.PPO(lr=schedule).lr.text)) for schedule in STORABLE]
    assert all(map(expressions.is_whole, texts)), texts

    @jax.jit
    def rates(counts):
        pairs = zip([jaxrl.PPO(lr=text).lr for text in texts], STORABLE, strict=True)
        return [[jax.vmap(one)(counts).astype(jnp.float32) for one in pair] for pair in pairs]

    for text, (ours, theirs) in zip(texts, rates(jnp.arange(30)), strict=True):
        np.testing.assert_array_equal(ours, theirs, text)
    assert texts == [jaxrl.PPO(lr=schedule).lr.text for schedule in STORABLE]  # They have been called by now.


def test_text_may_name_a_function_that_makes_a_schedule():
    assert jaxrl.PPO(lr=f"{__name__}:halving_from(first=0.5)").lr(2) == 0.125


@pytest.mark.parametrize("optimizer", ["", lambda rate: optax.scale(-rate)])
def test_the_steps_are_optaxs(optimizer):
    schedule, weights = optax.linear_schedule(0.1, 0.0, 5), jnp.array([1.0, -2.0])
    algo = jaxrl.SAC(lr=schedule, optimizer=optimizer)

    def descend(one):
        def step(carry, _):
            updates, state = one.update(carry[0], carry[1], carry[0])
            return (carry[0] + updates, state), (updates, metrics_of_schedule(algo.lr, state)["lr"])

        return jax.lax.scan(step, (weights, one.init(weights)), length=7)[1]

    theirs = (optax.sgd if optimizer else optax.adam)(schedule)
    ours, theirs = jax.jit(lambda: (descend(algo.optimizer_at_rate(algo.lr_at_progress(0.5))), descend(theirs)))()
    np.testing.assert_allclose(ours[0], theirs[0], rtol=1e-6)
    np.testing.assert_allclose([ours[1], theirs[1]], [[0.1, 0.08, 0.06, 0.04, 0.02, 0, 0]] * 2, rtol=1e-6)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Returns the folder of a run that was stopped and resumed, its result, and that of an unbroken one."""
    folder, algo = tmp_path_factory.mktemp("run"), {"lr": optax.cosine_decay_schedule(0.01, 40)}
    with pytest.raises(ZeroDivisionError):
        small_trainer(Steady(), algo, **SHORT).run(folder, stop_at(256))
    return folder, jaxrl.Trainer(resume=folder).run(), small_trainer(Steady(), algo, **SHORT).run()


def test_a_resume_from_the_folder_alone_is_exact(run):
    folder, resumed, unbroken = run
    stored = yaml.safe_load((folder / "config.yaml").read_text())["algo"]
    assert (stored["lr"], stored["anneal_lr"]) == (COSINE, False)
    assert_same(resumed.state, unbroken.state)


def test_the_log_has_the_rate_of_each_iterations_last_step(run):
    rates = [0.005 * (1 + math.cos(math.pi * count / 40)) for count in (7, 15, 23, 31)]
    np.testing.assert_allclose(run[1].metrics["train/lr"][0], rates, rtol=1e-5)


def test_a_resume_cannot_swap_a_schedule_for_a_number(run):
    with pytest.raises(jaxrl.ConfigError, match=r"with algo\.lr=0\.001 in place of optax:cosine"):
        jaxrl.Trainer(resume=run[0], **{"algo.lr": 1e-3}).run()


@pytest.mark.parametrize(
    "text",
    [
        "os:getcwd",
        "numpy:load(file='weights.npy')",
        f"optax:join_schedules(schedules=['{COSINE}', 'os:getcwd'], boundaries=[3])",
    ],
)
@pytest.mark.parametrize("swept", [False, True])
def test_a_folder_cannot_name_other_code(run, tmp_path, text, swept):
    config = shutil.copytree(run[0], tmp_path / "copy") / "config.yaml"
    stored = yaml.safe_load(config.read_text())
    stored |= {"sweep": {"algo.lr": [COSINE, text]}} if swept else {"algo": {**stored["algo"], "lr": text}}
    config.write_text(yaml.dump(stored))
    with pytest.raises(Untrusted, match=r"names algo\.lr="):
        jaxrl.Trainer(resume=config.parent)


def stored_and_read(trainer, folder):
    (folder / "config.yaml").write_text(config_text(document(trainer._plan)))
    return jaxrl.Trainer(config=folder / "config.yaml")


def test_a_schedule_that_cannot_be_stored_is_asked_for_again(tmp_path):
    trainer = small_trainer(Steady(), sweep={"algo.lr": [halving_from(0.1), halving_from(0.2)]})
    assert len({member.first_record().label for member in trainer._plan.members}) == 2
    with pytest.warns(UserWarning, match=r"cannot store algo\.lr"):
        check_storable(trainer._plan)
    with pytest.raises(jaxrl.ConfigError, match=r"algo\.lr was .*<lambda>.*give the object itself"):
        stored_and_read(trainer, tmp_path)


def test_in_a_sweep_numbers_share_a_program_and_only_they_are_annealed(tmp_path):
    trainer = jaxrl.Trainer("cartpole", **{"algo.lr": f"{COSINE},1e-3,optax:constant_schedule(value=0.1),1e-4"})
    for one in (trainer, stored_and_read(trainer, tmp_path)):
        found = [(len(each.members), each.algo.anneal_lr) for each in one._plan.populations]
        assert found == [(1, False), (2, True), (1, False)]


def test_a_presets_adapt_lr_gives_way():
    assert jaxrl.Trainer("cartpole-force", preset="isaaclab").algo.adapt_lr
    assert not jaxrl.Trainer("cartpole-force", jaxrl.PPO(lr=COSINE), preset="isaaclab").algo.adapt_lr


def test_a_subclass_may_have_one_as_its_default():
    class Decaying(jaxrl.A2C):
        lr = optax.cosine_decay_schedule(0.01, 40)

    assert jaxrl.Trainer("cartpole", Decaying()).algo.lr.text == COSINE


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"lr": COSINE, "anneal_lr": True}, "set algo.anneal_lr=false"),
        ({"lr": COSINE, "adapt_lr": True}, "set algo.adapt_lr=false"),
        ({"lr": COSINE, "optimizer": optax.adam(0.1)}, "no effect on a finished optimiser"),
        ({"lr": "optax:cosine_decay"}, "did you mean `cosine_decay_schedule`"),
        ({"lr": "optax:cosine_decay_schedule(init_value=1)"}, "missing 1 required .* 'decay_steps'"),
        ({"lr": "optax:cosine_decay_schedule(1, 2)"}, r"name\(key=value"),
        ({"lr": "optax:cosine_decay_schedule(init_value=1, decay_steps=0)"}, "requires positive decay_steps"),
        ({"lr": f"optax:join_schedules(schedules=['{COSINE}'], boundaries=[3])"}, "one boundary between each two"),
        ({"lr": "optax:join_schedules(schedules=[1, 2], boundaries=[3])"}, "as text in quotes"),
        ({"lr": "optax:constant_schedule(value=-1)"}, "starts at -1"),
        ({"lr": optax.adam}, "that is not one number"),
        ({"lr": optax.cosine_decay_schedule}, "is neither .*decay_steps"),
        ({"lr": lambda count: 0.1 if count < 5 else 0.0}, "use jax.numpy and jnp.where"),
        ({"lr": "fast"}, "must be a number"),
    ],
)
def test_bad_input(settings, words):
    with pytest.raises(jaxrl.ConfigError, match=words):
        small_trainer(Steady(), settings)


@pytest.mark.parametrize(
    "use", [lambda lr: jnp.ones(2) * lr, lambda lr: -lr, jnp.float32, jnp.log, jax.jit(lambda lr: 1 - lr), float]
)
def test_an_algorithm_that_reads_a_number_is_told_so(use):
    class Plain(jaxrl.Algorithm):
        act = update = None

        def init(self, key, spec):
            use(self.lr)

    with pytest.raises(jaxrl.ConfigError, match="uses it as a number"):
        jaxrl.Trainer(Steady(), Plain(lr=COSINE)).init(jax.random.key(0))


class Choosing(Steady):
    action_space = spaces.Discrete(2)

    def step(self, key, state, action):
        return super().step(key, state, jnp.float32([action]))


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("sac", {"gradient_steps": 2}),
        pytest.param("td3", {"gradient_steps": 2, "policy_delay": 1}, marks=pytest.mark.slow),
        pytest.param("dqn", {"gradient_steps": 2}, marks=pytest.mark.slow),
        pytest.param("a2c", {"precondition": True}, marks=pytest.mark.slow),
    ],
)
def test_every_algorithm_follows_it(name, more):
    """The rate is 0 from the third gradient step on. That stops all learning, SAC's temperature too."""
    replay = {} if name == "a2c" else {"learning_starts": 0, "buffer_size": 64, "batch_size": 4}
    algo = {"name": name, "lr": lambda count: jnp.where(count < 2, 0.1, 0), "hidden": [], "rollout_steps": 2}
    trainer = jaxrl.Trainer(Choosing() if name == "dqn" else Steady(), algo | replay | more, preset="sb3")
    state, rates, learned = trainer.init(jax.random.key(0)), [], []
    for _ in range(4):
        temperature = state.agent.learner.log_temperature if name == "sac" else ()
        learned.append(jax.tree.leaves((state.agent.policy.params, temperature)))
        state, metrics = trainer.step(state)
        rates.append(float(metrics["train/lr"]))
    np.testing.assert_allclose(rates, [0.1, 0.1 * (name == "a2c"), 0, 0])
    assert not any(map(np.array_equal, learned[0], learned[1]))
    assert_same(learned[2], learned[3])


@pytest.mark.slow
def test_a_sweep_of_schedules_is_resumed_scored_and_given_again(tmp_path):
    def trainer(**more):
        sweep = {"algo.lr": [optax.cosine_decay_schedule(0.01, 40), halving_from(0.1), 1e-3]}
        return small_trainer(Steady(), sweep=sweep, num_seeds=2, **SHORT | {"eval_episodes": 2}, **more)

    with pytest.warns(UserWarning, match="cannot store"), pytest.raises(ZeroDivisionError):
        trainer().run(tmp_path, stop_at(256))
    with pytest.warns(UserWarning, match="cannot store"):
        resumed, unbroken = trainer(resume=tmp_path).run(), trainer().run()
    np.testing.assert_array_equal(resumed.metrics["train/lr"], unbroken.metrics["train/lr"])
    for member in (0, 2, 4):
        assert_same(resumed.policy(member=member), unbroken.policy(member=member))
        assert jaxrl.evaluate(tmp_path, member=member, eval_episodes=2).mean == 5


@pytest.mark.slow
def test_a_closure_that_is_given_again_resumes_exactly(tmp_path):
    with pytest.warns(UserWarning, match="cannot store"):
        with pytest.raises(ZeroDivisionError):
            small_trainer(Steady(), {"lr": halving_from(0.1)}, **SHORT).run(tmp_path, stop_at(256))
        resumed = jaxrl.Trainer(algo=jaxrl.PPO(lr=halving_from(0.1)), resume=tmp_path).run()
    assert_same(resumed.state, small_trainer(Steady(), {"lr": halving_from(0.1)}, **SHORT).run().state)


def test_an_optimisers_state_that_was_made_for_a_number_is_refused():
    algo, weights = jaxrl.SAC(lr=COSINE), jnp.ones(2)
    with pytest.raises(jaxrl.ConfigError, match="first state for a number"):
        state = algo.optimizer_at_rate(0.1).init(weights)
        parts.gradient_step(lambda weights: (weights.sum(), {}), algo.optimizer_at_rate(algo.lr), weights, state)
