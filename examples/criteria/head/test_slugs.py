import unittest

from slugs import slug


class Slugs(unittest.TestCase):
    def test_words_are_joined(self) -> None:
        self.assertEqual(slug("Hello, World"), "hello-world")
