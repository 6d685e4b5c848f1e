"""Permissions do not bind root, who runs many containers, so an audit hook sees to it that nothing is written."""

from tests.launch import launch

SCRIPT = """
import os, sys

def refuse_writing(event, arguments):
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR) and arguments[0] != os.devnull
    if writes or event in ("os.mkdir", "os.rename", "os.link", "os.symlink"):
        print(event, arguments[0], file=sys.stderr, flush=True)
        os._exit(1)

sys.addaudithook(refuse_writing)
from tests.faults.workload import check, workload
check({name: own for name, own in workload(0).items() if name in ("layout", "solve")})
"""


def test_calls_write_no_file_anywhere():
    done = launch("-B", "-c", SCRIPT)
    assert done.returncode == 0, done.stderr
