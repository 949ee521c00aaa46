"""The hooks of a MuJoCo task against C MuJoCo, and how a subclass overrides them."""

import ast
import copy
import inspect
from pathlib import Path

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl import tasks
from jaxrl.envs.batched import AutoReset
from jaxrl.envs.interface import check_interface
from jaxrl.envs.mujoco import hooks, toolkit
from jaxrl.tasks import hook

ROOT, KEY = Path(__file__).parents[2], jax.random.key(0)
CRANE = """
<mujoco>
  <option timestep=".01"/>
  <worldbody>
    <body name="goal" mocap="true"><site name="goal"/></body>
    <body name="cart" pos="0 0 1">
      <joint name="rail" type="slide" axis="1 0 0" damping="1"/><geom name="cart" size=".1" contype="0"/>
      <body name="load">
        <joint name="swing" type="ball" damping=".1"/><geom name="load" pos="0 0 -.4" size=".1" contype="0"/>
        <site name="tip" pos="0 0 -.5"/>
      </body>
    </body>
  </worldbody>
  <actuator><motor name="winch" joint="rail" gear="10" ctrlrange="-1 1"/></actuator>
  <sensor>
    <jointvel name="speed" joint="rail"/>
    <framepos name="to_goal" objtype="site" objname="goal" reftype="site" refname="tip"/>
  </sensor>
</mujoco>
"""


class Plain(jaxrl.MujocoTask):
    model = mujoco.MjSpec.from_string(CRANE)

    def observe(self, data):
        return data.qpos

    def reward(self, before, action, after):
        return after.qvel[0]


class Crane(Plain):
    """It uses every hook but `make_model` and `carries_reads`."""

    max_episode_steps: int = 8
    mass_scale: tuple[float, ...] = (2.0,)
    substeps, reads = 3, ("sensordata", "xpos", "site_xpos", "geom_xpos", "actuator_force")
    action_space = spaces.Box(-1, 1, (2,))

    @hook
    def action_delay(self):
        return 0, 2

    @hook
    def first_notes(self, key, last):
        level = 0 if last is None else last.notes["level"] + 1
        return {"level": level, "factor": jax.random.uniform(key, minval=0.5, maxval=2), "goal": jnp.array([1.0, 0, 0])}

    @hook
    def place(self, qpos, notes):
        return qpos.at[0].set(notes["level"])

    @hook
    def fields(self, notes):
        scaled = {name: getattr(self.model, name) * notes["factor"] for name in ("dof_damping", "body_mass")}
        return scaled | {"opt.gravity": [0, 0, -5], "mocap_pos": notes["goal"][None]}

    @hook
    def control(self, data, action):
        wind = jnp.zeros((self.model.nbody, 6)).at[self.model.body("load").id, 1].set(20 * action[1])
        return {"ctrl": action[:1] - 0.1 * data.joint("rail").qvel, "xfrc_applied": wind}

    @hook
    def next_notes(self, key, before, action, after):
        return {"goal": before.notes["goal"] + 0.1}

    def observe(self, data):
        return {"noisy": data.sensor("to_goal").data, "exact": by_name(data, jnp)}

    @hook
    def add_noise(self, key, data, obs):
        return obs | {"noisy": obs["noisy"] + jax.random.uniform(key, (3,), minval=1, maxval=2)}

    @hook
    def truncated(self, data):
        return (data.notes["level"] == 1) & (data.notes["goal"][1] > 0.25)

    @hook
    def metrics(self, before, after):
        return {"level": after.notes["level"]}


def by_name(data, xp):
    """This reads our data and MuJoCo's alike."""
    places = [data.body("goal").xpos, data.site("tip").xpos, data.geom("load").xpos]
    joints = [data.joint("swing").qpos, data.joint("swing").qvel, data.actuator("winch").force]
    return xp.concatenate([data.sensor("to_goal").data, data.sensor("speed").data, *places, *joints])


def played(task, steps, envs):
    batch = AutoReset(task, envs)
    actions = np.random.default_rng(0).uniform(-1, 1, (steps, envs, *task.action_space.shape)).astype(np.float32)

    def one(state, inputs):
        following, timestep, _ = batch.step(inputs[0], state, inputs[1])
        return following, (state, timestep)

    run = jax.jit(lambda: jax.lax.scan(one, batch.reset(KEY), (jax.random.split(KEY, steps), actions)))
    return actions, *jax.device_get(run()[1])


@pytest.mark.parametrize(
    "physics", ["simd", *(pytest.param(name, marks=pytest.mark.slow) for name in ("mjx", "mujoco", "warp"))]
)
def test_every_hook_acts_as_the_same_steps_do_in_c(physics):
    task = Crane(backend=physics)
    actions, states, steps = played(task, 14, 8)
    levels = [0] * 8 + [1] * 3 + [2] * 3
    assert (levels == steps.metrics["level"].T).all()
    assert (np.isin(range(14), [7, 10]) == steps.truncated.T).all() and not steps.terminated.any()
    noise = steps.obs["noisy"] - steps.obs["exact"][..., :3]
    assert 0.999 < noise.min() < 1.1 and 1.9 < noise.max() < 2.001
    assert set(states.inner.delay.steps.ravel()) == {0, 1, 2}
    for env, (first, last) in [(env, span) for env in range(8) for span in ((0, 8), (8, 11), (11, 14))]:
        factor, model = states.inner.data.notes["factor"][first, env], copy.copy(task.model)
        model.dof_damping *= factor
        model.body_mass *= 2 * factor
        model.body_inertia *= 2
        model.opt.gravity = 0, 0, -5
        mujoco.mj_setConst(model, data := mujoco.MjData(model))
        mujoco.mj_resetData(model, data)
        data.qpos[0], data.mocap_pos = levels[first], [1, 0, 0]
        mujoco.mj_forward(model, data)
        np.testing.assert_allclose(states.obs["exact"][first, env], by_name(data, np), atol=1e-4)
        late = [np.zeros(2)] * states.inner.delay.steps[first, env] + list(actions[first:last, env])
        for time, action in zip(range(first, last), late, strict=False):
            data.ctrl, data.body("load").xfrc_applied[1] = action[0] - 0.1 * data.qvel[0], 20 * action[1]
            mujoco.mj_step(model, data, 3)
            np.testing.assert_allclose(steps.obs["exact"][time, env], by_name(data, np), atol=1e-4)
            data.mocap_pos += 0.1


def test_a_centred_robot_sees_a_mocap_body_where_it_is_in_the_world():
    class Centred(Plain):
        centred_axes, reads = 1, ("xpos",)

        @hook
        def place(self, qpos, notes):
            return qpos.at[0].set(3)

        @hook
        def fields(self, notes):
            return {"mocap_pos": [[5, 0, 0]]}

        def observe(self, data):
            return jnp.diff(data.body(["cart", "goal"]).xpos[:, 0])

    np.testing.assert_allclose(played(Centred(backend="mujoco"), 3, 1)[2].obs, 2, atol=0.01)


URDF = """
<robot name="arm">
  <link name="base"/>
  <link name="upper">
    <inertial><mass value="1"/><origin xyz=".2 0 0"/><inertia ixx=".01" iyy=".01" izz=".01" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><geometry><mesh filename="absent.stl"/></geometry></visual>
  </link>
  <joint name="shoulder" type="revolute">
    <parent link="base"/><child link="upper"/><axis xyz="0 0 1"/><limit lower="-1" upper="2" effort="7" velocity="9"/>
  </joint>
</robot>
"""


class Arm(jaxrl.MujocoTask):
    model_file: str = ""
    kind: str = "motors"
    stiffness: float = 30.0
    substeps = 100

    @hook
    def make_model(self):
        spec = tasks.read_spec(self.model_file)
        if self.kind == "motors":
            tasks.add_motors(spec)
        elif self.kind != "none":
            tasks.add_servos(spec, self.stiffness if self.kind == "traced" else 30, 2)
        return spec

    def observe(self, data):
        return jnp.concatenate([data.qpos, data.qvel])

    def reward(self, before, action, after):
        return 0.0


def test_a_urdf_gets_actuators_within_its_own_limits(tmp_path):
    (path := tmp_path / "arm.urdf").write_text(URDF)
    motors, servos = (Arm(model_file=str(path), kind=kind, backend="mujoco") for kind in ("motors", "servos"))
    assert motors.action_space == spaces.Box(-1, 1, (1,)) and servos.action_space == spaces.Box(-1, 2, (1,))
    assert motors.model is motors.replace(stiffness=1.0, backend="simd").model
    speed = motors.step(KEY, motors.reset(KEY)[0], jnp.array([0.1]))[1].obs[1]
    assert speed == pytest.approx(0.7 / 0.05 * 0.2, rel=1e-4)  # Torque over inertia, for 0.2 s.
    data = mujoco.MjData(servos.model)
    data.ctrl = 1.5
    mujoco.mj_step(servos.model, data)
    assert data.qfrc_actuator == pytest.approx(7)
    mujoco.mj_step(servos.model, data, 1000)
    assert data.qpos == pytest.approx(1.5, abs=1e-3)

    path.write_text(URDF.replace('effort="7"', 'effort="11"'))
    assert motors.model.actuator_gear[0, 0] == 11
    for kind, message in {"none": "no actuators.*add_motors", "traced": "`make_model` needs.*`stiffness`"}.items():
        with pytest.raises(jaxrl.ConfigError, match=message):
            jaxrl.Trainer(Arm(model_file=str(path), kind=kind))


def test_a_urdf_can_be_set_free_on_a_floor(tmp_path):
    inertia = URDF[URDF.index("<inertial>") : URDF.index("<visual>")]
    base = f'<link name="base">{inertia}<collision><geometry><box size="1 1 .2"/></geometry></collision></link>'
    (path := tmp_path / "arm.urdf").write_text(URDF.replace('<link name="base"/>', base))
    spec = tasks.read_spec(path)
    spec.worldbody.first_body().add_freejoint()
    data = mujoco.MjData(model := tasks.add_floor(tasks.add_servos(spec, 40, 1)).compile())
    data.qpos[2] = 0.3
    mujoco.mj_step(model, data, 1000)
    assert model.nu == 1 and data.qpos[2] == pytest.approx(0.1, abs=0.002)


def test_a_new_floor_keeps_the_pairs_of_the_old_one():
    pair = '<geom name="floor" type="plane" size="1 1 1" pos="0 0 -5"/></worldbody>'
    pair += '<contact><pair geom1="floor" geom2="load"/></contact>'
    model = tasks.add_floor(mujoco.MjSpec.from_string(CRANE.replace("</worldbody>", pair)), 0.3).compile()
    floor = model.geom("floor")
    assert (model.ngeom, floor.pos[2], floor.friction[0]) == (3, 0, 0.3) and floor.id in [
        *model.pair_geom1,
        *model.pair_geom2,
    ]


def test_the_model_may_be_a_spec_a_model_or_a_path(tmp_path):
    (path := tmp_path / "crane.xml").write_text(CRANE)
    body = {"observe": Plain.observe, "reward": Plain.reward}
    for source in (mujoco.MjSpec.from_string(CRANE), mujoco.MjModel.from_xml_string(CRANE), path):
        named = {"model_file" if source is path else "model": source}
        for members in (named, {"make_model": hook(lambda self, source=source: source)}):
            assert type("Task", (jaxrl.MujocoTask,), body | members)().observation_space.shape == (5,)
    with pytest.raises(jaxrl.ConfigError, match="has no model"):
        jaxrl.Trainer(type("Task", (jaxrl.MujocoTask,), body)())


@pytest.mark.parametrize(
    ("name", "method", "message"),
    [
        ("contorl", lambda self, data, action: action, "did you mean `control`"),
        ("control", lambda self, data, action: jnp.zeros(3), r"shape \(3,\), and the model has 1"),
        ("fields", lambda self, notes: {"gravity": [0, 0, 1]}, "opt.gravity"),
        ("fields", lambda self, notes: {"body_mas": 1}, "did you mean `body_mass`"),
        ("fields", lambda self, notes: {"geom_type": 1}, "integer fields"),
        ("fields", lambda self, notes: {"mocap_pos": [0, 0, 1]}, r"whole field, of shape \(1, 3\)"),
        ("first_notes", lambda self, key, last: None, "dictionary"),
        ("next_notes", lambda self, key, before, action, after: {"age": 1}, "first value"),
        ("action_delay", lambda self: (2, 1), "least and the most"),
        ("truncated", lambda self, data: data.joint("rial").qpos[0] > 1, "did you mean `rail`"),
        ("truncated", lambda self, data: data.joint(["rail", "swing"]).qpos, "one at a time"),
    ],
)
def test_a_mistake_in_a_hook_is_named(name, method, message):
    with pytest.raises(jaxrl.ConfigError, match=message):
        check_interface(type("Task", (Plain,), {name: hook(method)})(backend="mujoco"))


def test_a_hook_is_overridden_with_or_without_the_mark_and_through_a_mixin():
    class Counting:
        def first_notes(self, key, last):
            return {"episode": 0 if last is None else last.notes["episode"] + 1}

        @hook
        def metrics(self, before, after):
            return super().metrics(before, after) | after.notes

    class Task(Counting, Plain):
        def truncated(self, data):
            return True

        def control(self, data, action):
            return {"qfrc_applied": jnp.zeros(4)}

        def reset(self, key):
            state, obs = super().reset(key)
            return state, obs + 100

        def _control(self, action):
            raise AssertionError  # A private name is the task's own.

    _, states, steps = played(Task(backend="mujoco"), 3, 1)
    assert (states.obs >= 100).all() and not steps.reward.any()
    assert steps.metrics["episode"].ravel().tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"control": lambda self, action: action}, r"Mine.control .* must take \(self, data, action\).*rename it"),
        ({"carries_reads": False}, "Mine.carries_reads has the name of a hook, so it must be a method"),
        ({"metrics": property(lambda self: {})}, "Mine.metrics has the name of a hook"),
        ({"termnated": hook(lambda self, data: True)}, "hook in Mine.*did you mean `terminated`"),
    ],
)
def test_what_cannot_be_a_hook_is_refused_in_a_task_and_in_a_mixin(members, message):
    for parents, own in (((Plain,), members), ((type("Mine", (), members), Plain), {})):
        with pytest.raises(jaxrl.ConfigError, match=message):
            type("Mine", parents, own)()


def test_a_field_with_a_hooks_name_and_a_mixin_that_comes_too_late_are_refused():
    with pytest.raises(jaxrl.ConfigError, match=r"Task\.place has the name of a hook"):
        type("Task", (Plain,), {"__annotations__": {"place": float}})(place=1.0)
    with pytest.raises(jaxrl.ConfigError, match=r"Late\.truncated would never be called.*list Late first"):
        type("Task", (Plain, type("Late", (), {"truncated": lambda self, data: True})), {})()


@pytest.mark.parametrize("path", sorted((ROOT / "jaxrl/envs/tasks").rglob("*.py")), ids=lambda path: path.stem)
def test_our_tasks_use_only_what_a_users_can(path):
    if path.stem == "classic":
        return  # These are gymnax's envs behind our adapter.
    if path.parent.name == "legged":
        return  # These also read users' files, keep them in the run, and are scored on another model.
    private = {name for name in dir(jaxrl.MujocoTask) if name.startswith("_") and not name.endswith("__")}
    shared = [name for name in tasks.__all__ if getattr(toolkit, name, None) is getattr(tasks, name)]
    public = {"jaxrl": jaxrl.__all__, "jaxrl.envs.mujoco": ["toolkit"], toolkit.__name__: shared}
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            assert not [one.name for one in node.names if one.name.startswith("jaxrl")]
        elif isinstance(node, ast.ImportFrom) and not node.module.startswith("jaxrl.envs.tasks"):
            names = {one.name for one in node.names}
            assert not node.module.startswith("jaxrl") or names <= set(public.get(node.module, ())), node.module
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "tasks":
            assert node.attr in shared
        assert not {getattr(node, part, None) for part in ("attr", "name", "id")} & private


def test_the_manual_names_every_hook_and_part():
    page = (ROOT / "docs" / "own-envs.md").read_text(encoding="utf-8")
    for name in [name for name, member in vars(jaxrl.MujocoTask).items() if hooks.is_marked(member)]:
        arguments = list(inspect.signature(getattr(jaxrl.MujocoTask, name)).parameters)[1:]
        assert f"`{name}({', '.join(arguments)})`" in page
    assert [name for name in tasks.__all__ if f"`{name}" not in page] == []


@pytest.mark.parametrize(
    ("parent", "methods", "message"),
    [
        (Plain, {"metrics": lambda self, before, after: 1.0}, "`metrics` must return a dictionary"),
        (Plain, {"terminated": lambda self, data: None}, "`terminated` must return true or false"),
        (Plain, {"first_notes": lambda self, key, last: {"a": 0} | ({"b": 0} if last else {})}, "other notes with"),
        (Plain, {"first_notes": lambda self, key, last: {"a": 0.5 if last else 0}}, "float32.. from next_episode"),
        (
            tasks.Go1Flat,
            {"observe": lambda self, data: data.qpos, "mirror_obs": None, "mirror_action": None},
            "add_noise",
        ),
    ],
)
def test_a_hook_that_returns_the_wrong_thing_is_named(parent, methods, message):
    with pytest.raises(jaxrl.ConfigError, match=message):
        jaxrl.check_env(type("Mistaken", (parent,), methods)())
