"""Solves for the accelerations when much joins the branches of the trees, as when a hand holds an object.

The matrix is formed in joint space, in tiles of 3 × 3, and factorised as LᵀDL from the leaves by loops in the kernel.
They walk only the tiles that some lane needs, so the cost follows the couplings that exist, and the code stays small.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import mujoco
import numpy as np

from jaxrl.compiler.control import count
from jaxrl.compiler.graph import INDEX
from jaxrl.compiler.lanes import Array, Scalar, array, zeros
from jaxrl.compiler.memory import Buffer, Field, Records, Table, Variable
from jaxrl.physics.simd import inertia
from jaxrl.physics.simd.algebra import plus_product, wrench_from
from jaxrl.physics.simd.kinematics import Entries, ancestors
from jaxrl.physics.simd.solver.paths import Lists, Paths

_SIDE = 3
_AREA = _SIDE**2


class CoupledSystem:
    """A symmetric matrix and a right-hand side. `couplings` lists the degrees of freedom that each row may join.

    For one pose, call `begin`, then `join` and `join_links` for what is coupled, then `prepare`. After that, any number
    of times: `restart`, add to it, and `solve`.
    """

    def __init__(self, paths: Paths, couplings: list[list[int]]) -> None:
        model, self.paths = paths.pose.m.source, paths
        self._places = _places(model)
        tiles, chains = self._places // _SIDE, [ancestors(model, dof) for dof in range(model.nv)]
        self._rows = int(tiles.max()) + 1
        possible = _filled(self._rows, [tiles[dofs] for dofs in chains + couplings + paths.dofs])
        # The tiles that may not be zero are numbered row by row, so each row ends with its diagonal.
        numbers, self._tile_count = np.cumsum(possible).reshape(possible.shape) - 1, int(possible.sum())
        later, earlier = np.maximum.outer(self._places, self._places), np.minimum.outer(self._places, self._places)
        holders = numbers[later // _SIDE, earlier // _SIDE]
        self._holders = Table(holders.ravel())
        self._addresses = Table((holders * _AREA + later % _SIDE * _SIDE + earlier % _SIDE).ravel())
        """Where the entry for two degrees of freedom is, which is always in the lower triangle."""
        self._size, self._place_table, self._numbers = model.nv, Table(self._places), Table(numbers.ravel())
        self._row_starts, self._columns = Table(np.cumsum([0, *possible.sum(axis=1)])), Table(possible.nonzero()[1])
        self._chains = Lists(chains)
        self._of_paths = Lists([np.unique(holders[np.ix_(dofs, dofs)]).tolist() for dofs in paths.dofs])
        self._of_trees = Table(_filled(self._rows, [tiles[dofs] for dofs in chains])[possible].astype(int))
        self._padding = [
            (place, numbers[place // _SIDE, place // _SIDE] * _AREA + place % _SIDE * (_SIDE + 1))
            for place in np.setdiff1d(np.arange(self._rows * _SIDE), self._places)
        ]
        self._needed, self._ends = Buffer(self._tile_count, INDEX), Buffer(self._rows + 1, INDEX)
        self._in_use = Records(self._tile_count + 1, tile=Field(kind=INDEX), column=Field(kind=INDEX))
        """The needed tiles, row by row from the last. Those of a row lie from the next row's end to its own."""
        self._base, self._matrix = Buffer(self._tile_count * _AREA), Buffer(self._tile_count * _AREA)
        self._forces = Buffer(self._rows * _SIDE)
        self._mobilities = Buffer(self._rows * _SIDE)

    def begin(self) -> None:
        for tile in count(self._tile_count):
            self._needed[tile] = self._of_trees[tile]

    def join(self, first: Scalar, second: Scalar) -> None:
        self._needed[self._holders[first * self._size + second]] = 1

    def join_links(self, pair: Scalar) -> None:
        for _, tile in self._of_paths.each(pair):
            self._needed[tile] = 1

    def prepare(self, inertias: list[inertia.Inertia], extra: Entries) -> None:
        """Lists the tiles that the factorisation needs, and forms the mass matrix with the `extra` entries added."""
        for dofs in extra:
            self.join(*dofs)
        self._list_tiles()
        for address in self._addresses_in_use():
            self._base[address] = 0.0
        pose, joints = self.paths.pose, self.paths.joints
        subtrees = inertia.of_subtrees(pose, inertias)
        momenta = Table([subtree.matrix() @ dof.axis for dof, subtree in zip(pose.dofs, subtrees, strict=True)])
        for dof in count(self._size):
            origin, momentum = joints[dof].origin, momenta[dof]
            for _, above in self._chains.each(dof):
                entry = joints[above].axis @ wrench_from(momentum, origin - joints[above].origin)
                self._base[self._address(dof, above)] = entry
        for dofs, entry in extra.items():
            self._base[self._address(*dofs)] += entry
        for _, address in self._padding:
            self._base[address] = 1.0

    def _list_tiles(self) -> None:
        listed, self._ends[self._rows] = Variable(0), 0
        for done in count(self._rows):
            row, first = self._rows - 1 - done, listed.value
            for tile in count(self._row_starts[row], self._row_starts[row + 1]):
                self._in_use.write(listed.value, tile=tile, column=self._columns[tile])
                listed.value += self._needed[tile]
            self._ends[row] = listed.value
            for outer in count(first, listed.value - 1):
                for inner in count(first, outer):
                    self._needed[
                        self._numbers[self._in_use[outer].column * self._rows + self._in_use[inner].column]
                    ] = 1

    def _address(self, first: Scalar, second: Scalar) -> Scalar:
        return self._addresses[first * self._size + second]

    def _addresses_in_use(self) -> Iterator[Scalar]:
        for index in count(self._ends[0]):
            start = self._in_use[index].tile * _AREA
            yield from (start + offset for offset in range(_AREA))

    def restart(self, on_joints: Iterable[tuple[Scalar, Scalar]]) -> None:
        """Goes back to the prepared matrix. `on_joints` has what adds to each diagonal entry, and each force."""
        for address in self._addresses_in_use():
            self._matrix[address] = self._base[address]
        for place, _ in self._padding:
            self._forces[place] = 0.0
        for dof, (entry, force) in enumerate(on_joints):
            self.add_entry(dof, dof, entry)
            self._forces[self._places[dof]] = force

    def add_entry(self, first: Scalar, second: Scalar, entry: Scalar) -> None:
        """Adds to the matrix, on both sides of the diagonal, at two degrees of freedom."""
        self._matrix[self._address(first, second)] += entry

    def add_force(self, dof: Scalar, force: Scalar) -> None:
        self._forces[self._place_table[dof]] += force

    def add_contacts(self, pair: Scalar, origin: Array, stiffness: Callable[[], Array], wrench: Array) -> None:
        """Adds Jᵀ K J and Jᵀ w, where J gives the motion about `origin` of one link of a pair against the other."""
        seen = Records(max(map(len, self.paths.dofs)), motion=Field((6,)), dof=Field(kind=INDEX))
        for number, dof, motion in self.paths.each(pair, origin):
            seen.write(number, motion=motion, dof=dof)
            self.add_force(dof, motion @ wrench)
            response = stiffness() @ motion
            for earlier in count(number + 1):
                address = self._address(dof, seen[earlier].dof)
                self._matrix[address] = plus_product(self._matrix[address], seen[earlier].motion, response)

    def diagonal(self) -> Array:
        return array([self._matrix[self._address(dof, dof)] for dof in range(self._size)])

    def mobilities(self) -> Array:
        """Returns one over each pivot of the last `solve`."""
        return array([self._mobilities[place] for place in self._places])

    def solve(self) -> Array:
        """Returns the accelerations [nv]. The matrix and the right-hand side are used up."""
        matrix, forces = _Blocks(self._matrix, (_SIDE, _SIDE)), _Blocks(self._forces, (_SIDE,))
        for done in count(self._rows):
            self._eliminate(self._rows - 1 - done, matrix, forces)
        for row in count(self._rows):
            diagonal, total = self._ends[row] - 1, Variable(forces[row])
            for index in count(self._ends[row + 1], diagonal):
                total.value = plus_product(
                    total.value, matrix[self._in_use[index].tile], -forces[self._in_use[index].column]
                )
            gains, solved = matrix[self._in_use[diagonal].tile], total.value
            for pivot in range(1, _SIDE):
                solved[pivot] = plus_product(solved[pivot], gains[pivot, :pivot], -solved[:pivot])
            forces[row] = solved
        return array([self._forces[place] for place in self._places])

    def _eliminate(self, row: Scalar, matrix: "_Blocks", forces: "_Blocks") -> None:
        """Takes one row of tiles out of those above it, and leaves it divided by its pivots."""
        first, diagonal = self._ends[row + 1], self._ends[row] - 1
        gains, mobilities = matrix[self._in_use[diagonal].tile], zeros(_SIDE)
        for pivot in reversed(range(_SIDE)):
            mobilities[pivot], entries = 1 / gains[pivot, pivot], gains[pivot, :pivot].copy()
            gains[pivot, :pivot] = entries * mobilities[pivot]
            gains[:pivot, :pivot] -= np.outer(gains[pivot, :pivot], entries)
        _Blocks(self._mobilities, (_SIDE,))[row] = mobilities
        matrix[self._in_use[diagonal].tile] = np.where(np.tri(_SIDE, k=-1), gains, 0.0)

        def reduced(block: Array) -> Array:
            for later, earlier in itertools.combinations(reversed(range(_SIDE)), 2):
                block[earlier] = block[earlier] - block[later] * gains[later, earlier]
            return block

        forces[row] = free = reduced(forces[row]) * mobilities
        undivided = _Blocks(Buffer(self._rows * _AREA), (_SIDE, _SIDE))
        for outer in count(first, diagonal):
            tile, column = self._in_use[outer].tile, self._in_use[outer].column
            undivided[outer - first] = block = reduced(matrix[tile])
            forces[column] = plus_product(forces[column], block.T, -free)
            matrix[tile] = divided = block * mobilities[:, None]
            for inner in count(first, outer + 1):
                target = self._numbers[column * self._rows + self._in_use[inner].column]
                for place in (np.s_[:, side] for side in range(_SIDE)):
                    part = undivided.part(inner - first, place)
                    matrix.set_part(target, place, plus_product(matrix.part(target, place), divided.T, -part))


class _Blocks:
    """A buffer, seen as a list of small arrays."""

    def __init__(self, buffer: Buffer, shape: tuple[int, ...]) -> None:
        self._buffer, self._offsets = buffer, np.arange(np.prod(shape)).reshape(shape)

    def part(self, number: Scalar, place: Any) -> Array:
        offsets, start = self._offsets[place], number * self._offsets.size
        return array([self._buffer[start + offset] for offset in offsets.flat]).reshape(offsets.shape)

    def set_part(self, number: Scalar, place: Any, values: Array) -> None:
        for offset, value in zip(self._offsets[place].flat, values.flat, strict=True):
            self._buffer[number * self._offsets.size + offset] = value

    def __getitem__(self, number: Scalar) -> Array:
        return self.part(number, ...)

    def __setitem__(self, number: Scalar, values: Array) -> None:
        self.set_part(number, ..., values)


def _places(model: mujoco.MjModel) -> np.ndarray:
    """Returns each degree of freedom's row in the matrix, which is eliminated from its last row to its first.

    Small trees come first, since eliminating an object would join all that touches it. A branch starts a new tile.
    """
    places, following = np.zeros(model.nv, int), 0
    for dof in np.argsort(model.tree_dofnum[model.dof_treeid], kind="stable"):
        if model.dof_parentid[dof] != dof - 1:
            following += -following % _SIDE
        places[dof], following = following, following + 1
    return places


def _filled(size: int, groups: list[np.ndarray]) -> np.ndarray:
    """Marks the entries of the lower triangle that join two members of a group, or that elimination then fills in."""
    pattern = np.zeros((size, size), bool)
    for group in groups:
        pattern[np.ix_(group, group)] = True
    for row in reversed(range(size)):
        pattern[:row, :row] |= np.outer(pattern[row, :row], pattern[row, :row])
    return np.tril(pattern)
