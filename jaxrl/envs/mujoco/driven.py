"""Tells which of a model's joints and tendons the robot drives, and how strongly."""

import html.parser
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np

from jaxrl.config.errors import ConfigError, unknown

Limits = tuple[float, float]
NO_LIMITS = (-math.inf, math.inf)

_HINGE, _SLIDE = mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE
_ON_A_JOINT = (mujoco.mjtTrn.mjTRN_JOINT, mujoco.mjtTrn.mjTRN_JOINTINPARENT)
_DRIVEN, _PASSIVE, _UNTOLD = "a driven joint of a URDF", "a passive joint of a URDF", "a joint of a URDF"
"""What a URDF says of a joint. It is kept as the joint's `info`, which lasts through copying and attaching a spec."""
_FIX = "name those that the robot drives, as in joints=[...]"


class Drive(NamedTuple):
    """A joint or a tendon that gets an actuator, with the least and the greatest force on it."""

    part: Any
    limits: Limits


class Plan(NamedTuple):
    drives: list[Drive]
    replaced: list[Any]
    """The actuators that make way for them."""


def plan(spec: mujoco.MjSpec, max_force: float | None, names: Iterable[str] | None) -> Plan:
    """Returns the drives for the named joints and tendons, or by default for those that the robot drives."""
    targets = [(actuator, _target(spec, actuator)) for actuator in spec.actuators]
    actuated = [target for _, target in targets if target is not None]
    parts = _by_default(spec, actuated) if names is None else _named(spec, names)
    drives = []
    for part in parts:
        forces = [_force(actuator) for actuator, target in targets if target is part]
        forces = [force for force in forces if force != NO_LIMITS]
        together = (sum(low for low, _ in forces), sum(high for _, high in forces)) if forces else NO_LIMITS
        strength = (-max_force, max_force) if max_force else together
        drives.append(Drive(part, _within(strength, limits_of(part.actfrcrange, part.actfrclimited))))
    return Plan(drives, [actuator for actuator, target in targets if names is not None or target is not None])


def hinges_and_slides(spec: mujoco.MjSpec) -> list[Any]:
    return [joint for joint in spec.joints if joint.type in (_HINGE, _SLIDE)]


def limits_of(ends: Sequence[float], limited: Any) -> Limits:
    """Returns a range of a spec's, which holds unless it is empty or switched off."""
    holds = ends[0] < ends[1] and limited != mujoco.mjtLimited.mjLIMITED_FALSE
    return (float(ends[0]), float(ends[1])) if holds else NO_LIMITS


def note_transmissions(spec: mujoco.MjSpec, urdf: str) -> None:
    """Notes on each joint of a URDF whether a `<transmission>` or `<ros2_control>` drives it. MuJoCo skips both."""
    read = _Transmissions()
    read.feed(urdf)
    joints = hinges_and_slides(spec)
    is_told = any(joint.name in read.driven for joint in joints)
    for joint in joints:
        is_passive = joint.name not in (read.driven if is_told else read.declared)
        joint.info = _PASSIVE if is_passive else _DRIVEN if is_told else _UNTOLD


class _Transmissions(html.parser.HTMLParser):
    """It is no XML parser, since those refuse much that URDFs have and MuJoCo reads, such as `--` in a comment."""

    def __init__(self) -> None:
        super().__init__()
        self.declared: set[str] = set()
        """The URDF's own joints. The three that MuJoCo makes of a planar one have other names."""
        self.driven: set[str] = set()
        self._open: list[tuple[str, str]] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._open.append((tag, dict(attrs).get("name") or ""))
        match self._open:
            case [_, ("joint", name)]:
                self.declared.add(name)
            case [_, ("transmission", _), (kind, name)] if kind.endswith("joint") and kind != "passive_joint":
                self.driven.add(name)
            case [_, ("ros2_control", _), ("joint", name), ("command_interface", _)]:
                self.driven.add(name)

    def handle_endtag(self, tag: str) -> None:
        del self._open[-1:]


def _named(spec: mujoco.MjSpec, names: Iterable[str]) -> list[Any]:
    listed = [] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    if not listed or not all(isinstance(name, str) for name in listed):
        raise ConfigError(f"joints takes a list of names, such as ['hip', 'knee'], not {names!r}")
    known = {part.name: part for part in [*spec.tendons, *hinges_and_slides(spec)] if part.name}
    for name in listed:
        if listed.count(name) > 1:
            raise ConfigError(f"joints has {name!r} twice: remove one")
        if name and name not in known and spec.joint(name):
            raise ConfigError(f"{name!r} is a ball or a free joint, and only hinges and slides are driven: remove it")
        if name not in known:
            raise unknown("joint", name, known)
    return [known[name] for name in listed]


def _by_default(spec: mujoco.MjSpec, actuated: list[Any]) -> list[Any]:
    """Returns the joints in the model's order, and then the tendons."""
    joints = hinges_and_slides(spec)
    if not joints:
        raise ConfigError("the model has no hinge or slide joint to drive")
    equalities = [equality for equality in spec.equalities if equality.active]
    followers = {equality.name1 for equality in equalities if equality.type == mujoco.mjtEq.mjEQ_JOINT}
    soft = {name for flex in spec.flexes for name in (*flex.vertbody, *flex.nodebody)}
    free = [joint for joint in joints if joint.name not in followers and joint.parent.name not in soft]
    # Actuators speak for the whole model, but not for a URDF that was attached to it and has none.
    urdf_is_open = not any(part.info in (_DRIVEN, _UNTOLD) for part in actuated)
    told = [joint for joint in free if joint.info == _DRIVEN and urdf_is_open]
    is_untold = {_UNTOLD: urdf_is_open, _DRIVEN: False, _PASSIVE: False}
    untold = [joint for joint in free if is_untold.get(joint.info, not spec.actuators)]
    _check_all_driven(spec, untold, equalities)
    strong = [joint for joint in free if joint.info == _PASSIVE and np.any(joint.actfrcrange)]
    if told and len(strong) > len(told):  # As where only a gripper's part of the file has transmissions.
        raise ConfigError(f"most of the URDF's joints have an effort, but no transmission ({_listed(strong)}): {_FIX}")
    chosen = [*actuated, *told, *untold]
    if not chosen and spec.actuators:
        raise ConfigError(
            f"none of the model's actuators is on a hinge, a slide or a fixed tendon: keep them, or {_FIX}"
        )
    if not chosen:
        raise ConfigError(f"each joint of the model is passive, or follows another: {_FIX}")
    return [part for part in [*joints, *spec.tendons] if any(part is one for one in chosen)]


def _check_all_driven(spec: mujoco.MjSpec, joints: list[Any], equalities: list[Any]) -> None:
    """Refuses joints of which the file does not say whether they are driven, if some may well be passive."""
    for suspects, why in _doubts(spec, joints, equalities):
        if suspects:
            raise ConfigError(
                "no actuator or transmission says which of the model's joints are driven, and"
                f" {why} ({_listed(suspects)}): {_FIX}"
            )


def _listed(joints: list[Any]) -> str:
    names = [repr(joint.name) if joint.name else f"one of {joint.parent.name!r}" for joint in joints]
    return ", ".join(names if len(names) <= 8 else [*names[:7], "..."])


def _doubts(spec: mujoco.MjSpec, joints: list[Any], equalities: list[Any]) -> Iterator[tuple[list[Any], str]]:
    def of(bodies: list[Any]) -> list[Any]:
        return [joint for joint in joints if any(joint.parent is body for body in bodies)]

    for equality in equalities:
        tied = of(_loop(spec, equality))
        if equality.type == mujoco.mjtEq.mjEQ_TENDON:
            ends = [spec.tendon(name) for name in (equality.name1, equality.name2) if name]
            wraps = [wrap.target for tendon in ends if tendon for wrap in tendon.path]
            is_fixed = all(isinstance(target, mujoco.MjsJoint) for target in wraps)
            tied = [joint for joint in joints if not is_fixed or any(joint is target for target in wraps)]
        yield tied if len(tied) > 1 else [], "some of them form a closed linkage, which has passive ones"
    springs = [joint for joint in joints if np.any(joint.stiffness) or np.any(joint.springdamper)]
    yield springs if len(springs) < len(joints) else [], "only some have springs, so those may be passive"
    for body in spec.worldbody.bodies:
        root = of([body])
        slides = sum(joint.type == _SLIDE for joint in root)
        is_base = 2 <= slides < len(body.joints) and len(root) < len(joints)
        yield root if is_base else [], "some may only let its base move freely"


def _loop(spec: mujoco.MjSpec, equality: Any) -> list[Any]:
    """Returns the bodies of the loop that an equality closes, if it closes one. A mocap body only leads a chain."""
    if equality.type not in (mujoco.mjtEq.mjEQ_CONNECT, mujoco.mjtEq.mjEQ_WELD):
        return []
    chains = []
    for name in (equality.name1, equality.name2):
        site = spec.site(name) if equality.objtype == mujoco.mjtObj.mjOBJ_SITE else None
        body, chain = site.parent if site else spec.body(name or "world"), []
        while body is not None and body is not spec.worldbody:
            chain.append(body)
            body = body.parent
        chains.append(chain)
    both = [*chains[0], *chains[1]]
    return [] if any(body.mocap for body in both) else [one for one in both if sum(one is body for body in both) == 1]


def _target(spec: mujoco.MjSpec, actuator: Any) -> Any:
    """Returns the hinge, slide or fixed tendon that an actuator drives. A thruster or a muscle's cable has None."""
    if actuator.trntype in _ON_A_JOINT:
        joint = spec.joint(actuator.target)
        return joint if joint and joint.type in (_HINGE, _SLIDE) else None
    tendon = spec.tendon(actuator.target) if actuator.trntype == mujoco.mjtTrn.mjTRN_TENDON else None
    return tendon if tendon and all(isinstance(wrap.target, mujoco.MjsJoint) for wrap in tendon.path) else None


def _force(actuator: Any) -> Limits:
    """Returns the forces that an actuator can put on its target."""
    force = limits_of(actuator.forcerange, actuator.forcelimited)
    is_motor = (actuator.gaintype, actuator.biastype) == (mujoco.mjtGain.mjGAIN_FIXED, mujoco.mjtBias.mjBIAS_NONE)
    if is_motor and actuator.dyntype != mujoco.mjtDyn.mjDYN_INTEGRATOR:
        force = _within(force, scaled(limits_of(actuator.ctrlrange, actuator.ctrllimited), actuator.gainprm[0]))
    return scaled(force, actuator.gear[0])


def scaled(limits: Limits, factor: float) -> Limits:
    low, high = sorted(float(factor) * end for end in limits) if factor else (0.0, 0.0)
    return low, high


def _within(*limits: Limits) -> Limits:
    return max(low for low, _ in limits), min(high for _, high in limits)
