from collections.abc import Awaitable, Callable


class Seats:
    """The seats of one show. Each request to the box office is a task of its own."""

    def __init__(self, free: int, announce: Callable[[], Awaitable[None]]) -> None:
        self.free, self.announce = free, announce

    async def book(self) -> bool:
        if self.free == 0:
            return False
        await self.announce()
        self.free -= 1
        return True
