"""Moving the blocks of a dense or sparse tensor along a route."""

from collections.abc import Callable

from einloom.distributed.blocks import DealtMove
from einloom.distributed.dense import DenseMove, IndexedMove
from einloom.distributed.rows import RowMove
from einloom.distributed.sparse import SparseMove
from einloom.distributed.transport import Transport
from einloom.graph.nodes import Tensor
from einloom.graph.spec import Spec
from einloom.mapping.dealing import Deal
from einloom.mapping.routes import Route, RowRoute
from einloom.storage.blocks import Blocks

SMALL_PIECE = 1024  # entries: looking up this many takes as long as the interpreter spends on one piece, about 2 µs


def mover(
    whole: Spec,
    way: Route | RowRoute | Deal,
    transport: Transport,
    keep_staging: bool = True,
    own: Blocks | None = None,
    one_pattern: bool = False,
) -> Callable[..., Tensor]:
    """From this rank's block to the one that it wants, in memory of its own. Further arguments are not read."""
    if whole.device != "cpu":
        from einloom.distributed.devices import DeviceMove  # which loads PyTorch

        assert isinstance(way, Route)
        return DeviceMove(whole, way)
    if isinstance(way, Deal):
        return DealtMove(way, transport, own)
    if whole.sparse:
        return SparseMove(whole, way, transport, one_pattern)
    if isinstance(way, RowRoute):
        return RowMove(whole, way, transport)
    me = transport.rank
    pieces = len(way.outgoing(me)) + len(way.incoming(me))
    entries = way.held.volumes[me] + way.terms * way.wanted.volumes[me]
    if whole.shape and entries < SMALL_PIECE * pieces:
        return IndexedMove(whole, way, transport)
    return DenseMove(whole, way, transport, keep_staging)
