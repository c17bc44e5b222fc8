import json
import sys
from collections.abc import Iterable
from wsgiref.simple_server import make_server
from wsgiref.types import StartResponse, WSGIEnvironment

notes: list[str] = []


def add(body: bytes) -> tuple[str, object]:
    text = json.loads(body).get("text")
    if not isinstance(text, str):
        return "400 Bad Request", "text must be a string"
    notes.append(text)
    return "201 Created", len(notes)


def application(request: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
    status: str = "404 Not Found"
    answer: object = "there is only /notes"
    if request["PATH_INFO"] == "/notes" and request["REQUEST_METHOD"] == "POST":
        status, answer = add(request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0)))
    elif request["PATH_INFO"] == "/notes":
        status, answer = "200 OK", notes
    start(status, [("Content-Type", "application/json")])
    return [json.dumps(answer).encode()]


if __name__ == "__main__":
    make_server("127.0.0.1", int(sys.argv[1]), application).serve_forever()
