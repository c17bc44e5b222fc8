import unittest

from server import add


class Notes(unittest.TestCase):
    def test_a_note_is_taken(self) -> None:
        self.assertEqual(add(b'{"text": "milk"}')[0], "201 Created")

    def test_a_note_needs_a_text(self) -> None:
        self.assertEqual(add(b"{}")[0], "400 Bad Request")
