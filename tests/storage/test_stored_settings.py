"""A run stores the settings that it was given, or says that it cannot and is not opened without them."""

import dataclasses
import enum
import functools
import shutil
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import yaml

import jaxrl
from jaxrl.envs.tasks.hopper import Hopper
from jaxrl.storage.folder import RunFolder
from jaxrl.trainer import device_race, placement, stored_config
from tests.toys import Steady, small_trainer

STORED = Path(__file__).parents[1] / "stored"


class Mode(enum.Enum):
    EASY = 1
    HARD = 2


class Pair(NamedTuple):
    low: float
    high: float


@dataclasses.dataclass(frozen=True)
class Weights:
    speed: float = 1.0


class Holder(Steady):
    anything: Any = None
    goal: tuple[float, ...] = (0.0, 0.0)
    bonus: float | None = None
    label: str | None = None
    target: jax.Array = dataclasses.field(default_factory=lambda: jnp.zeros(2))
    mode: Mode = Mode.EASY
    side: Literal["left", "right"] = "left"
    inner: jaxrl.Env = Steady()
    shaping: Callable = lambda reward: reward
    name: str = "holder"


class Paid(Steady):
    """Each step earns the sum of `goal`, `table` and the inner env's length, passed through `shaping`."""

    goal: tuple[float, ...] = (0.0,)
    table: Any = 0
    inner: jaxrl.Env = Steady(length=0)
    shaping: Callable = jnp.abs

    def step(self, key, state, action):
        state, timestep = super().step(key, state, action)
        return state, timestep.replace(reward=self.shaping(sum(self.goal) + np.sum(self.table) + self.inner.length))


class Tuned(jaxrl.PPO):
    anything: Any = None


def double(value):
    return 2 * value


def matrices(params):
    return jax.tree.map(lambda leaf: leaf.ndim > 1, params)


def holding(anything=None, name="", workers=0):
    return Holder(anything=(anything, name, workers))


def written(folder, trainer):
    """The folder, with the trainer's config.yaml. Nothing is trained."""
    stored_config.check_storable(trainer._plan)
    RunFolder(folder).write_config(stored_config.document(trainer._plan))
    return folder / "config.yaml"


def env_of(trainer):
    return trainer._first.unplaced_env


VALUES = [
    *(None, True, 3, 1e-7, float("inf"), "3", "null", "1,2", "a],b", "py(1)", "", b"\0", Path("a b")),
    *((1, 2.0), [1, (2,)], [], {}, {"a": {"b": (1,)}}, {1: "x", "a.b": None}, {"a", "b"}),
    *(np.float32(0.1), np.arange(6, dtype=np.int16).reshape(2, 3), np.float32([0.1, -np.inf]), np.zeros((0, 2))),
    *(np.random.default_rng(0).normal(size=(40, 40)), np.dtype("uint8"), list(range(1000))),
    *(Mode.HARD, Pair(0.0, 1.0), Weights(2.0), Steady(length=9), Steady, gymnasium.spaces.Box(0, 1, (2,))),
    *(double, jnp.tanh, jax.nn.relu, np.sin, jnp.float32, optax.adam),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_value_comes_back_as_it_was_given(tmp_path, value):
    trainer = jaxrl.Trainer(Holder(anything=value), Tuned(anything=value))
    again = jaxrl.Trainer(config=written(tmp_path, trainer))
    made = jaxrl.Trainer(config=written(tmp_path, jaxrl.Trainer(functools.partial(holding, value, "n", workers=2))))
    assert env_of(made).anything[1:] == ("n", 2)
    for found in (env_of(again).anything, again.algo.anything, env_of(made).anything[0]):
        assert type(found) is type(value) and getattr(found, "dtype", None) == getattr(value, "dtype", None)
        np.testing.assert_equal(found, value)
        assert isinstance(value, set) or repr(found) == repr(value)


def test_fields_with_annotations_are_stored_plainly_and_can_be_typed(tmp_path):
    words = {"goal": "[3,4]", "bonus": "10", "label": "7", "target": "[1,2]", "mode": "HARD", "side": "right"}
    env = {"name": f"{__name__}:Holder", **words, "inner.length": "9", "name_": "mine"}
    config = written(tmp_path, jaxrl.Trainer(env))
    stored = yaml.safe_load(config.read_text())["env"]
    assert [stored[key] for key in ("goal", "bonus", "label", "target")] == [[3, 4], 10, "7", [1, 2]]
    assert stored["inner"] == "py(make('tests.toys:Steady', length=9, terminates=False))" and "shaping" not in stored
    env = env_of(jaxrl.Trainer(config=config))
    assert (env.goal, env.bonus, env.label, env.mode, env.side) == ((3.0, 4.0), 10.0, "7", Mode.HARD, "right")
    assert (env.inner, env.name, env.target.dtype) == (Steady(length=9), "mine", jnp.float32)


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        ("goal", "[3,x]", "env.goal must be a number"),
        ("bonus", "much", "env.bonus must be a number"),
        ("target", "[[1],[2,3]]", "must be an array of numbers"),
        ("mode", "HRAD", "did you mean `HARD`"),
        ("inner", "cartpole", "env.inner takes an object"),
        ("inner.lenght", "3", "did you mean `env.inner.length`"),
        ("goal.x", "3", "has no settings of its own"),
        ("anything", "py(open('x'))", "may hold only literals"),
        ("anything", "py(named('os:getcwd')())", "may hold only literals"),
        ("anything", "py(make('pathlib:Path'))", "make takes an env's class"),
        ("anything", "py(array([1], 'object'))", "holds numbers or flags"),
        ("anything", "py(1 2)", "not a Python literal"),
    ],
)
def test_bad_text_for_such_a_field(key, text, message):
    with pytest.raises(jaxrl.ConfigError, match=message):
        jaxrl.Trainer(Holder, **{f"env.{key}": text})


def test_a_partial_of_gymnasiums_make_and_a_partial_in_a_field_are_stored(tmp_path):
    trainer = jaxrl.Trainer(functools.partial(gymnasium.make, "Pendulum-v1", g=3.0))
    assert jaxrl.Trainer(config=written(tmp_path, trainer))._first.config()["env"] == {
        "name": "gymnasium.envs.registration:make",
        **{"id": "Pendulum-v1", "g": 3.0, "workers": 0},
    }
    trainer = jaxrl.Trainer(Holder(shaping=functools.partial(jnp.clip, max=2)))
    assert env_of(jaxrl.Trainer(config=written(tmp_path, trainer))).shaping(5) == 2


def test_a_wrapped_task_and_the_classes_of_a_script_are_stored(tmp_path, monkeypatch):
    inner = Hopper(healthy_reward=3, mass_scale=(0.5, 2))
    config = written(tmp_path, jaxrl.Trainer(functools.partial(holding, (inner,))))
    assert env_of(jaxrl.Trainer(config=config)).anything[0] == (inner,)
    scripted = type("Scripted", (Holder,), {"__module__": "__main__"})
    with monkeypatch.context() as patch:
        patch.setattr(sys.modules["__main__"], "Scripted", scripted, raising=False)
        config = written(tmp_path, jaxrl.Trainer(scripted(inner=scripted(bonus=1.0))))
        assert env_of(jaxrl.Trainer(config=config)).inner.bonus == 1
    with pytest.raises(jaxrl.ConfigError, match="is from the script that trained the run"):
        jaxrl.Trainer(config=config)


class Connected(Steady):
    handle: Any = dataclasses.field(default_factory=object)
    derived: Any = None

    def __post_init__(self):
        object.__setattr__(self, "derived", lambda: self.length)


@pytest.mark.filterwarnings("error")
def test_what_a_class_makes_for_itself_need_not_be_stored(tmp_path):
    written(tmp_path, jaxrl.Trainer(Connected(length=3)))
    (tmp_path / "metrics.jsonl").touch()
    (tmp_path / "summary.json").touch()
    assert env_of(jaxrl.Trainer(resume=tmp_path)).derived() == 3


@dataclasses.dataclass(eq=False)
class Node:
    parent: Any = None


def cycle():
    node = Node()
    node.parent = Node(node)
    return node


class Maker:
    def __call__(self):
        return Steady()


def local_class():
    class Local(Steady):
        pass

    return Local()


@dataclasses.dataclass
class Doubling:
    size: int

    def __post_init__(self):
        self.size *= 2


@pytest.mark.parametrize(
    ("env", "algo", "key"),
    [
        (lambda: Steady(), None, "env"),
        (functools.wraps(holding)(lambda: Steady()), None, "env"),
        (Maker(), None, "env"),
        (Maker().__call__, None, "env"),
        (local_class(), None, "env"),
        (functools.partial(lambda *sizes: Steady(), 3), None, "env"),
        (Holder(shaping=lambda reward: 0), None, "env.shaping"),
        (Holder(inner=Holder(inner=local_class())), None, "env.inner"),
        (Holder(anything=np.zeros(70_000)), None, "env.anything"),
        (Holder(anything=cycle()), None, "env.anything"),
        (Holder(anything=jax.random.key(0)), None, "env.anything"),
        (Holder(anything=Doubling(1)), None, "env.anything"),
        (functools.partial(holding, object()), None, "env.anything"),
        (Steady(), Tuned(anything=lambda: 1), "algo.anything"),
        (Steady(), jaxrl.PPO(optimizer=lambda lr: optax.sgd(lr)), "algo.optimizer"),
    ],
)
def test_what_cannot_be_stored_is_told_at_the_start_and_asked_for(tmp_path, env, algo, key):
    with pytest.warns(UserWarning, match=f"the run folder cannot store {key}, so"):
        config = written(tmp_path, jaxrl.Trainer(env, algo))
    for settings in ({"config": config}, {"resume": tmp_path}):
        with pytest.raises(jaxrl.ConfigError, match=f"^{key} .*(could not store|cannot make again).*from Python"):
            jaxrl.Trainer(**settings)
    assert not stored_config.changes(jaxrl.Trainer(env, algo, resume=tmp_path)._plan, RunFolder(tmp_path))


@pytest.fixture(scope="module")
def paid(tmp_path_factory):
    """A run whose env pays 2 * (3 + 30 + 300) in each of 5 steps."""
    folder = tmp_path_factory.mktemp("paid")
    env = Paid(goal=(1.0, 2.0), table=np.array([10, 20]), inner=Steady(length=300), shaping=double)
    with warnings.catch_warnings(action="error"):
        assert small_trainer(env, total_steps=256).run(folder).summary["members"][0]["eval_return"] == 3330
    return folder


def test_evaluating_and_resuming_use_the_env_that_was_trained_in(paid, tmp_path):
    assert jaxrl.evaluate(paid, eval_episodes=4).mean == 3330
    result = jaxrl.Trainer(resume=shutil.copytree(paid, tmp_path / "run"), total_steps=512).run()
    assert (result.summary["steps"], result.summary["members"][0]["eval_return"]) == (512, 3330)


def edited(source, folder, **changes):
    """A copy of a run with some sections of its config.yaml updated. None removes an entry."""
    config = yaml.safe_load((shutil.copytree(source, folder) / "config.yaml").read_text())
    for key, value in changes.items():
        if isinstance(value, dict):
            value = {name: item for name, item in (config[key] | value).items() if item is not None}
        config[key] = value
    kept = {key: value for key, value in config.items() if value is not None}
    (folder / "config.yaml").write_text(yaml.safe_dump(kept))
    return folder


def test_an_evaluation_asks_for_what_was_not_stored(paid, tmp_path):
    run = edited(paid, tmp_path / "run", env={"shaping": "py(unstored('a lambda'))"})
    with pytest.raises(jaxrl.ConfigError, match=r"env\.shaping was a lambda, which the run could not store"):
        jaxrl.evaluate(run)
    assert jaxrl.evaluate(run, eval_episodes=4, **{"env.shaping": double}).mean == 3330


def test_a_run_of_the_first_release_says_what_it_lacks_and_resumes_with_its_partial(paid, tmp_path):
    run = edited(paid, tmp_path / "dropped", env={"goal": None, "table": None}, auto=None, format=2)
    with pytest.warns(UserWarning, match=r"does not store env\.goal, env\.table, so the defaults of Paid are used"):
        jaxrl.Trainer(resume=run)
    with pytest.warns(UserWarning, match=r"does not store env\.table, so"):
        assert jaxrl.evaluate(run, eval_episodes=4, **{"env.goal": "[1,2]"}).mean == 3030
    fields = dict.fromkeys(["goal", "table", "inner", "shaping", "length", "terminates"])
    run = edited(paid, tmp_path / "partial", env={"name": "functools:partial", **fields}, format=2)
    with pytest.raises(jaxrl.ConfigError, match="could not store: give it again from Python"):
        jaxrl.evaluate(run)
    trainer = jaxrl.Trainer(functools.partial(Paid, length=5), resume=run)
    assert stored_config.changes(trainer._plan, RunFolder(run)) == {"env.length": (None, "5")}


@pytest.mark.parametrize(
    ("before", "agrees"),
    [
        ("optax._src.alias:adamw(b1=0.5, mask=...)", True),
        ("optax:adamw(b1=0.6, mask=...)", False),
        ("optax:adamw(b1=0.5)", False),
        ("optax:lion(b1=0.5, mask=...)", False),
    ],
)
def test_an_argument_that_a_run_left_out_may_be_the_one_that_is_given_again(before, agrees):
    now = jaxrl.Trainer(Steady(), jaxrl.PPO(optimizer=functools.partial(optax.adamw, b1=0.5, mask=matrices)))
    text = now._first.config()["algo"]["optimizer"]
    assert text == f"optax:adamw(b1=0.5, mask=named('{__name__}:matrices'))"
    assert stored_config.agree("algo.optimizer", before, text, 4) == agrees


def test_a_resume_sees_that_an_object_has_taken_the_place_of_plain_data(paid, tmp_path):
    run = edited(paid, tmp_path / "run", env={"shaping": "abs"})
    trainer = jaxrl.Trainer(resume=run, **{"env.shaping": double})
    assert list(stored_config.changes(trainer._plan, RunFolder(run))) == ["env.shaping"]


def test_a_sweep_over_objects_is_stored(tmp_path):
    sweep = {"env.anything": [(1, 2), Weights(3.0)]}
    trainer = jaxrl.Trainer(holding, sweep=sweep)
    again = jaxrl.Trainer(config=written(tmp_path, trainer))
    assert [one.unplaced_env.anything[0] for one in again._plan.populations] == sweep["env.anything"]
    labels = [
        [member.first_record().overrides["env.anything"] for member in one._plan.members] for one in (trainer, again)
    ]
    assert labels[0] == labels[1] == [[1, 2], f"py(make('{__name__}:Weights', speed=3.0))"]


GPU = {"device": "gpu", "physics": "mjx"}


@pytest.mark.parametrize(
    ("stored", "auto", "given", "physics"),
    [
        (GPU, None, {}, "auto"),
        (GPU, None, {"device": "cpu"}, "auto"),
        (GPU, None, {"physics": "mujoco"}, "mujoco"),
        (GPU | {"physics": "mujoco"}, None, {}, "mujoco"),
        ({"physics": "mjx"}, None, {}, "mjx"),
        ({}, None, {}, "simd"),
        (GPU, {"settings": ["device", "physics"], "machine": "gpu Linux x86_64"}, {}, "auto"),
        (GPU, {"settings": ["device"], "machine": "gpu Linux x86_64"}, {}, "mjx"),
        (GPU, {"settings": ["physics"], "machine": "gpu Linux x86_64"}, {"device": "cpu"}, "auto"),
        ({"physics": "mujoco"}, {"settings": ["device", "physics"], "machine": "cpu Other riscv64"}, {}, "auto"),
        ({"physics": "mujoco"}, {"settings": ["device", "physics"], "machine": "here"}, {}, "mujoco"),
    ],
)
def test_auto_is_chosen_again_only_on_another_kind_of_machine(tmp_path, monkeypatch, stored, auto, given, physics):
    """The stand-in for a GPU's run is a stored one with an edited config. Without `auto` it is of the first release."""
    monkeypatch.setattr(placement, "machine", lambda: "here")
    run = edited(STORED / "format-2-sweep", tmp_path / "run", **stored)
    if auto:
        with (run / "config.yaml").open("a") as file:
            yaml.safe_dump({"auto": auto}, file)
    for origin in ({"resume": run}, {"config": run / "config.yaml"}):
        population = jaxrl.Trainer(**origin, **given)._first
        assert (population.device.platform, population.settings.physics) == ("cpu", physics)


def test_a_device_that_was_asked_for_is_not_given_up(paid, tmp_path):
    run = edited(paid, tmp_path / "run", device="gpu", auto={"settings": ["physics"]})
    with pytest.raises(jaxrl.ConfigError, match="device=gpu is not available"):
        jaxrl.Trainer(resume=run)


def test_a_doubtful_accelerator_is_timed_again_only_on_another_machine(paid, monkeypatch):
    paces = {"auto": device_race.Pace("gpu", 1, 100), "cpu": device_race.Pace("cpu", 100, 1)}
    monkeypatch.setattr(device_race, "doubt", lambda *_: "it is doubtful")
    monkeypatch.setattr(device_race, "pace", lambda population: paces[population.settings.device])

    def prepared():
        trainer = jaxrl.Trainer(resume=paid)
        with trainer._launcher.prepared(None):
            return trainer

    assert prepared()._launcher.device_choice is None
    monkeypatch.setattr(placement, "machine", lambda: "gpu Linux x86_64")
    trainer = prepared()
    assert trainer._launcher.device_choice.paces[0].device == trainer._first.settings.device == "cpu"
    assert stored_config.document(trainer._plan)["auto"]["settings"] == ["device", "physics"]


def test_a_resume_remembers_which_settings_were_auto(paid, tmp_path):
    def recorded(run, **settings):
        return stored_config.document(jaxrl.Trainer(resume=run, **settings)._plan)["auto"]

    assert recorded(paid) == {"settings": ["device", "physics"], "machine": placement.machine()}
    assert recorded(paid, device="cpu")["settings"] == ["physics"]
    run = edited(STORED / "format-2-sweep", tmp_path / "run", **GPU)
    assert recorded(run)["settings"] == ["device", "physics"]
    changed = stored_config.changes(jaxrl.Trainer(resume=run)._plan, RunFolder(run))
    assert changed == {"device": ("gpu", "cpu"), "physics": ("mjx", "simd")}
