import asyncio
import selectors


class VirtualLoop(asyncio.SelectorEventLoop):
    """An asyncio loop whose clock jumps to the next timer once every task is waiting."""

    def __init__(self):
        self._now = 0.0
        loop = self

        class Selector(selectors.DefaultSelector):
            def select(self, timeout=None):
                ready = super().select(None if timeout is None else 0)
                if not ready and timeout:
                    loop._now += timeout
                return ready

        super().__init__(Selector())

    def time(self):
        return self._now
