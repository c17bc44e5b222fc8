import unittest

from cache import Cache


class Caching(unittest.TestCase):
    def setUp(self) -> None:
        self.now = 1000.0
        self.cache = Cache(lambda: self.now)

    def test_the_last_value_of_each_key_comes_back(self) -> None:
        for key, value in [("a", "old"), ("b", "other"), ("a", "new")]:
            self.cache.put(key, value)
        self.assertEqual([self.cache.get(key) for key in "abc"], ["new", "other", None])

    def test_an_entry_lives_for_the_time_to_live(self) -> None:
        self.cache.put("a", "value")
        self.now += 59.5
        self.assertEqual(self.cache.get("a"), "value")
        self.now += 0.5
        self.assertIsNone(self.cache.get("a"))
