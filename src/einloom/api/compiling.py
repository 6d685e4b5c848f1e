"""Keeping `torch.compile` out of einloom, which it could not trace. Its graph ends before a call, and resumes after."""

import sys
from collections.abc import Callable
from typing import Any


def is_compiling() -> bool:
    return sys.modules["torch"].compiler.is_dynamo_compiling()


def uncompiled(function: Callable, /, *arguments: Any, **options: Any) -> Any:
    return sys.modules["torch"]._disable_dynamo(function)(*arguments, **options)
