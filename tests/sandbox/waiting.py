import time


def eventually(check):
    give_up = time.monotonic() + 30
    while not (result := check()):
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.05)
    return result
