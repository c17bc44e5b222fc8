from collections.abc import Callable


class Cache:
    def __init__(self, clock: Callable[[], float], ttl: float = 60) -> None:
        self.clock, self.ttl = clock, ttl
        self.entries: dict[str, tuple[str, float]] = {}

    def put(self, key: str, value: str) -> None:
        raise NotImplementedError("put")

    def get(self, key: str) -> str | None:
        raise NotImplementedError("get")
