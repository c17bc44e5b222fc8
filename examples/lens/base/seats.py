class Seats:
    """The seats of one show. Each request to the box office is a task of its own."""

    def __init__(self, free: int) -> None:
        self.free = free

    async def book(self) -> bool:
        if self.free == 0:
            return False
        self.free -= 1
        return True
