"""Tensors in files. Each format is one module that works on streams and plain arrays; `files` picks among them."""

from einloom.io.files import check_writable, read, write
from einloom.io.tables import read_table

__all__ = ["check_writable", "read", "read_table", "write"]
