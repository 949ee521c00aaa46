"""The mistakes that users make in their own algorithms, and what they are told."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import parts
from tests.toys import Steady

SMALL = {"preset": "sb3", "num_envs": 4, "total_steps": 60, "eval_episodes": 0, "algo.hidden": ()}


def trace(algo):
    """The shapes of a step's metrics. Nothing is compiled."""
    trainer = jaxrl.Trainer(Steady(), algo, **SMALL)
    return jax.eval_shape(lambda: trainer.step(trainer.init(jax.random.key(0))))[1]


class Dividing(jaxrl.A2C):
    """Divides a diagnostic, a loss and the weights by its fields, so that 0 spoils each."""

    diagnostic_by: float = 1.0
    loss_by: float = 1.0
    weights_by: float = 1.0
    updates: float = 1.0

    def update(self, state, rollout, key, progress):
        params = jax.tree.map(lambda leaf: leaf / self.weights_by, state.policy.params)
        metrics = {"masked_loss": 0 / self.diagnostic_by, "value_loss": 1 / self.loss_by, "updates": self.updates}
        return state.replace(policy=state.policy.replace(params=params)), metrics


def test_a_nan_in_a_diagnostic_is_told_once_and_the_run_goes_on():
    with pytest.warns(UserWarning, match="train/masked_loss was not finite") as told:
        result = jaxrl.Trainer(Steady(), Dividing(diagnostic_by=0), **SMALL).run()
    assert (result.summary["steps"], result.diverged, len(told)) == (60, False, 1)
    assert np.isnan(result.metrics["train/masked_loss"]).all() and (result.metrics["train/value_loss"] == 1).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("fields", "diverges"), [({"loss_by": 0}, True), ({"weights_by": 0}, True), ({"loss_by": 0, "updates": 0}, False)]
)
def test_a_loss_or_a_weight_that_is_not_finite_ends_the_run(fields, diverges):
    assert jaxrl.Trainer(Steady(), Dividing(**fields), **SMALL).run().diverged == diverges


def updating(change):
    """An algorithm whose update returns `change(self, state, rollout)`."""

    class Changed(jaxrl.A2C):
        coef: float = 0.5
        limit: float = 1.0

        def update(self, state, rollout, key, progress):
            return change(self, state, rollout)

    return Changed()


def with_loss(parent, method, change):
    """A variant whose loss returns `change(self, loss, metrics)`."""

    def changed(self, *arguments):
        return change(self, *getattr(parent, method)(self, *arguments))

    return type("Variant", (parent,), {"__annotations__": {"coef": float}, "coef": 0.5, method: changed})()


def through_a_variable(algo, state, rollout):
    halved = algo.coef / 2
    return state, {"limit": algo.limit} if halved > 0 else {}


class Peeking(jaxrl.A2C):
    def act(self, state, memory, obs, key):
        return super().act(state, memory, obs * float(self.gamma), key)


@pytest.mark.parametrize(
    ("algo", "message"),
    [
        (updating(lambda _, state, steps: (state, {"pay": steps.reward[0]})), r"'pay' has shape \(4,\).*its mean"),
        (updating(lambda _, state, steps: (state, {"pay": {"a": 1}})), "'pay' is a dict"),
        (updating(lambda _, state, steps: (state, None)), "metrics must be a dict"),
        (updating(lambda _, state, steps: state), r"update must return \(state, metrics\)"),
        (updating(lambda _, state, steps: (state.replace(rate=1.0), {})), r"state\.rate is missing from init"),
        (with_loss(jaxrl.TD3, "critic_loss", lambda _, loss, more: (loss, {"q": jnp.ones(3)})), r"'q' has shape \(3,"),
        (with_loss(jaxrl.A2C, "loss", lambda _, loss, more: (loss, {"phase": "early"})), "'phase' is a str"),
        (with_loss(jaxrl.A2C, "loss", lambda _, loss, more: loss), r"loss must return \(loss, metrics\)"),
        (with_loss(jaxrl.A2C, "loss", lambda _, loss, more: (loss * jnp.ones(2), more)), "loss must be one number"),
        (
            with_loss(jaxrl.A2C, "loss", lambda self, loss, more: (2 * loss if self.coef > 0 else loss, more)),
            r"the field `coef` at .*test_own_algorithms\.py, line \d+.*jnp\.where",
        ),
        (updating(through_a_variable), "the field `coef` at"),
        (updating(lambda self, state, _: self.coef > self.limit or state), "the field `coef` and `limit` at"),
        (updating(lambda self, state, steps: steps.reward.sum() > self.limit or state), "of a traced array at"),
        (Peeking(), "the field `gamma` at"),
    ],
)
def test_a_mistake_is_named_with_its_fix(algo, message):
    with pytest.raises(jaxrl.ConfigError, match=message):
        trace(algo)


def test_any_other_error_stays_the_users_own():
    with pytest.raises(ValueError, match="invalid literal") as caught:
        trace(updating(lambda *_: int("one")))
    assert not isinstance(caught.value, jaxrl.ConfigError)


def test_a_metric_does_not_replace_the_trainers_own():
    with pytest.warns(UserWarning, match="yours is logged as train/own_episodes"):
        metrics = trace(updating(lambda _, state, steps: (state, {"episodes": jnp.ones(1)})))
    assert metrics["train/episodes"].dtype == np.int32 and metrics["train/own_episodes"].shape == ()


class Following(jaxrl.A2C):
    """Moves every weight by the mean observation, of which the share `averaged` is that over all the devices."""

    averaged: float = 0.0

    def update(self, state, rollout, key, progress):
        own = rollout.obs.mean()
        change = self.averaged * parts.device_mean(own) + (1 - self.averaged) * own
        params = jax.tree.map(lambda leaf: leaf + self.lr * change, state.policy.params)
        return state.replace(policy=state.policy.replace(params=params)), {}


def test_a_variant_that_does_not_average_over_devices_is_stopped():
    with pytest.raises(jaxrl.ConfigError, match=r"drifted apart, in state\.policy\.params.*Following does not average"):
        jaxrl.Trainer(Steady(), Following(), num_devices=2, **SMALL).run()
    assert jaxrl.Trainer(Steady(), Following(averaged=1), num_devices=2, **SMALL).run().summary["steps"] == 60
