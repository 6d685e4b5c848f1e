import os

from tests.launch import launch


def test_first_calls_are_right_despite_threads_forks_and_interrupts():
    faults = ["threads", "forks", "interrupts"] if os.name == "posix" else ["threads"]
    done = launch("-X", "faulthandler", "-m", "tests.faults.disturbed", *faults)
    assert done.returncode == 0, done.stderr
