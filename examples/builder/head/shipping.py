FREE_FROM = 5000


def fee(cents: int) -> int:
    """Shipping is free for an order of 50 dollars or more."""
    return 0 if cents > FREE_FROM else 500
