import os


def seeds(count):
    """EINLOOM_TEST_SEEDS, as FIRST:LAST, searches further."""
    return range(*map(int, os.environ.get("EINLOOM_TEST_SEEDS", f"0:{count}").split(":")))
