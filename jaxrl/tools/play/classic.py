"""Draws the classic control tasks from their observations, with Gymnasium's geometry. A point is x + iy, with y up."""

import cmath
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

PAPER, INK, GREY, BODY, GOAL = "#f4f6f8", "#28323c", "#9aa5b0", "#d98c3f", "#3a9d6b"
_OVERSAMPLING = 3  # Pillow does not smooth its edges.


class Canvas:
    """An image to draw on in the task's own units. It shows at least the rectangle from `low` to `high`."""

    def __init__(self, size: tuple[int, int], low: complex, high: complex) -> None:
        self.image = Image.new("RGB", (size[0] * _OVERSAMPLING, size[1] * _OVERSAMPLING), PAPER)
        self._draw, self._centre = ImageDraw.Draw(self.image), (low + high) / 2
        self._scale = min(self.image.width / (high - low).real, self.image.height / (high - low).imag)

    def line(self, points: Iterable[complex], width: float, colour: str) -> None:
        self._draw.line(list(map(self._pixel, points)), colour, max(1, round(width * self._scale)))

    def disc(self, centre: complex, radius: float, colour: str) -> None:
        self._draw.ellipse([self._pixel(centre + corner * radius) for corner in (-1 + 1j, 1 - 1j)], colour)

    def rod(self, pivot: complex, tip: complex, width: float) -> None:
        self.line([pivot, tip], width, BODY)
        self.disc(tip, width / 2, BODY)
        self.disc(pivot, width * 0.6, INK)

    def _pixel(self, point: complex) -> tuple[float, float]:
        offset = (point - self._centre) * self._scale
        return self.image.width / 2 + offset.real, self.image.height / 2 - offset.imag


def _cartpole(canvas: Canvas, x: float, _speed: float, angle: float, _spin: float) -> None:
    """Draws the cart and its pole, whose angle is clockwise from upright."""
    canvas.line([-2.4, 2.4], 0.03, GREY)
    canvas.line([x - 0.2, x + 0.2], 0.24, INK)
    canvas.rod(x + 0.06j, x + 0.06j + 1j * cmath.exp(-1j * angle), 0.08)


def _acrobot(canvas: Canvas, cos1: float, sin1: float, cos2: float, sin2: float, *_spins: float) -> None:
    """Draws both links. Their angles are anticlockwise: the first from hanging, and the second from the first link."""
    elbow = -1j * complex(cos1, sin1)
    canvas.line([-2.2 + 1j, 2.2 + 1j], 0.03, GOAL)
    canvas.rod(0, elbow, 0.18)
    canvas.rod(elbow, elbow + elbow * complex(cos2, sin2), 0.18)


def _pendulum(canvas: Canvas, cos: float, sin: float, _spin: float) -> None:
    """Draws the pendulum, whose angle is anticlockwise from upright."""
    canvas.rod(0, 1j * complex(cos, sin), 0.16)


def _mountaincar(canvas: Canvas, x: float, _speed: float) -> None:
    canvas.line(map(_hill, np.linspace(-1.2, 0.6, 100)), 0.008, GREY)
    canvas.line([_hill(0.5), _hill(0.5) + 0.15j], 0.006, INK)
    canvas.line([_hill(0.5) + 0.13j, _hill(0.5) + 0.07 + 0.13j], 0.04, GOAL)
    forward = cmath.exp(1j * math.atan(1.35 * math.cos(3 * x)))
    canvas.line([_hill(x) + forward * (end + 0.055j) for end in (-0.06, 0.06)], 0.05, BODY)
    for axle in (-0.035, 0.035):
        canvas.disc(_hill(x) + forward * (axle + 0.024j), 0.02, INK)


def _hill(x: float) -> complex:
    return complex(x, 0.45 * math.sin(3 * x) + 0.55)


class Drawing(NamedTuple):
    paint: Callable[..., None]
    corners: tuple[complex, complex]
    dt: float

    def __call__(self, obs: np.ndarray, size: tuple[int, int]) -> Image.Image:
        canvas = Canvas(size, *self.corners)
        self.paint(canvas, *obs.tolist())
        return canvas.image.reduce(_OVERSAMPLING)


DRAWINGS = {
    "CartPole-v1": Drawing(_cartpole, (-2.7 - 0.4j, 2.7 + 1.3j), 0.02),
    "Acrobot-v1": Drawing(_acrobot, (-2.2 - 2.2j, 2.2 + 2.2j), 0.2),
    "Pendulum-v1": Drawing(_pendulum, (-1.3 - 1.3j, 1.3 + 1.3j), 0.05),
    # Its steps have no duration. This is the pace at which Gymnasium shows them.
    "MountainCar-v0": Drawing(_mountaincar, (-1.3 + 0j, 0.7 + 1.2j), 1 / 30),
}
