"""What a user writes in a subclass wins over the preset, or is refused."""

import jax
import pytest

import jaxrl
from jaxrl.envs.tasks.classic import CartPole
from tests.toys import Steady


class Annotated(jaxrl.PPO):
    lr: float = 0.0123
    hidden: tuple[int, ...] = (8,)


class Bare(jaxrl.PPO):
    lr = 0.0123
    hidden = [8]  # noqa: RUF012  # As people write it.


class Values:
    lr, hidden = 0.0123, (8,)


class Mixed(Values, jaxrl.PPO):
    pass


class Grandchild(Bare):
    weight: float = 1.0


class Sibling(jaxrl.PPO):
    clip_range = 0.2


class Diamond(Sibling, Annotated):
    pass


@pytest.mark.parametrize("cls", [Annotated, Bare, Mixed, Grandchild, Diamond])
def test_a_subclasss_value_wins_over_the_preset_and_a_given_one_over_both(cls):
    for algo in (cls(), f"{__name__}:{cls.__name__}"):
        for preset in ("fast", "sb3"):
            chosen = jaxrl.Trainer(Steady(), algo, preset=preset).algo
            assert (chosen.lr, chosen.hidden, chosen.normalize_obs) == (0.0123, (8,), preset == "fast")
    assert 0.0123 in jax.tree.leaves(chosen)
    assert (
        jaxrl.Trainer(Steady(), cls(lr=0.5)).algo.lr == jaxrl.Trainer(Steady(), algo, **{"algo.lr": 0.5}).algo.lr == 0.5
    )
    with pytest.raises(jaxrl.ConfigError, match="lr must be at least 0"):
        cls(lr=-1)


def test_a_value_that_equals_the_parents_default_and_one_passed_by_an_init_win_too():
    class Same(jaxrl.PPO):
        lr = jaxrl.PPO().lr

    class Passing(jaxrl.PPO):
        def __init__(self, **values):
            super().__init__(lr=0.0123, **values)

    rates = [jaxrl.Trainer(Steady(), algo).algo.lr for algo in (jaxrl.PPO(), Same(), Passing(epochs=2))]
    assert rates == [2e-3, 3e-4, 0.0123]


def test_a_stored_value_wins_over_the_subclasss(tmp_path):
    (tmp_path / "c.yaml").write_text(f"format: 2\nenv: cartpole\nalgo: {{name: '{__name__}:Bare', lr: 0.001}}")
    assert jaxrl.Trainer(config=tmp_path / "c.yaml").algo.lr == 0.001


def test_an_envs_subclass_needs_no_annotation():
    class Short(CartPole):
        max_episode_steps = 7

    assert jaxrl.Trainer(Short).env.max_episode_steps == Short().max_episode_steps == 7


def test_what_cannot_win_is_refused():
    for parent, members, message in [
        (jaxrl.PPO, {"lr": property(lambda _: 0.1)}, "Mine.lr is a setting, so it cannot be a property"),
        (jaxrl.MujocoTask, {"backend": "mujoco"}, "Mine.backend would be ignored.*physics="),
        (jaxrl.MujocoTask, {"backend": "mujoco", "__annotations__": {"backend": str}}, "would be ignored"),
        (jaxrl.PPO, {"lr": "quick"}, "lr must be a number"),
    ]:
        with pytest.raises(jaxrl.ConfigError, match=message):
            type("Mine", (parent,), members)()


def test_a_name_that_looks_like_a_setting_is_refused_unless_it_is_a_float_field_that_is_read():
    class Mine(jaxrl.PPO):
        ent_coef: float = 0.5

        def loss(self, *arguments):
            return jax.tree.map(lambda value: self.ent_coef * value, super().loss(*arguments))

    jaxrl.Trainer(Steady(), Mine())
    for name, kinds, fix in [
        ("learning_rate", {}, "`lr` in the class"),
        ("learning_rate", {"learning_rate": float}, "`lr` in the class"),
        ("num_envs", {"num_envs": int}, "`num_envs` as a setting of the run"),
    ]:
        other = type("Other", (Mine,), {name: 8, "__annotations__": kinds})
        with pytest.raises(jaxrl.ConfigError, match=f"does not read Other.{name}: set {fix}"):
            jaxrl.Trainer(Steady(), other())
    steps = {"n_steps": 3, "__annotations__": {"n_steps": int}}
    assert jaxrl.Trainer(Steady(), type("WithMethods", (Mine,), dict(steps))()).algo.n_steps == 3
    with pytest.raises(jaxrl.ConfigError, match=r"does not read Without\.n_steps: set `rollout_steps`"):
        jaxrl.Trainer(Steady(), type("Without", (jaxrl.PPO,), dict(steps))())
