"""Opening a saved model of any kind."""

import os
from pathlib import Path
from typing import Any

from einloom.apps.als_model import ALSModel
from einloom.apps.cp_model import CPModel
from einloom.apps.tucker_model import TuckerModel
from einloom.io import models
from einloom.io.naming import reading


def load_model(path: str | os.PathLike[str]) -> Any:
    """The model that was saved in a file, or the best so far in a checkpoint."""
    name, contents = models.read(Path(path))
    with reading(Path(path)):
        for kind in (ALSModel, CPModel, TuckerModel):
            if name == kind.KIND:
                return kind._from_contents(contents)
        raise ValueError(f"this einloom knows no models of the kind {name!r}; upgrade it")
