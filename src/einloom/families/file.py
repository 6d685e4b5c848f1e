"""What a family consists of, and its JSON file."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from einloom.families.builder import Built
from einloom.families.classes import MappingClass
from einloom.families.samples import Space
from einloom.graph.nodes import Graph
from einloom.graph.serial import decode_graph, decode_spec, encode_graph, encode_spec
from einloom.graph.spec import Spec
from einloom.machine.atomic import write_text
from einloom.machine.constants import Machine

FORMAT, VERSION = "einloom family", 2  # which adds sparse tensors to version 1
MAX_BYTES = 1 << 26  # far above any real family, so that a wrong file is refused before it is parsed


class Source(NamedTuple):
    """The program that a family belongs to."""

    name: str
    operands: list[Spec]
    graph: Graph  # as traced
    returned: Any  # a result's number, or {"tuple": [...]}, {"list": [...]} or {"dict": [[name, ...]]} of such
    reorder: bool
    memory_limit: int | None

    def encoded(self) -> dict:
        operands = list(map(encode_spec, self.operands))
        return self._replace(operands=operands, graph=encode_graph(self.graph))._asdict()  # type: ignore[arg-type]


class Contents(NamedTuple):
    source: Source
    machine: Machine
    space: Space
    built: Built


def save(path: Path, contents: Contents) -> None:
    source, machine, space, built = contents
    encoded = {"orders": list(map(encode_graph, built.orders)), "classes": [each._asdict() for each in built.classes]}
    body = {"program": source.encoded(), "machine": asdict(machine), **space._asdict(), **built._asdict(), **encoded}
    write_text(path, json.dumps({"format": FORMAT, "version": VERSION, "sha256": _checksum(body), "family": body}))


def load(path: Path) -> Contents:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES} bytes")
        stored = json.loads(path.read_bytes())
        if not isinstance(stored, dict) or stored.get("format") != FORMAT:
            raise ValueError(f'it lacks "format": "{FORMAT}"')
        if stored["version"] in range(1, VERSION + 1):
            if stored["sha256"] != _checksum(stored["family"]):
                raise ValueError("its checksum does not match its contents")
            return _decoded(stored["family"])
    except (ValueError, TypeError, LookupError, AssertionError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(
            f"{path}: this is no family file, or a damaged one ({cause}); build the family again"
        ) from None
    raise ValueError(f"{path}: the family has version {stored['version']!r}, but this einloom reads up to {VERSION}")


def _checksum(body: Any) -> str:
    """Of the values, so that reformatting the file does no harm, even by a tool that writes 2.0 as 2."""
    return hashlib.sha256(
        json.dumps(json.loads(json.dumps(body), parse_int=float), sort_keys=True).encode()
    ).hexdigest()


def _decoded(body: dict) -> Contents:
    program = body["program"]
    operands = list(map(decode_spec, program["operands"]))
    source = Source(**program | {"operands": operands, "graph": decode_graph(program["graph"])})
    classes = [MappingClass(each["order"], tuple(map(tuple, each["axes"]))) for each in body["classes"]]
    built = Built(list(map(decode_graph, body["orders"])), classes, *(body[name] for name in Built._fields[2:]))
    space = Space({name: tuple(bounds) for name, bounds in body["sizes"].items()}, tuple(body["ranks"]))
    return Contents(source, Machine(**body["machine"]), space, built)
