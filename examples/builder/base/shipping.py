def fee(cents: int) -> int:
    """Shipping is free for an order of 50 dollars or more."""
    return 0 if cents >= 5000 else 500
