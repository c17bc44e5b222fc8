import unittest

from shipping import fee


class Shipping(unittest.TestCase):
    def test_a_small_order_pays(self) -> None:
        self.assertEqual(fee(4999), 500)

    def test_fifty_dollars_ship_free(self) -> None:
        self.assertEqual(fee(5000), 0)
