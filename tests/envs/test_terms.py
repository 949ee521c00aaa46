"""An observation that is made of terms, and what a subclass of a task inherits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import tasks
from jaxrl.envs.mirror import Mirror, declared
from jaxrl.tasks import Term
from tests.envs.test_hooks import Plain


class Cart(tasks.TermTask):
    model, reward = Plain.model, Plain.reward

    def observation_terms(self):
        return [
            Term("place", 1, lambda data: data.qpos[0] + 5, mirror=[-1], keys=("critic",)),
            Term("swing", 3, lambda data: data.qvel[1:] + np.arange(3), mirror=jnp.flip, noise=0.5),
            Term("speed", 1, lambda data: data.qvel[0] + 3, mirror=[-1]),
        ]

    def mirror_action(self, action):
        return -action


def test_the_terms_give_the_layout_the_noise_and_the_mirror():
    task = Cart(backend="mujoco", obs_noise_scale=2.0)
    obs = jax.jit(jax.vmap(task.reset))(jax.random.split(jax.random.key(0), 500))[1]
    assert (obs["critic"] == np.array([5, 0, 1, 2, 3])).all()
    np.testing.assert_allclose([obs["policy"].min(0), obs["policy"].max(0)], [[-1, 0, 1, 3], [1, 2, 3, 3]], atol=0.03)
    image = task.mirror_obs({"critic": jnp.arange(1.0, 6), "policy": jnp.arange(1.0, 5)})
    assert (image["critic"].tolist(), image["policy"].tolist()) == ([-1, 4, 3, 2, -5], [3, 2, 1, -4])


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (Term("speed", 1, lambda data: data.qvel[0], [1]), "two terms named 'speed'"),
        (Term("pose", 4, lambda data: data.qpos, [1] * 4), "'pose' has 5 entries, not 4"),
        (Term("pose", 5, lambda data: data.qpos, [1]), "'pose' has 1 signs, not 5"),
    ],
)
def test_a_mistake_in_a_term_is_named(term, message):
    task = type("Task", (Cart,), {"observation_terms": lambda self: [*Cart.observation_terms(self), term]})()
    with pytest.raises(jaxrl.ConfigError, match=message):
        Mirror.read(declared(task), task.observation_space, task.action_space)


def test_a_subclass_inherits_the_preset_and_the_mirror_and_a_new_term_joins_that():
    class Sideways(tasks.G1Flat):
        def observation_terms(self):
            return [*super().observation_terms(), Term("drift", 1, lambda data: data.qvel[1], mirror=[-1])]

    task = Sideways()
    mirror = Mirror.read(declared(task), task.observation_space, task.action_space)
    assert len(mirror.obs.sources) == 105 + 100 and (mirror.obs.sources[-1], mirror.obs.signs[-1]) == (204, -1)
    assert jaxrl.Trainer(task).algo == jaxrl.Trainer("g1-flat").algo


def test_an_inherited_mirror_is_refused_where_it_would_be_used_on_another_observation(tmp_path):
    class Wider(Cart):
        def observe(self, data):
            return super().observe(data) | {"drift": data.qvel[:1]}

    for use in (jaxrl.Trainer, jaxrl.check_env):
        with pytest.raises(jaxrl.ConfigError, match=r"Wider overrides `observe`.*`mirror_obs = Cart\.mirror_obs`"):
            use(Wider(backend="mujoco"))
    for members in ({"mirror_obs": Cart.mirror_obs}, {"mirror_obs": None, "mirror_action": None}):
        jaxrl.Trainer(type("Stated", (Wider,), members))
    jaxrl.Trainer(Wider, **{"algo.symmetry": "off"})
    jaxrl.Trainer(Wider, "sac")
    (tmp_path / "stored.yaml").write_text("format: 3")
    jaxrl.Trainer(Wider, config=tmp_path / "stored.yaml")
