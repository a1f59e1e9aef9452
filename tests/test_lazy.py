import threading

from gpukmeans.lazy import cached_property


def test_one_instance_never_waits_for_another():
    """A forked child has no thread that would release a shared lock."""
    started, release = threading.Event(), threading.Event()

    class Thing:
        def __init__(self, work):
            self.work = work

        @cached_property
        def value(self):
            return [self.work()]

    slow, quick = Thing(lambda: started.set() or release.wait(5)), Thing(lambda: 1)
    thread = threading.Thread(target=lambda: slow.value)
    thread.start()
    started.wait(5)
    assert quick.value is quick.value
    release.set()
    thread.join()
    assert slow.value == [True]
