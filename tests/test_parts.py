"""`jaxrl.parts` is all that our algorithms use, and gives a user's algorithm all that ours have."""

import ast
import doctest
import inspect
import re
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl import parts
from tests.ladder import OBS, Ladder, every_algorithm

ROOT = Path(__file__).parent.parent
PAGE = (ROOT / "docs" / "parts.md").read_text(encoding="utf-8")


def run_example(owner, names):
    """Runs the example in a docstring, and returns the names that it leaves."""
    example = doctest.DocTestParser().get_doctest(owner.__doc__, names, owner.__name__, None, None)
    failed, attempted = doctest.DocTestRunner().run(example, clear_globs=False)
    assert attempted and not failed
    return example.globs


@pytest.fixture(scope="module")
def shared_names():
    return run_example(parts, {"__name__": __name__})


@pytest.mark.parametrize("name", [name for name in parts.__all__ if name != "Metrics"])  # That is only an alias.
def test_each_part_has_an_example_that_runs(name, shared_names):
    run_example(getattr(parts, name), shared_names)


def test_the_manual_names_every_part_and_the_whole_protocol():
    assert [name for name in parts.__all__ if f"`{name}`" not in PAGE] == []
    page = (ROOT / "docs" / "own-algorithms.md").read_text(encoding="utf-8")
    assert [name for name in vars(jaxrl.Algorithm) if not name.startswith("_") and name not in page] == []


@every_algorithm
def test_our_algorithms_use_only_what_a_users_can(name):
    algo_class = getattr(jaxrl, name)
    nodes = list(ast.walk(ast.parse(inspect.getsource(inspect.getmodule(algo_class)))))
    public = {"jaxrl": [*jaxrl.__all__, "parts"], "jaxrl.parts": parts.__all__}
    for node in nodes:
        if isinstance(node, ast.Import):
            assert not [one.name for one in node.names if one.name.startswith("jaxrl")]
        elif isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith("jaxrl")):
            assert {one.name for one in node.names} <= set(public.get(node.module, ())), node.module
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "parts":
            assert node.attr in parts.__all__
        elif isinstance(node, ast.Attribute) and node.attr.startswith("_"):
            assert ast.unparse(node.value) == "self" and node.attr in vars(algo_class), ast.unparse(node)
    bases = algo_class.__bases__
    private = [name for name in vars(algo_class) if re.match("_[^_]", name)]
    overridden = {name for name in private if any(hasattr(base, name) for base in bases)}
    assert overridden <= set(vars(type("Empty", bases, {})))  # Every subclass is given a few such names.


def test_the_trainer_uses_no_private_name_of_an_algorithm_and_guesses_at_none():
    guess = re.compile(r"\balgo\._[a-z]|\b(getattr|hasattr|isinstance)\([\w.]*\balgo,")
    files = [
        path for package in ("loop", "trainer", "cli", "tools") for path in (ROOT / "jaxrl" / package).rglob("*.py")
    ]
    assert files and [path.name for path in files if guess.search(path.read_text(encoding="utf-8"))] == []


@pytest.fixture(scope="module")
def manual():
    """The algorithms that the manual builds from the parts."""
    names = {"__name__": __name__}
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), names)
    return names


def on_two_devices(manual, name, **settings):
    algo = manual[name](**{"hidden": (32,), "lr": 0.01, "batch_size": 64, "normalize_obs": True} | settings)
    env = Ladder(discrete=name == "QLambda", terminates=1, aim=1)
    return jaxrl.Trainer(env, algo, num_envs=16, num_devices=2, total_steps=32_000, eval_episodes=0)


@pytest.mark.headline
@pytest.mark.parametrize(("name", "settings"), [("QLambda", {}), ("DDPG", {"buffer_size": 4000, "anneal_lr": True})])
def test_a_users_algorithm_learns_on_two_devices_and_with_the_kernels(manual, name, settings):
    trainer = on_two_devices(manual, name, **settings)
    result = trainer.run()
    np.testing.assert_allclose(result.policy()(OBS).ravel(), [4, 5, 6], atol=0.3)
    for leaf in jax.tree.leaves(result.state.agent.policy):
        first, second = (shard.data for shard in leaf.addressable_shards)
        np.testing.assert_array_equal(first, second)

    agent, key = jax.device_get(result.state.agent), jax.random.key(0)
    rollout = parts.Transition.zeros(agent.policy, trainer.algo.rollout_steps, 16)
    assert "jaxrl_layers[" in str(jax.make_jaxpr(trainer.algo.act)(agent, None, OBS, key))
    assert "jaxrl_layers_gradients" in str(jax.make_jaxpr(trainer.algo.update)(agent, rollout, key, 0.0))


def test_a_minibatch_that_the_devices_cannot_share_is_refused(manual):
    with pytest.raises(jaxrl.ConfigError, match="minibatch of 63 cannot be split evenly over 2 devices"):
        on_two_devices(manual, "QLambda", batch_size=63).run()
