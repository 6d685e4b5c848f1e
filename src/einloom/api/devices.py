"""Where tensors lie, and moving them. Nothing here loads PyTorch until a GPU is named."""

import math
import sys
from typing import Any

from einloom.api.operands import DEVICE_TYPES, is_sparse, read_operand, require_gpu_extra
from einloom.api.signature import Held, Signature
from einloom.graph.spec import checked_device
from einloom.machine.memory import total_memory


def device_of(tensor: Any) -> str:
    if isinstance(tensor, Held):
        return Signature(*tensor._signature).device
    place: Any = getattr(tensor, "device", None) or getattr(getattr(tensor, "data", None), "device", None)
    if type(place).__module__.startswith("cupy"):
        return f"cuda:{place.id}"
    kind = getattr(place, "type", None)  # as PyTorch names it
    return f"{kind}:{place.index or 0}" if kind in DEVICE_TYPES else "cpu"


def memory_of(device: str) -> float:
    """Bytes. A GPU that is only imagined has no limit."""
    if not device.startswith("cuda"):
        return total_memory()
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    is_there = cuda is not None and int(device.partition(":")[2]) < cuda.device_count()
    return cuda.get_device_properties(device).total_memory if cuda and is_there else math.inf


def present(device: Any) -> str:
    """The full name of a device that is there."""
    if (name := str(device)) == "cpu":
        return name
    if name.partition(":")[0] not in DEVICE_TYPES - {"cuda"}:
        checked_device(name)
    require_gpu_extra()
    from einloom.api.gpu.transfers import present_device

    return present_device(name)


def moved(tensor: Any, device: Any) -> Any:
    """`tensor` if it is there. A dense copy is NumPy's on the host, and PyTorch's on a GPU."""
    from einloom.api.tensor import sparse  # which moves itself

    if isinstance(tensor, Held) and tensor._distributed:
        return tensor if str(device) == device_of(tensor) else tensor.to(device)  # type: ignore[attr-defined]
    if (source := device_of(tensor)) == (target := present(device)):
        return tensor
    from einloom.api.gpu.transfers import to_device, to_host

    if is_sparse(tensor):
        tensor = sparse(tensor)
    elif source == "cpu":
        tensor = read_operand(tensor, "the array")[1]
    tensor = tensor if source == "cpu" else to_host(tensor)
    return tensor if target == "cpu" else to_device(tensor, target)
