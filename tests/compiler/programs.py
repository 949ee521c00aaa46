"""Functions that between them use every primitive, and random ones. All take (a [3, 4], b [4], ints [4], flags [4])."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def draw(seed, *batch):
    rng = np.random.default_rng(seed)
    return (
        rng.normal(size=(*batch, 3, 4)).astype(np.float32),
        rng.normal(size=(*batch, 4)).astype(np.float32),
        rng.integers(-5, 6, size=(*batch, 4), dtype=np.int32),
        rng.random((*batch, 4)) < 0.5,
    )


def _nested_loops(a, b, ints, _):
    def outer(carry):
        count, x = carry
        return count - 1, lax.fori_loop(0, count + ints[1], lambda i, x: x / 2 + b * i, x) + a[0]

    return lax.while_loop(lambda carry: carry[0] > 0, outer, (ints[0], b))


@jax.custom_jvp
def _custom(x):
    return x * 3


_custom.defjvp(lambda primals, tangents: (primals[0] * 3, tangents[0]))

PROGRAMS = {
    "arithmetic": lambda a, b, *_: (a + b, a - b, a * b, a / b, -a, abs(a), a % b, jnp.square(a), a**5, b**-2, a**0),
    "extremes": lambda a, b, *_: (jnp.maximum(a, b), jnp.minimum(a, 0.1), lax.clamp(-0.5, a, 0.5), jnp.sign(a)),
    "rounding": lambda a, b, i, _: (jnp.floor(a), jnp.ceil(a), jnp.round(i / 2), lax.round(i / 2), lax.round(a)),
    "roots": lambda a, b, i, _: (jnp.sqrt(abs(a)), lax.rsqrt(abs(b)), abs(a) ** b, a**2.0, a**1.0, abs(b) ** i),
    "exponentials": lambda a, *_: (jnp.exp(a), jnp.log(abs(a)), jnp.tanh(a), 1e9 * jnp.log1p(1e-9 * a)),
    "trigonometry": lambda a, b, *_: (jnp.sin(9 * a), jnp.cos(9 * a), jnp.tan(a / 4), jnp.arctan2(a, b), jnp.arctan(b)),
    "arcs": lambda a, *_: (jnp.arcsin(a / 8), jnp.arccos(a / 8)),
    "comparisons": lambda a, b, i, f: (a < b, a <= b, a > b, a >= b, i == 1, i != 0, i < 0, i >= 2, jnp.isfinite(a)),
    "integers": lambda a, b, i, _: (i + 3, i * i, -i, abs(i), i // 2, i % 3, lax.div(i, i[::-1]), lax.rem(i, i[::-1])),
    "bits": lambda a, b, i, _: (i & 6, i | 1, i ^ i[::-1], ~i, jnp.sign(i), jnp.maximum(i, 0), jnp.minimum(i, i[0])),
    "shifts": lambda a, b, i, _: (i << 29, lax.shift_right_logical(i, 3), lax.shift_right_logical(-9, 16 * i), 5 << i),
    "logic": lambda a, b, i, f: (f & (b > 0), f | f[0], f ^ (i > 0), ~f, f == f[1], f != f[1], f < f[0], f.max()),
    "conversions": lambda a, b, i, f: ((3 * a).astype(int), i.astype(float), f * b, f.astype(int), i.astype(bool)),
    "selection": lambda a, b, i, f: (
        jnp.where(f, a, b),
        lax.select_n(abs(i) % 3, b, -b, a[0]),
        jnp.where(f, True, False),
    ),
    "layout": lambda a, b, *_: (a.T, a.reshape(2, 6), a[::2, 1:], a[::-1], jnp.concatenate([a, b[None]]), a[1, 2]),
    "more layout": lambda a, b, *_: (jnp.split(b, [1]), jnp.stack([b, -b], 1), jnp.unstack(a), jnp.tile(a, (2, 1))),
    "rare layout": lambda a, b, *_: (lax.reshape(a, (12,), (1, 0)), jnp.diag(b), jnp.eye(3) @ a, jnp.tril(a), b[:0]),
    "padding": lambda a, b, *_: (jnp.pad(a, 1), lax.pad(a, b[0], [(-1, 2, 1), (1, -2, 0)])),
    "constant sort": lambda a, b, *_: b[jnp.argsort(jnp.array([3, 1, 2, 1]))],
    "reductions": lambda a, b, i, f: (a.sum(0), a.prod(1), a.max(), a.min(0), f.all(), f.any(), i.sum(), b[:0].sum()),
    "positions": lambda a, b, i, _: (a.argmax(0), a.argmin(1), i.argmax(), i.argmin()),
    "running": lambda a, b, *_: (a.cumsum(1), b.cumprod(), lax.cummax(a, 0, reverse=True), lax.cummin(b)),
    "products": lambda a, b, i, f: (a @ b, a.T @ a, jnp.einsum("ij,ik->ijk", a, a), jnp.cross(a[:, 0], b[:3]), i @ i),
    "constant gather": lambda a, b, *_: (
        a[np.array([2, 0])],
        a[:, np.array([[1], [3]])],
        a[np.arange(3), np.arange(3)],
    ),
    "gather": lambda a, b, i, _: (b[i], a[i[0]], a[i[:2], i[2:]], a.at[:, i].get(mode="fill", fill_value=7.0)),
    "batched gather": lambda a, b, i, _: jax.vmap(lambda row, k: row[k])(a, i[:3]),
    "slices": lambda a, b, i, _: (lax.dynamic_slice(a, i[:2], (2, 2)), lax.dynamic_update_slice(a, b[None, :2], i[:2])),
    "scatter": lambda a, b, i, _: (a.at[i[0]].set(b), b.at[i].add(a[0]), a.at[:, 1].mul(b[0]), b.at[i].max(a[1])),
    "more scatter": lambda a, b, i, _: (b.at[i].min(a[0], mode="clip"), a.at[i[:2], i[2:]].subtract(b[:2])),
    "batched scatter": lambda a, b, i, _: jax.vmap(lambda row, k: row.at[k].add(1.0))(a, i[:3]),
    "calls": lambda a, b, *_: (jax.jit(jnp.dot)(a, b), _custom(b), jax.checkpoint(jnp.sin)(b), lax.stop_gradient(a)),
    "barrier": lambda a, b, *_: (lax.optimization_barrier((a, b)), jnp.copy(b), jnp.empty(2) * 0),
    "gradient": lambda a, b, *_: jax.grad(lambda b: jnp.sum(jnp.tanh(a @ b)) * b[0])(b),
    "cond": lambda a, b, i, f: (lax.cond(f[0], jnp.sin, jnp.abs, a), lax.switch(i[0], [jnp.sum, jnp.max, jnp.min], b)),
    "while": lambda a, b, *_: lax.while_loop(lambda c: abs(c[0]) < 5, lambda c: (c[0] * 2, c[1] + b), (a[0, 0], b)),
    "nested loops": _nested_loops,
    "scan": lambda a, b, *_: lax.scan(lambda c, x: (c * 0.5 + x * b, (c @ x, c)), b, a),
    "reverse scan": lambda a, b, *_: lax.scan(lambda c, x: (c - x, c), b, a, reverse=True),
    "empty scan": lambda a, b, *_: lax.scan(lambda c, x: (c - x, c), b, a[:0]),
    "constants": lambda a, b, *_: (jnp.ones(2), b * np.float32([0, 1, -1, 2]), b - b, b / 1, 0 - b, b + -a),
}

_STEPS = [
    lambda x, y, rng: x + y,
    lambda x, y, rng: x - y,
    lambda x, y, rng: jnp.sin(x * y),
    lambda x, y, rng: -x / (1 + y * y),
    lambda x, y, rng: x * rng.choice(np.float32([0, 1, -1, 0.5]), 4),
    lambda x, y, rng: jnp.maximum(x, y),
    lambda x, y, rng: jnp.cos(x) - jnp.minimum(y, 0.25),
    lambda x, y, rng: jnp.sqrt(1 + jnp.abs(x)),
    lambda x, y, rng: x[rng.integers(0, 4, 4)],
    lambda x, y, rng: x.at[rng.integers(0, 4, 2)].add(y[:2]),
    lambda x, y, rng: jnp.tanh(rng.choice(np.float32([0, 0, 1, -0.5]), (4, 4)) @ x + y.mean()),
]


def random_program(seed):
    """A smooth, bounded function of about 25 random steps, with random branches and loops nested inside it."""

    def block(rng, values, ints, flags, depth):
        values = list(values)
        for _ in range(25 if depth == 0 else 3):
            x, y = (values[k] for k in rng.integers(max(0, len(values) - 6), len(values), 2))
            inner_seed, k = rng.integers(2**31), rng.integers(4)

            def inner(carry, y=y, inner_seed=inner_seed):
                return jnp.tanh(block(np.random.default_rng(inner_seed), [y, carry], ints, flags, depth + 1)[-1])

            kind = rng.integers(-3 if depth < 2 else 0, len(_STEPS))
            if kind == -1:
                values.append(lax.cond(flags[k], inner, jnp.negative, x))
            elif kind == -2:
                values.append(lax.fori_loop(0, ints[k] - 2, lambda _, carry, inner=inner: inner(carry), x))
            elif kind == -3:
                values.append(lax.fori_loop(0, 2, lambda _, carry, inner=inner: inner(carry), x))
            else:
                values.append(_STEPS[kind](x, y, rng))
        return values

    return lambda a, b, ints, flags: block(np.random.default_rng(seed), [*a, b], ints, flags, 0)[-6:]
