import subprocess
import sys
import warnings

import pytest

from einloom.cli.main import main
from tests.launch import launch


@pytest.fixture
def command(tmp_path, capfd, monkeypatch, threads):
    """Runs `einloom` in `tmp_path`: under a launcher if `ranks` is given, and else in this process."""

    def run(*arguments, ranks=None):
        if ranks:
            return launch("-m", "einloom", *arguments, ranks=ranks, cwd=tmp_path)
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["einloom", *map(str, arguments)])
        monkeypatch.setattr(sys, "path", sys.path.copy())
        monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)
        with pytest.raises(SystemExit) as ended, warnings.catch_warnings(record=True) as caught:
            main()
        output, errors = capfd.readouterr()
        errors += "".join(warnings.formatwarning(own.message, own.category, own.filename, own.lineno) for own in caught)
        return subprocess.CompletedProcess(arguments, ended.value.code, output, errors)

    return run
