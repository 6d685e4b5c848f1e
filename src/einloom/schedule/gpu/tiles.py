"""Choosing the tiles of a nest on a GPU. The constants are estimates for an H100, and have not been fitted."""

import math
from collections.abc import Mapping, Sequence

from einloom.schedule.expressions import Access, Expr, Fold, Index
from einloom.schedule.gpu.nests import NODE, PANEL_ROWS, Axis, Stride, Tiles

LOAD_BYTES = 16  # the most that a thread loads at once
WARP = 32
DENSE_TILE, DENSE_WARPS = 1024, 4  # values
MOST_AXES = 3  # that a dense tile is long in
FULL_GRID = 1024  # programs that keep every multiprocessor busy
WIDEST_BYTES = 512  # of a tile of a row that is gathered
WHOLE_BYTES = 4096  # up to which a row stays in one tile, if another would repeat a dot product
CACHE_BYTES = 20 << 20  # that gathered rows may fill: an H100's L2 has two halves of 25 MB, and each may need a copy
WALK_WARPS = 4
LEAST_LANES = 8  # threads on one row, which then load whole cache lines
THREAD_LOADS = 4  # from one row, among which a thread's work for the entry's coordinates is shared
LEAST_PANEL_WIDTH = 32
PANEL_COLUMNS = {2: 32, 4: 16}  # in one dense product, by the bytes of a value
LEAST_FILL = {2: 0.2, 4: 0.6}  # likewise; tensor cores have no exact float32


def power_of_two(count: float) -> int:
    """The least that holds `count`."""
    return 1 << max(math.ceil(count) - 1, 0).bit_length()


def dense_tiles(target: Access, value: Expr, extents: Mapping[Index, int]) -> Tiles:
    """Along what the largest tensors have fastest, so that every load and store is coalesced."""
    weights: dict[Index, float] = {}
    for access in {part for part in (*value.parts(), target) if isinstance(part, Access) and part.indices}:
        last = access.indices[-1]
        if last in extents:
            weights[last] = max(weights.get(last, 0), math.prod(extents.get(index, 1) for index in access.indices))
    heavy = {index for index, weight in weights.items() if 8 * weight >= max(weights.values())}
    written = target.indices
    turned = [index for index in written[:-1] if index in heavy and min(extents[index], extents[written[-1]]) >= 8][-1:]
    grid = [(index,) for index in turned] + [tuple(index for index in written if index not in turned)] * bool(written)
    groups = [*grid, *((index,) for index in _summed(value))]
    groups.sort(key=lambda own: (own[-1] not in heavy, own not in grid, -extents[own[-1]]))
    long = sum(own[-1] in heavy for own in groups)
    room, sizes = DENSE_TILE * (1 + (len(groups) > 1)), dict.fromkeys(groups, 1)
    for number, own in enumerate(groups[:MOST_AXES]):
        most = room if number == len(groups) - 1 else 64 if long > 1 else 256 if own in grid else room
        sizes[own] = min(power_of_two(math.prod(extents[index] for index in own)), most, room)
        room //= sizes[own]
    warps = min(max(math.prod(sizes.values()) // 128, 1), DENSE_WARPS)
    folds = {own[0]: tile for own, tile in sizes.items() if own not in grid}
    return Tiles(tuple(Axis(own, sizes[own]) for own in grid), folds, None, warps)


def walk_tiles(
    target: Access, value: Expr, extents: Mapping[Index, int], ranked: Sequence[Index], levels: int, lengths: tuple
) -> Tiles:
    """`ranked` has the dense indices, the best for vectors last. `lengths` counts the nodes and the entries."""
    nodes, entries = lengths
    gathered = [part for part in value.parts() if isinstance(part, Access) and part.dense and part.depth >= 0]
    itemsize = max((part.dtype.itemsize for part in gathered), default=target.dtype.itemsize)
    summed = _summed(value)
    room = (WHOLE_BYTES if summed else WIDEST_BYTES) // itemsize
    sizes: dict[Index, int] = {}
    for index in reversed([index for index in ranked if index in target.indices]):
        sizes[index] = min(power_of_two(extents[index]), room)
        room //= sizes[index]
    folds, width = dict.fromkeys(summed, 1), math.prod(sizes.values())
    row = next(iter(sizes), None)  # the index that neighbouring threads share
    for index in [index for index in ranked if index in summed][-1:]:
        own = (part.dense for part in value.parts() if isinstance(part, Fold) and part.index == index)
        beside = max(math.prod(sizes.get(other, 1) for other in dense) for dense in own)
        folds[index] = min(power_of_two(extents[index]), max(max(width, WIDEST_BYTES // itemsize) // beside, 1))
        row, width = row if beside > 1 and row else index, max(width, beside * folds[index])
    grid = tuple(Axis((index,), tile) for index, tile in reversed(sizes.items()))
    length = (sizes | folds)[row] if row else 1
    at_a_time = math.gcd(extents[row], max(LOAD_BYTES // itemsize, 1)) if row else 1  # values in one load of a thread
    lanes = min(max(length // (at_a_time * THREAD_LOADS), LEAST_LANES), WARP, max(length // at_a_time, 1))
    at_once, loads = WARP // lanes, max(width // (lanes * at_a_time), 1)  # entries for a warp, and loads for a thread
    if levels == 1:
        return Tiles(
            (*grid, Axis((NODE,), WALK_WARPS * at_once * max(THREAD_LOADS // loads, 1))),
            folds,
            None,
            WALK_WARPS,
            lanes * at_a_time,
        )
    across = min(at_once, power_of_two(entries / max(nodes, 1) / 8))
    longest = min(max(power_of_two(entries / (64 * FULL_GRID)), 16 * across, 32), 128 * across)
    stride = Stride(WALK_WARPS * at_once // across, across, min(max(2 * THREAD_LOADS // loads, 1), 4), longest)
    return Tiles(grid, folds, stride, WALK_WARPS, lanes * at_a_time)


def panel_tiles(axis: Axis, width: int, itemsize: int) -> Tiles:
    tile = min(power_of_two(width), WIDEST_BYTES // 4)
    return Tiles((axis._replace(tile=tile),), {}, Stride(PANEL_ROWS, 1, 1, PANEL_COLUMNS[itemsize]), 2)


def shared_sum(tiles: Tiles, extents: Mapping[Index, int]) -> tuple[Index, int] | None:
    """For a dense nest with too few tiles to fill the device: the sum to cut, and into how many parts."""
    programs = math.prod(-(-math.prod(extents[index] for index in axis.indices) // axis.tile) for axis in tiles.grid)
    turns = {index: -(-extents[index] // tile) for index, tile in tiles.folds.items()}
    if not turns or 2 * programs > FULL_GRID or math.prod(turns.values()) < 32:
        return None
    index = max(turns, key=turns.__getitem__)
    parts = min(turns[index], FULL_GRID // programs, math.prod(turns.values()) // 4)
    return index, -(-turns[index] // -(-turns[index] // parts))


def _summed(value: Expr) -> list[Index]:
    return [*dict.fromkeys(part.index for part in value.parts() if isinstance(part, Fold) and not part.index.sparse)]
