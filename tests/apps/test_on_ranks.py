from tests.launch import launch


def test_wmd_and_als_on_ranks_equal_one_rank():
    done = launch("-m", "tests.apps.on_every_rank", ranks=3)
    assert done.stdout.count("passed") == 3, done.stderr
