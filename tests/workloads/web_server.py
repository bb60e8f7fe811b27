"""Serves a folder's files, saves what is posted to it, and is a proxy to loopback. It prints each request.

Usage: web_server.py FOLDER [CERTIFICATE KEY]. While the file FOLDER/answer holds a status or `hang`, that is the answer.
"""

import itertools
import select
import socket
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FOLDER = Path(sys.argv[1])
POST_NUMBERS = itertools.count()


class Handler(BaseHTTPRequestHandler):
    def answer(self, status: int, body: bytes = b"", length: int = 0) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(length or len(body)))
        self.end_headers()
        self.wfile.write(body)

    def is_failing(self) -> bool:
        order = FOLDER / "answer"
        status = order.read_text() if order.exists() else ""
        if status == "hang":
            print("hanging", flush=True)
            threading.Event().wait()
        if status:
            self.answer(int(status))
        return bool(status)

    def do_GET(self) -> None:
        file = FOLDER / self.path.lstrip("/")
        if self.is_failing():
            return
        if not file.is_file():
            return self.answer(404)
        # Of a huge file only the start is sent.
        with file.open("rb") as content:
            self.answer(200, content.read(1 << 24), file.stat().st_size)

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if not self.is_failing():
            name = f"post-{next(POST_NUMBERS)}"
            (FOLDER / name).write_bytes(body)
            print(name, self.path, self.headers["Authorization"], flush=True)
            self.answer(200)

    def do_CONNECT(self) -> None:
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as server:
            self.send_response(200)
            self.end_headers()
            other_end = {self.connection: server, server: self.connection}
            while True:
                sender = select.select(list(other_end), [], [])[0][0]
                if not (data := sender.recv(1 << 16)):
                    return
                other_end[sender].sendall(data)


web_server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
if len(sys.argv) > 2:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(sys.argv[2], sys.argv[3])
    web_server.socket = context.wrap_socket(web_server.socket, server_side=True)
print("ready", web_server.server_port, flush=True)
web_server.serve_forever()
