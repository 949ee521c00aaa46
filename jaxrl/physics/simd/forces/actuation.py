"""The actuators' forces and activations. Each kind in `support` has one control, one force, and at most one `act`."""

import mujoco
import numpy as np

from jaxrl.compiler.lanes import Array, Scalar, array, clip, exp, is_zero, maximum, where, zeros
from jaxrl.physics.simd.algebra import TINY
from jaxrl.physics.simd.angles import nearest_to
from jaxrl.physics.simd.forces import muscles, transmission
from jaxrl.physics.simd.forces.tendons import Tendon
from jaxrl.physics.simd.kinematics import Pose
from jaxrl.physics.simd.parameters import Data, Parameters

_KINDS = {"actuator_dyntype": mujoco.mjtDyn, "actuator_gaintype": mujoco.mjtGain, "actuator_biastype": mujoco.mjtBias}


class Actuation:
    """All actuators in one state. `gravcomp` [nv] is the compensation of gravity that goes through actuators."""

    def __init__(self, pose: Pose, data: Data, tendons: list[Tendon], gravcomp: Array) -> None:
        m = pose.m
        self.m, self._data = m, data
        self.transmissions = [transmission.transmission(pose, data, tendons, index) for index in range(m.nactuator)]
        self.length = array([each.length for each in self.transmissions])
        self.velocity, self.force, self.damping = zeros(3, m.nactuator)
        """`damping` is how fast a force falls as its velocity grows, which is zero while it is at a limit."""
        self.act_dot, self.qfrc = zeros(m.na), zeros(m.nv)
        if m.disabled("ACTUATION"):
            return
        for index, each in enumerate(self.transmissions):
            self.velocity[index] = each.times(data.qvel)
            if not self._switched_off(index):
                self._drive(index)
        self._limit_forces()
        self.qfrc += gravcomp
        for each, force in zip(self.transmissions, self.force, strict=True):
            each.push(self.qfrc, force)
        for joint in np.flatnonzero(m.jnt_actfrclimited).tolist():
            dof, ends = m.jnt_dofadr[joint], m.jnt_actfrcrange[joint]
            self._saturate(transmission.on_joint(m, joint), self.qfrc[dof], ends)
            self.qfrc[dof] = clip(self.qfrc[dof], *ends)

    def _switched_off(self, index: int) -> bool:
        group = int(self.m.actuator_group[index])
        return 0 <= group <= 30 and bool(self.m.opt.disableactuator >> group & 1)

    def _drive(self, index: int) -> None:
        m, slot, drive = self.m, self.m.actuator_actadr[index], self._data.ctrl[index]
        if m.actuator_ctrllimited[index] and not m.disabled("CLAMPCTRL"):
            drive = clip(drive, *m.actuator_ctrlrange[index])
        if _kind(m, "actuator_dyntype", index) != "NONE":
            act = self._data.act[slot]
            self.act_dot[slot] = self._rate(index, drive, act)
            drive = _advanced(m, index, act, self.act_dot[slot]) if m.actuator_actearly[index] else act
        (gain, gain_slope), (bias, bias_slope) = self._gain(index), self._bias(index)
        self.force[index] = gain * _setpoint_near(m, index, self.length[index], drive) + bias
        self.damping[index] = -(gain_slope * drive + bias_slope)

    def _rate(self, index: int, ctrl: Scalar, act: Scalar) -> Scalar:
        kind, dynprm = _kind(self.m, "actuator_dyntype", index), self.m.actuator_dynprm[index]
        if kind == "INTEGRATOR":
            return ctrl
        if kind == "MUSCLE":
            return muscles.activation_rate(dynprm, ctrl, act)
        return (_setpoint_near(self.m, index, act, ctrl) - act) * (1 / maximum(dynprm[0], TINY))

    def _gain(self, index: int) -> tuple[Scalar, Scalar]:
        """Returns the gain and its derivative by the velocity."""
        kind, parameters = _kind(self.m, "actuator_gaintype", index), self.m.actuator_gainprm[index]
        if kind == "MUSCLE":
            return self._muscle(index, parameters).gain(self.velocity[index])
        return self._affine(index, parameters) if kind == "AFFINE" else (parameters[0], 0.0)

    def _bias(self, index: int) -> tuple[Scalar, Scalar]:
        kind, parameters = _kind(self.m, "actuator_biastype", index), self.m.actuator_biasprm[index]
        if kind == "MUSCLE":
            return self._muscle(index, parameters).bias(), 0.0
        return self._affine(index, parameters) if kind == "AFFINE" else (0.0, 0.0)

    def _affine(self, index: int, parameters: Array) -> tuple[Scalar, Scalar]:
        return parameters[0] + parameters[1] * self.length[index] + parameters[2] * self.velocity[index], parameters[2]

    def _muscle(self, index: int, parameters: Array) -> muscles.Muscle:
        m = self.m
        return muscles.Muscle(parameters, m.actuator_lengthrange[index], m.actuator_acc0[index], self.length[index])

    def _limit_forces(self) -> None:
        """Holds the sum of each tendon's forces to its range, and then each force to its own."""
        m = self.m
        for tendon in np.flatnonzero(m.tendon_actfrclimited).tolist():
            actuators, ends = transmission.on_tendon(m, tendon), m.tendon_actfrcrange[tendon]
            total = sum(self.force[actuators], 0.0)
            self.force[actuators] = self.force[actuators] * _share_within(total, ends)
        for index in np.flatnonzero(m.actuator_forcelimited).tolist():
            self._saturate([index], self.force[index], m.actuator_forcerange[index])
            self.force[index] = clip(self.force[index], *m.actuator_forcerange[index])
        for tendon in np.flatnonzero(m.tendon_actfrclimited).tolist():
            # The sum of the scaled forces is at the limit only up to rounding.
            actuators, ends = transmission.on_tendon(m, tendon), m.tendon_actfrcrange[tendon]
            self._saturate(actuators, sum(self.force[actuators], 0.0), ends + abs(ends) * np.array([1e-6, -1e-6]))

    def _saturate(self, actuators: list[int], force: Scalar, ends: Array) -> None:
        for index in actuators:
            if not is_zero(self.damping[index]):
                self.damping[index] = where((force <= ends[0]) | (force >= ends[1]), 0.0, self.damping[index])


def next_act(m: Parameters, act: Array, act_dot: Array, length: Array) -> Array:
    """Returns the activations after one timestep at these rates. `length` has the actuators' lengths at its start."""
    act = array(act)
    if not m.disabled("ACTUATION"):
        for index in np.flatnonzero(m.actuator_actadr >= 0).tolist():
            slot = m.actuator_actadr[index]
            act[slot] = _setpoint_near(m, index, length[index], _advanced(m, index, act[slot], act_dot[slot]))
    return act


def needs_first_length(m: Parameters) -> Scalar:
    """Returns whether `next_act` reads the lengths. If so, MuJoCo reports those of Runge-Kutta's first stage."""
    periods = [_period(m, index) for index in np.flatnonzero(m.actuator_actadr >= 0).tolist()]
    return not m.disabled("ACTUATION") and sum(periods) > 0


def _advanced(m: Parameters, index: int, act: Scalar, rate: Scalar) -> Scalar:
    time = m.opt.timestep
    if _kind(m, "actuator_dyntype", index) == "FILTEREXACT":
        lag = maximum(m.actuator_dynprm[index, 0], TINY)
        time = lag * (1 - exp(-time / lag))
    act = act + rate * time
    return clip(act, *m.actuator_actrange[index]) if m.actuator_actlimited[index] else act


def _setpoint_near(m: Parameters, index: int, reference: Scalar, setpoint: Scalar) -> Scalar:
    """For a servo on a rotation in space, moves a setpoint by full turns to where it is nearest the reference."""
    period = _period(m, index)
    return setpoint if is_zero(period) else nearest_to(reference, setpoint, period)


def _period(m: Parameters, index: int) -> Scalar:
    dynamics, *kinds = (_kind(m, field, index) for field in _KINDS)
    if dynamics == "MUSCLE" or kinds != ["FIXED", "AFFINE"]:
        return 0.0
    return where(m.actuator_gainprm[index, 0] == -m.actuator_biasprm[index, 1], transmission.period(m, index), 0.0)


def _share_within(total: Scalar, ends: Array) -> Scalar:
    """Returns the factor that brings a total into a range, unless it is zero."""
    return where(total == 0, 1.0, clip(total, *ends) / where(total == 0, 1.0, total))


def _kind(m: Parameters, field: str, index: int) -> str:
    return str(_KINDS[field](getattr(m, field)[index]).name.partition("_")[2])
