#!/usr/bin/env -S python3 -B
"""Checks the programs in FOLDER against a second implementation of wire version 1.

It stands for a released endpoint: a change that needs it changed breaks the wire format.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import layouts as wire
from endpoint import HOST, PATIENCE_SECONDS, Endpoint, Stream, random_number
from layouts import Announcement, Handshake, Header, Kind, Request, Terms

SECRET = b"sheetbend"
TAG = 1
TERMS = Terms(reference=0x01020304, buffer_size=1000, window=8, credit_batch=3)
# Many windows, and enough frames for `sequence` and `serial` to wrap.
OURS, THEIRS = os.urandom(100_003), os.urandom(90_007)


@dataclass
class Program:
    process: subprocess.Popen[bytes]
    stdout: Path
    stderr: Path

    def port(self) -> int:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (found := re.search(r"listening on \S*:(\d+)\S*\n", self.stderr.read_text())):
            assert self.process.poll() is None and time.monotonic() < deadline, "never listened"
            time.sleep(0.005)
        return int(found[1])

    def finish(self, endpoint: Endpoint, status: int = 0) -> bytes:
        endpoint.run_until(lambda: self.process.poll() is not None)
        assert self.process.returncode == status, self.process.returncode
        return self.stdout.read_bytes()


@contextmanager
def run(command: str, stdin: bytes = b"", secret: bytes | None = None) -> Iterator[Program]:
    name, *arguments = command.split()
    with tempfile.TemporaryDirectory() as scratch:
        # Files, since a full pipe would block the program.
        source, stdout, stderr, key = (Path(scratch, each) for each in ("in", "out", "err", "key"))
        source.write_bytes(stdin)
        if name == "sheetbend" and arguments[0] != "directory":
            arguments += ["--timeout", str(PATIENCE_SECONDS)]
        if secret:
            key.touch(0o600)
            key.write_bytes(secret)
            arguments += ["--key-file", str(key)]
        program = Path(sys.argv[1], name).absolute()
        with source.open() as given, stdout.open("w") as out, stderr.open("w") as err:
            process = subprocess.Popen([program, *arguments], stdin=given, stdout=out, stderr=err)
        try:
            yield Program(process, stdout, stderr)
        except Exception as failure:
            failure.add_note(f"`{command}` said: {stderr.read_text()}")
            raise
        finally:
            process.kill()
            process.wait()


def listen(directory_port: int = 0) -> str:
    return f"sheetbend listen udp://{HOST}:0/service --directory-port {directory_port}"


def greeted(port: int, secret: bytes | None = None, futuristic: bool = False) -> Endpoint:
    endpoint = Endpoint(secret, futuristic)
    reply = endpoint.greet(port)
    assert reply.kind == Kind.WELCOME, reply
    return endpoint


def packed_terms(endpoint: Endpoint) -> bytes:
    return (replace(TERMS, flags=0x80) if endpoint.futuristic else TERMS).pack()


def request(endpoint: Endpoint, name: bytes, magic: int = 0) -> tuple[Header, bytes]:
    endpoint.send(Kind.REQUEST, body=packed_terms(endpoint) + Request(magic, 0, name, b"").pack())
    header, body = endpoint.take(Kind.ACCEPT, Kind.REFUSE)
    assert header.target == TERMS.reference, header
    return header, body


def confirm(endpoint: Endpoint, answer: Header, body: bytes) -> Stream:
    assert (answer.kind, answer.target) == (Kind.ACCEPT, TERMS.reference), answer
    other = Terms.unpack(body)
    endpoint.send(Kind.CONFIRM, other.reference)
    return Stream(endpoint, TERMS, other)


def accept(endpoint: Endpoint, other: Terms) -> Stream:
    endpoint.send(Kind.ACCEPT, other.reference, body=packed_terms(endpoint))
    assert endpoint.take(Kind.CONFIRM)[0].target == TERMS.reference
    return Stream(endpoint, TERMS, other)


def exchange(stream: Stream, program: Program) -> None:
    stream.write(OURS)
    stream.send(wire.FIN)
    stream.read_until(wire.FIN)
    stream.send(wire.DONE)
    stream.read_until(wire.DONE)
    assert stream.received == THEIRS and stream.credits == stream.window
    stream.endpoint.send(Kind.DISCONNECT, stream.target)
    stream.endpoint.run_until(lambda: stream.endpoint.ended)
    assert program.finish(stream.endpoint) == OURS


def stream_as_client(secret: bytes | None = None, futuristic: bool = False) -> None:
    with run(listen(), THEIRS, secret) as program:
        endpoint = greeted(program.port(), secret, futuristic)
        exchange(confirm(endpoint, *request(endpoint, b"service")), program)


def stream_as_server(secret: bytes | None = None, futuristic: bool = False) -> None:
    endpoint = Endpoint(secret, futuristic)
    with run(f"sheetbend connect udp://{HOST}:{endpoint.port}/service", THEIRS, secret) as program:
        endpoint.respond()
        _, body = endpoint.take(Kind.REQUEST)
        asked = Request.unpack(body, Terms.FORMAT.size)
        assert (asked.magic, asked.mode, asked.wanted_name) == (0, 0, b"service"), asked
        exchange(accept(endpoint, Terms.unpack(body)), program)


def ping_both_ways() -> None:
    with run(listen()) as program:
        asker = greeted(program.port())
        ping = Header(Kind.PING, target=0x11223344, word=0x55667788)

        def ponged() -> bool:
            asker.transmit(ping)
            return (ping.target, ping.word) in asker.pongs

        asker.run_until(ponged)
    endpoint = Endpoint()
    with run(f"sheetbend ping udp://{HOST}:{endpoint.port} -c 3 --interval 0.01") as program:
        endpoint.respond()
        assert program.finish(endpoint) and endpoint.pings_answered >= 3


def wrong_name() -> None:
    with run(listen()) as program:
        answer, _ = request(greeted(program.port()), b"another")
        assert (answer.kind, answer.word) == (Kind.REFUSE, wire.NO_SUCH_NAME), answer


def send_message(message: bytes) -> None:
    with run(f"message receive udp://{HOST}:0") as program:
        endpoint = greeted(program.port())
        if Header.FORMAT.size + wire.Record.FORMAT.size + len(message) <= endpoint.mtu:
            endpoint.send(Kind.MESSAGES, body=wire.pack_record(wire.SMALL_MESSAGE, TAG, message))
        else:
            offer = Announcement(
                len(message), TERMS.reference, TERMS.window, TERMS.credit_batch, TERMS.buffer_size
            )
            endpoint.send(
                Kind.MESSAGES, body=wire.pack_record(wire.ANNOUNCEMENT, TAG, offer.pack())
            )
            stream = confirm(endpoint, *endpoint.take(Kind.ACCEPT))
            stream.write(message)
            stream.read_until(wire.DONE)
            assert stream.credits == stream.window
            endpoint.send(Kind.DISCONNECT, stream.target)
        assert program.finish(endpoint) == message


def receive_message(message: bytes, expected_kind: int) -> None:
    endpoint = Endpoint()
    with run(f"message send udp://{HOST}:{endpoint.port}", message) as program:
        endpoint.respond()
        [(kind, tag, content)] = wire.unpack_records(endpoint.take(Kind.MESSAGES)[1])
        assert (kind, tag) == (expected_kind, TAG), (kind, tag)
        if kind == wire.ANNOUNCEMENT:
            offer = Announcement.unpack(content)
            other = Terms(offer.reference, offer.buffer_size, offer.window, offer.credit_batch)
            stream = accept(endpoint, other)
            while len(stream.received) < offer.size:
                stream.take_frame()
            stream.send(wire.DONE)
            endpoint.send(Kind.DISCONNECT, stream.target)
            content = stream.received
        assert content == message
        program.finish(endpoint)


def directory_listing() -> None:
    with (
        run(f"sheetbend directory --bind {HOST}:0") as directory,
        run(listen(directory.port()), THEIRS) as program,
    ):
        endpoint, nonce = Endpoint(), random_number(8)
        registration = wire.pack_listing(Kind.REGISTER, 0, 0, [(endpoint.port, 0x0A0B0C0D)])
        question = wire.pack_listing(Kind.LIST, nonce, 0, [(0, 0)] * 40)

        def lists_both(listing: bytes) -> bool:
            endpoint.socket.sendto(registration, (HOST, directory.port()))
            assert listing.startswith(wire.pack_listing(Kind.LISTING, nonce, 0, []))
            time.sleep(0.005)
            return len(wire.unpack_entries(listing)) == 2

        entries = wire.unpack_entries(endpoint.ask(directory.port(), question, lists_both))
        assert entries == sorted(entries) and (endpoint.port, 0x0A0B0C0D) in entries, entries
        client, magic = greeted(program.port()), dict(entries)[program.port()]
        exchange(confirm(client, *request(client, b"service", magic)), program)


def location() -> None:
    with run(listen()) as program:
        answer = Endpoint().ask(program.port(), wire.pack_location(Kind.LOCATE, 0x0102), bool)
        assert answer.startswith(wire.pack_location(Kind.LOCATION, 0x0102)), answer


def denied(reason: int, ours: bytes | None, theirs: bytes | None, version: int = 1) -> None:
    with run(listen(), secret=theirs) as program:
        reply = Endpoint(ours).greet(program.port(), version)
        assert (reply.kind, reply.version, reply.reason) == (Kind.DENIAL, 1, reason), reply


def deny_version() -> None:
    endpoint = Endpoint()
    with run(f"sheetbend connect udp://{HOST}:{endpoint.port}/service") as program:
        hello, port = endpoint.next_hello()
        denial = Handshake(Kind.DENIAL, version=2, to=hello.route, nonce=hello.nonce)
        denial.reason = wire.OTHER_VERSION
        endpoint.socket.sendto(denial.pack(), (HOST, port))
        program.finish(endpoint, status=1)
        assert re.search("wire.*version|version.*wire", program.stderr.read_text())


CHECKS: dict[str, Callable[[], None]] = {
    "ping, both ways": ping_both_ways,
    "a stream, as greeter and client": stream_as_client,
    "a stream, as responder and server": stream_as_server,
    "a shared key, as greeter": lambda: stream_as_client(SECRET),
    "a shared key, as responder": lambda: stream_as_server(SECRET),
    "a missing key is denied": lambda: denied(wire.KEY_REQUIRED, None, SECRET),
    "an unwanted key is denied": lambda: denied(wire.NO_KEY, SECRET, None),
    "a wrong key is denied": lambda: denied(wire.KEYS_DIFFER, b"another", SECRET),
    "a wrong name is refused": wrong_name,
    "a small message, sent": lambda: send_message(OURS[:100]),
    "a large message, sent": lambda: send_message(OURS),
    "a small message, received": lambda: receive_message(THEIRS[:100], wire.SMALL_MESSAGE),
    "a large message, received": lambda: receive_message(THEIRS, wire.ANNOUNCEMENT),
    "a directory lists two endpoints, and its magic connects": directory_listing,
    "an endpoint on UDP locates no queue pair": location,
    "version 2 is denied": lambda: denied(wire.OTHER_VERSION, None, None, version=2),
    "a denial from version 2 is explained": deny_version,
    "later additions are ignored by a server": lambda: stream_as_client(SECRET, futuristic=True),
    "later additions are ignored by a client": lambda: stream_as_server(SECRET, futuristic=True),
}

if __name__ == "__main__":
    if len(sys.argv) != 2 or not __debug__:
        sys.exit("usage: peer.py FOLDER, with assertions on; FOLDER holds sheetbend and message")
    for description, check in CHECKS.items():
        check()
        print(f"ok: {description}", flush=True)
