"""A setting of an algorithm that is given and can have no effect is refused. One that can is not."""

import numpy as np
import optax
import pytest
from gymnasium import spaces

import jaxrl
from tests.algorithms.test_action_masks import Menu
from tests.algorithms.test_ppo import Dropping
from tests.toys import Steady


class Choosing(Steady):
    action_space = spaces.Discrete(2)


class Unbounded(Steady):
    action_space = spaces.Box(-np.inf, np.inf, (1,))


class Seeing(Steady):
    observation_space = spaces.Box(0, 255, (8, 8, 1), np.uint8)


ONE_STEP = {"rollout_steps": 2, "batch_size": 128, "epochs": 1}
IDLE = [  # The algorithm, the env, a setting with its value, the settings beside it, and the change that wakes it.
    ("PPO", Steady(), "kl_target", 0.01, {}, {"adapt_lr": True}),
    ("PPO", Steady(), "sequence_steps", 8, {}, {"memory_size": 4}),
    ("PPO", Steady(), "clip_range", 0.1, ONE_STEP, {"epochs": 2}),
    ("PPO", Steady(), "clip_value", True, ONE_STEP, {"epochs": 2}),
    ("PPO", Steady(), "clip_value", True, {"value_coef": 0}, {"value_coef": 1}),
    ("PPO", Steady(), "target_kl", 0.1, ONE_STEP, {"epochs": 2}),
    ("PPO", Steady(), "normalize_advantage", True, {"batch_size": 1}, {"batch_size": 2}),
    ("PPO", Steady(), "hidden", (8,), {"network": Dropping()}, {"network": ""}),
    ("PPO", Steady(), "activation", "relu", {"network": Dropping()}, {"network": ""}),
    ("PPO", Steady(), "layer_norm", True, {"network": Dropping()}, {"network": ""}),
    ("PPO", Steady(), "log_std_init", -1, {"network": Dropping()}, {"network": ""}),
    ("PPO", Steady(), "anneal_lr", True, {"optimizer": optax.sgd(0.1)}, {"optimizer": optax.sgd}),
    ("A2C", Steady(), "activation", "relu", {"hidden": ()}, {"hidden": (4,)}),
    ("A2C", Steady(), "layer_norm", True, {"hidden": ()}, {"hidden": (4,)}),
    ("A2C", Steady(), "gae_lambda", 0.5, {"rollout_steps": 1}, {"rollout_steps": 2}),
    ("A2C", Choosing(), "log_std_init", -1, {}, Steady()),
    ("A2C", Choosing(), "scale_actions", True, {}, Steady()),
    ("A2C", Unbounded(), "scale_actions", True, {}, Steady()),
    ("A2C", Steady(), "center_images", True, {}, Seeing()),
    ("A2C", Seeing(), "normalize_obs", True, {}, Steady()),
    ("A2C", Seeing(), "cap_outliers", True, {"normalize_reward": False}, Steady()),
    ("DQN", Choosing(), "use_action_mask", True, {}, Menu()),
    ("DQN", Choosing(), "exploration_fraction", 0.5, {"epsilon_end": 1}, {"epsilon_end": 0.1}),
    ("DQN", Choosing(), "double_q", True, {"gamma": 0}, {"gamma": 0.5}),
    ("PQN", Choosing(), "exploration_fraction", 0.5, {"epsilon_end": 1}, {"epsilon_end": 0.1}),
    ("PQN", Choosing(), "q_lambda", 0.5, {"rollout_steps": 1, "batch_size": 8}, {"rollout_steps": 2}),
    ("SAC", Steady(), "target_entropy_per_dim", -2, {"tune_temperature": False}, {"tune_temperature": True}),
    ("SAC", Steady(), "decay_last_layer", False, {}, {"kernel_decay": 0.1}),
    ("TD3", Steady(), "n_steps", 3, {"gamma": 0}, {"gamma": 0.5}),
    ("TD3", Steady(), "target_noise_clip", 0.1, {"target_noise": 0}, {"target_noise": 0.1}),
    ("TD3", Steady(), "target_noise", 0.1, {"target_noise_clip": 0}, {"target_noise_clip": 0.1}),
]


@pytest.mark.parametrize(("algo", "env", "name", "value", "others", "cure"), IDLE, ids=[row[2] for row in IDLE])
def test_a_setting_is_refused_only_while_it_has_no_effect(algo, env, name, value, others, cure):
    make = getattr(jaxrl, algo)
    with pytest.raises(jaxrl.ConfigError, match=rf"algo\.{name} has no effect"):
        jaxrl.Trainer(env, make(**others, **{name: value}))
    jaxrl.Trainer(env, make(**others))
    env, others = (env, others | cure) if isinstance(cure, dict) else (cure, others)
    assert getattr(jaxrl.Trainer(env, make(**others, **{name: value})).algo, name) == value


def test_a_setting_that_one_member_uses_is_not_refused():
    jaxrl.Trainer(Steady(), **{"algo.adapt_lr": "true,false", "algo.kl_target": 0.02})
    with pytest.raises(jaxrl.ConfigError, match=r"algo\.target_kl"):
        jaxrl.Trainer(Steady(), **{"algo.kl_target": "0.01,0.02"})


def test_a_target_network_that_would_never_move_is_refused():
    with pytest.raises(jaxrl.ConfigError, match=r"algo\.target_interval=1000000 would never move"):
        jaxrl.Trainer(Choosing(), jaxrl.DQN(target_interval=10**6), total_steps=1e4).run()


def test_a_users_algorithm_declares_its_own():
    class Penalised(jaxrl.PPO):
        penalises: bool = False
        kl_coef: float = 0.5

        def idle_settings(self):
            return super().idle_settings() | ({} if self.penalises else {"kl_coef": "without algo.penalises=true"})

        def loss(self, params, network, batch):
            loss, metrics = super().loss(params, network, batch)
            return loss + self.penalises * self.kl_coef * abs(metrics["approx_kl"] - self.kl_target), metrics

    with pytest.raises(jaxrl.ConfigError, match=r"algo\.kl_coef has no effect without algo\.penalises=true"):
        jaxrl.Trainer(Steady(), Penalised(kl_coef=1))
    jaxrl.Trainer(Steady(), Penalised(penalises=True, kl_coef=1, kl_target=0.02))


def test_a_subclass_inherits_the_rules_for_settings_that_no_trace_can_judge():
    class Chunked(jaxrl.PPO):
        def update(self, *arguments):
            state, metrics = super().update(*arguments)
            return state, metrics | {"chunk": self.sequence_steps}

    class Declared(Chunked):
        def idle_settings_on(self, spec):
            return {name: why for name, why in super().idle_settings_on(spec).items() if name != "sequence_steps"}

    with pytest.raises(jaxrl.ConfigError, match=r"sequence_steps has no effect.*If Chunked reads it"):
        jaxrl.Trainer(Steady(), Chunked(sequence_steps=8))
    jaxrl.Trainer(Steady(), Declared(sequence_steps=8))
    with pytest.raises(jaxrl.ConfigError, match=r"kl_target has no effect without algo\.adapt_lr"):
        jaxrl.Trainer(Steady(), Declared(kl_target=0.02), total_steps=1e4).run()
