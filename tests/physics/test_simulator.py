"""The public simulator, against C MuJoCo. test_given.py has each input and each field of the model on each back end."""

import copy
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl import ConfigError
from jaxrl.loop import programs
from jaxrl.physics import Simulator

XML = """
<mujoco>
  <option timestep=".005"/>
  <worldbody>
    <geom type="plane" size="5 5 .1"/>
    <body mocap="true" pos="1 0 .1"><geom size=".1"/></body>
    <body pos="0 0 .099"><freejoint/><geom size=".1"/><site name="imu"/></body>
    <body pos="0 1 1"><joint name="hinge" axis="0 1 0" damping=".1"/><geom size=".1" pos=".3 0 0"/></body>
  </worldbody>
  <actuator><general joint="hinge" dyntype="filter" dynprm=".05"/></actuator>
  <sensor><clock/><accelerometer site="imu"/><jointpos joint="hinge"/></sensor>
  <keyframe><key name="up" time="2" qpos="0 0 1 1 0 0 0 .5" ctrl=".3" act=".1" mpos="2 0 0"/></keyframe>
</mujoco>
"""
MODEL = mujoco.MjModel.from_xml_string(XML)
READS, VARIES = ("sensordata", "xpos"), ("dof_damping", "opt.gravity")
ALWAYS = "time qpos qvel act qacc_warmstart ctrl mocap_pos mocap_quat xfrc_applied qfrc_applied eq_active"
FIELDS = (*ALWAYS.split(), *READS)
INPUTS = {"qvel": np.linspace(-0.3, 0.3, 7), "ctrl": [2], "time": 1, "mocap_pos": [[0.19, 0, 0.1]]}
INPUTS |= {"xfrc_applied": np.arange(24).reshape(4, 6) / 50, "qfrc_applied": np.full(7, 0.1)}


@pytest.fixture(
    scope="module", params=["simd", "mujoco", *(pytest.param(name, marks=pytest.mark.slow) for name in ("mjx", "warp"))]
)
def sim(request):
    return Simulator(MODEL, substeps=2, reads=READS, physics=request.param, varies=VARIES)


@pytest.fixture(scope="module")
def plain():
    return Simulator(MODEL, physics="mujoco")


def in_c(model=MODEL, **fields):
    data = mujoco.MjData(model)
    for name, value in fields.items():
        setattr(data, name, value)
    return data


def assert_same(ours, theirs, tolerance=1e-3, fields=FIELDS):
    for name in fields:
        expected = np.asarray(getattr(theirs, name), float)
        assert getattr(ours, name).shape == expected.shape
        atol = tolerance * (1 + abs(expected).max(initial=0))
        np.testing.assert_allclose(getattr(ours, name), expected, rtol=0, atol=atol, err_msg=name)


@pytest.mark.parametrize(("keyframe", "index"), [(None, -1), ("up", 0), (0, 0)])
def test_new_data_is_as_after_a_reset(keyframe, index):
    theirs = in_c()
    mujoco.mj_resetDataKeyframe(MODEL, theirs, index)
    assert_same(Simulator(MODEL, reads=READS, physics="mujoco").make_data(keyframe), theirs, 1e-7)


def test_steps_from_plain_python_follow_c(sim):
    ours, theirs = sim.make_data().replace(**INPUTS), in_c(**INPUTS)
    for _ in range(5):
        ours = sim.step(ours)
        mujoco.mj_step(MODEL, theirs, 2)
        assert_same(ours, theirs)
    assert float(ours.time) == pytest.approx(1 + 5 * sim.dt) and sim.dt == 0.01


def test_forward_fills_in_the_derived_fields_and_nothing_else(sim):
    before, theirs = sim.make_data().replace(**INPUTS), in_c(**INPUTS)
    after = sim.forward(before)
    mujoco.mj_forward(MODEL, theirs)
    assert_same(after, theirs)
    assert_same(after, before, 0, ALWAYS.split())


def test_scan_in_nested_vmaps_gives_each_env_its_own_model_and_controls(sim):
    def play(damping, gravity, plan):
        start = sim.make_data().replace(dof_damping=damping, opt_gravity=gravity)
        return jax.lax.scan(lambda data, ctrl: (sim.step(data.replace(ctrl=ctrl)), None), start, plan)[0]

    rng = np.random.default_rng(0)
    dampings, gravities, plans = rng.uniform(0, 2, (3, 7)), rng.uniform(-9, 0, (3, 3)), rng.normal(0, 3, (2, 8, 1))
    ends = jax.jit(jax.vmap(jax.vmap(play, (None, None, 0)), (0, 0, None)))(dampings, gravities, plans)
    for index in np.ndindex(3, 2):
        model, theirs = copy.copy(MODEL), in_c()
        model.dof_damping, model.opt.gravity = dampings[index[0]], gravities[index[0]]
        for theirs.ctrl in plans[index[1]]:
            mujoco.mj_step(model, theirs, 2)
        assert_same(jax.tree.map(lambda leaf, index=index: leaf[index], ends), theirs)


def test_only_some_fields_need_be_batched(sim):
    data, controls = sim.make_data(), np.array([[0.0], [1.0], [2.0]])
    axes = jax.tree.map(lambda _: None, data).replace(ctrl=0)
    acts = jax.vmap(sim.step, (axes,))(data.replace(ctrl=controls)).act
    np.testing.assert_allclose(acts, controls * (1 - 0.9**2), atol=1e-6)


def test_float64_mode_leaves_the_data_in_float32(sim):
    expected = sim.step(sim.make_data().replace(**INPUTS))
    with jax.enable_x64(True):
        data = jax.lax.fori_loop(0, 1, lambda _, data: sim.step(data), sim.make_data().replace(**INPUTS))
    assert {leaf.dtype.name for leaf in jax.tree.leaves(data)} == {"float32", "bool"}
    assert_same(data, expected, 1e-6)


def test_gradients_are_refused_by_name_or_right(sim):
    def speed(ctrl):
        return sim.step(sim.make_data().replace(ctrl=ctrl)).act[0]

    if sim.backend == "mjx":
        assert jax.jacfwd(speed)(jnp.ones(1)) == pytest.approx([1 - 0.9**2])
    else:
        with pytest.raises(NotImplementedError, match=f"gradients through `{sim.backend}`"):
            jax.grad(speed)(jnp.ones(1))


class Swing(jaxrl.Env):
    """Holds the pendulum level, whatever its damping in this episode."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,))
    action_space = spaces.Box(-1, 1, (1,))

    @property
    def sim(self):
        return Simulator(MODEL, 2, READS, varies=VARIES)

    def reset(self, key):
        draws = jax.random.uniform(key, (2, 7))
        data = self.sim.make_data().replace(dof_damping=draws[0], qvel=draws[1])
        return data, self.observe(data)

    def step(self, key, data, action):
        data = self.sim.step(data.replace(ctrl=30 * action))
        return data, jaxrl.TimeStep(self.observe(data), -abs(data.qpos[-1]), jnp.bool_(False), data.time > 0.5)

    def observe(self, data):
        return jnp.stack([data.qpos[-1], data.qvel[-1], data.act[0] / 30])


def test_a_checkpoint_from_before_time_rest_goes_on_with_its_episodes(tmp_path, monkeypatch):
    def run(steps, out=None, **more):
        algo = jaxrl.A2C(hidden=(), rollout_steps=4, anneal_lr=False)
        return jaxrl.Trainer(Swing(), algo, total_steps=steps, num_envs=2, eval_episodes=0, **more).run(out)

    with monkeypatch.context() as older:
        stored = programs.stored
        older.setattr(programs, "stored", lambda state: {k: v for k, v in stored(state).items() if "_rest" not in k})
        run(8, tmp_path)
    np.testing.assert_allclose(run(16, resume=tmp_path).state.env_state.inner.time, 0.08, rtol=1e-6)


@pytest.mark.slow
def test_an_env_around_it_trains_and_resumes_exactly(tmp_path):
    def run(steps, out=None, **more):
        algo = jaxrl.PPO(anneal_lr=False)
        return jaxrl.Trainer(Swing(), algo, total_steps=steps, eval_episodes=8, **more).run(out)

    jaxrl.check_env(Swing())
    halfway, unbroken = run(20_000, tmp_path), run(40_000)
    scores = [one.summary["members"][0]["eval_return"] for one in (halfway, run(40_000, resume=tmp_path), unbroken)]
    assert scores[0] != scores[1] == scores[2]


def test_auto_takes_simd_on_a_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        assert Simulator(MODEL, 2, READS, varies=VARIES).backend == "simd"


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('dynprm=".05"', 'delay=".012" nsample="4" interp="linear"', "delay"),
        ('<jointpos joint="hinge"', '<jointpos joint="hinge" delay=".01" nsample="4"', "sensor"),
    ],
)
def test_a_model_with_delays_falls_back_with_the_reason_and_keeps_them_in_its_data(old, new, named):
    model = mujoco.MjModel.from_xml_string(XML.replace(old, new))
    with pytest.warns(UserWarning, match=f"`mujoco` physics, because .*{named}"):
        sim = Simulator(model, reads=READS)
    ours, theirs = sim.make_data(), in_c(model)
    for theirs.ctrl in 9 * np.sin(np.arange(40.0))[:, None]:
        ours = sim.step(ours.replace(ctrl=theirs.ctrl))
        mujoco.mj_step(model, theirs)
        assert_same(ours, theirs, 1e-5, ("time", "qpos", "qvel"))
        assert float(ours.sensordata[-1]) == pytest.approx(theirs.sensordata[-1], abs=1e-5)
    assert sim.backend == "mujoco" and float(sim.step(ours.replace(time=7)).time) == pytest.approx(7.005)


def test_every_form_of_a_model_is_taken_and_copied(tmp_path, plain):
    (tmp_path / "model.xml").write_text(XML)
    mujoco.mj_saveModel(MODEL, str(tmp_path / "model.mjb"))
    own = copy.copy(MODEL)
    sources = [own, mujoco.MjSpec.from_string(XML), str(tmp_path / "model.xml"), tmp_path / "model.mjb"]
    sims = [Simulator(source, physics="mujoco") for source in sources]
    own.opt.gravity = 0
    for sim in sims:
        assert_same(sim.step(sim.make_data()), plain.step(plain.make_data()), 0, ("qpos", "qvel"))


def test_data_is_a_pytree_with_names_that_can_be_stored(plain):
    data = plain.make_data("up")
    assert {jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(data)} >= {".qpos", ".time"}
    assert_same(plain.step(pickle.loads(pickle.dumps(data))), plain.step(copy.deepcopy(data)), 0, ALWAYS.split())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *(({"substeps": value}, "substeps takes a whole number") for value in (0, 1.5, True, "2")),
        ({"physics": "smid"}, "did you mean `simd`"),
        ({"reads": "sensors"}, "did you mean `sensordata`"),
        ({"reads": ["qpos"]}, "always has qpos"),
        ({"reads": None}, "reads takes a tuple of names"),
        ({"varies": ["body_masses"]}, "did you mean `body_mass`"),
        ({"varies": ["gravity"]}, "'opt.gravity'"),
        ({"varies": ["geom_condim"]}, "geom_condim cannot differ"),
        ({"varies": ["hfield_data"]}, "hfield_data cannot differ"),
        ({"varies": ["geom_rbound"]}, "follows from other fields"),
        ({"varies": ["actuator_delay"], "physics": "mujoco"}, "actuator_delay .* in a model that sets none"),
        ({"model": "absent.xml"}, "'absent.xml': there is no such file"),
        ({"model": "."}, "it is a folder"),
        ({"model": "nul\0.xml"}, "cannot load the model"),
        ({"model": __file__}, "cannot load the model"),
        ({"model": XML}, "from_xml_string"),
        ({"model": mujoco.MjData(MODEL)}, "not a MjData"),
        ({"model": mujoco.MjSpec.from_string(XML.replace('site="imu"', 'site="x"'))}, "cannot compile the MjSpec"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ConfigError, match=message):
        Simulator(**{"model": MODEL} | arguments)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda sim, data: data.replace(qpos=np.zeros(7)), r"qpos takes the shape \(8,\).* not \(7,\)"),
        (lambda sim, data: data.replace(ctrl=1.0), r"ctrl takes the shape \(1,\)"),
        (lambda sim, data: data.replace(ctrl="up"), "real numbers"),
        (lambda sim, data: data.replace(ctrl=None), "real numbers"),
        (lambda sim, data: data.replace(qpose=0), "did you mean `qpos`"),
        (lambda sim, data: data.replace(body_mass=0), "name 'body_mass' in the Simulator's `varies`"),
        (lambda sim, data: sim.step(data.replace(ctrl=np.zeros((4, 1)))), "use jax.vmap"),
        (lambda sim, data: sim.forward(mujoco.MjData(MODEL)), "make_data"),
        (lambda sim, data: Simulator(MODEL, 1, READS, "mujoco").step(data), "another model, `reads`"),
        (lambda sim, data: sim.make_data("down"), "unknown keyframe 'down'"),
        (lambda sim, data: sim.make_data(1), "index below 1"),
    ],
)
def test_bad_data(plain, use, message):
    with pytest.raises(ConfigError, match=message):
        use(plain, plain.make_data())


def test_data_says_how_to_get_a_field_and_how_to_change_one(plain):
    data = plain.make_data()
    with pytest.raises(AttributeError, match="name it in the Simulator's `reads`"):
        _ = data.sensordata
    with pytest.raises(AttributeError, match=r"data.replace\(ctrl="):
        data.ctrl = np.ones(1)


def test_importing_the_package_loads_neither_jax_nor_mujoco():
    script = "import sys, jaxrl.physics; assert not {'jax', 'mujoco', 'numpy'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.parametrize("varies", [(), ("opt.timestep",)])
def test_time_does_not_drift(varies):
    model = mujoco.MjModel.from_xml_string(
        '<mujoco><option timestep=".0007"/><worldbody><body><joint/><geom size=".1"/></body></worldbody></mujoco>'
    )
    sim = Simulator(model, substeps=3, varies=varies)
    run = jax.jit(lambda data: jax.lax.fori_loop(0, 50_000, lambda _, data: sim.step(data), data))
    for start in (0, 3600, 1e6):  # At the last, one step is less than float32's last digit.
        data = run(sim.make_data().replace(time=start))
        assert float(data.time) == pytest.approx(start + 105, rel=2e-7)
    assert float(sim.step(data.replace(time=0)).time) == pytest.approx(0.0021, rel=2e-7)
