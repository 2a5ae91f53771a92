"""One end of wire version 1 on loopback UDP: one peer, go-back-N, and one stream at a time."""

import hmac
import os
import socket
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace

import layouts as wire
from layouts import Handshake, Header, Kind, Terms

HOST = "127.0.0.1"
PATIENCE_SECONDS = 60.0
RESEND_SECONDS = 0.05
MTU = 1200
MESSAGE_FRAMES = 8
# These kinds, and the top bit of each set of flags, are never given a meaning.
UNKNOWN_ROUTED_KIND, UNKNOWN_FRAME_KIND = 31, 255


def random_number(size: int) -> int:
    return int.from_bytes(os.urandom(size)) or 1


class Endpoint:
    """With `futuristic`, it adds all that a later release may add and version 1 must ignore."""

    def __init__(self, secret: bytes | None = None, futuristic: bool = False) -> None:
        self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.bind((HOST, 0))
        self.socket.settimeout(RESEND_SECONDS / 5)
        self.port: int = self.socket.getsockname()[1]
        self.secret, self.futuristic = secret, futuristic
        self.trailer = b"from a later release" if futuristic else b""
        self.route, self.incarnation = random_number(8), random_number(8)
        self.peer_port = self.peer_route = self.mtu = 0
        self.next_sequence = self.expected = wire.FIRST_SEQUENCE
        self.next_serial, self.echo = wire.FIRST_SERIAL, wire.FIRST_SERIAL - 1
        self.echo_arrived = self.resend_at = time.monotonic()
        self.unacknowledged: deque[tuple[Header, bytes]] = deque()
        self.frames: list[tuple[Header, bytes]] = []
        self.welcome: bytes | None = None
        self.pings_answered = 0
        self.pongs: list[tuple[int, int]] = []
        self.ended = False

    def receive(self) -> tuple[bytes, int]:
        """A packet and its source port, or nothing after a short wait."""
        try:
            packet, (_, port) = self.socket.recvfrom(65536)
        except TimeoutError:
            return b"", 0
        return packet, port

    def ask(self, port: int, question: bytes, answers: Callable[[bytes], bool]) -> bytes:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            self.socket.sendto(question, (HOST, port))
            packet, source = self.receive()
            if source == port and answers(packet):
                return packet
        raise TimeoutError(f"no answer to {question.hex()}")

    def introduction(self, kind: Kind, nonce: int) -> Handshake:
        own = Handshake(kind, mtu=MTU, nonce=nonce, route=self.route, incarnation=self.incarnation)
        own.message_frames = MESSAGE_FRAMES
        if self.futuristic:
            own.flags, own.features = 0x80, 0x8000
        return own

    def seal(self, handshake: Handshake) -> bytes:
        if self.secret:
            handshake = replace(handshake, flags=handshake.flags | wire.KEYED)
            handshake.proof = handshake.proof_by(self.secret)
        return handshake.pack() + self.trailer

    def adopt(self, port: int, other: Handshake) -> None:
        assert (other.version, other.signature) == (wire.VERSION, b"SB"), other
        assert bool(other.flags & wire.KEYED) == bool(self.secret), other
        assert not self.secret or other.proof == other.proof_by(self.secret), other
        self.peer_port, self.peer_route, self.mtu = port, other.route, min(MTU, other.mtu)

    def greet(self, port: int, version: int = wire.VERSION) -> Handshake:
        """Returns the WELCOME or the DENIAL."""
        hello = replace(self.introduction(Kind.HELLO, random_number(8)), version=version)

        def is_news(packet: bytes) -> bool:
            if packet[0] not in (Kind.CHALLENGE, Kind.WELCOME, Kind.DENIAL):
                return False
            reply = Handshake.unpack(packet)
            is_copy = reply.kind == Kind.CHALLENGE and reply.cookie == hello.cookie
            return (reply.to, reply.nonce) == (self.route, hello.nonce) and not is_copy

        while True:
            reply = Handshake.unpack(self.ask(port, self.seal(hello), is_news))
            if reply.kind != Kind.CHALLENGE:
                break
            hello.cookie = reply.cookie
        if reply.kind == Kind.WELCOME:
            assert any(hello.cookie), "welcomed without a challenge"
            self.adopt(port, reply)
            self.transmit(Header(Kind.ACK))
        return reply

    def next_hello(self) -> tuple[Handshake, int]:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            packet, port = self.receive()
            if packet and packet[0] == Kind.HELLO:
                return Handshake.unpack(packet), port
        raise TimeoutError("no HELLO")

    def respond(self) -> None:
        # One key for one admission, so the cookie needs no clock.
        cookie_key = os.urandom(32)
        while True:
            hello, port = self.next_hello()
            tied_to = repr((port, hello.route, hello.nonce, hello.incarnation)).encode()
            cookie = hmac.digest(cookie_key, tied_to, "sha256")[:12]
            if hello.cookie == cookie:
                break
            challenge = Handshake(Kind.CHALLENGE, to=hello.route, nonce=hello.nonce, cookie=cookie)
            self.socket.sendto(challenge.pack() + self.trailer, (HOST, port))
        self.adopt(port, hello)
        welcome = replace(self.introduction(Kind.WELCOME, hello.nonce), to=hello.route)
        self.welcome = self.seal(welcome)
        self.socket.sendto(self.welcome, (HOST, port))

    def token(self) -> int:
        return (self.route + self.peer_route) % 2**32

    def transmit(self, header: Header, body: bytes = b"") -> None:
        header.slot, header.token = self.peer_route >> 32, self.token()
        header.acknowledged, header.echo = self.expected, self.echo
        header.held = min(int((time.monotonic() - self.echo_arrived) * 1e6), 0xFFFF)
        if header.kind >= wire.FIRST_FRAME_KIND:
            header.serial, self.next_serial = self.next_serial, (self.next_serial + 1) % 2**16
        if self.futuristic:
            header.flags |= 0x80
        # These three have no fixed layout: more bytes would be more content.
        if header.kind not in (Kind.ACK, Kind.STREAM, Kind.MESSAGES):
            body += self.trailer
        self.socket.sendto(header.pack() + body, (HOST, self.peer_port))

    def send(self, kind: int, target: int = 0, word: int = 0, body: bytes = b"") -> None:
        if self.futuristic and kind != UNKNOWN_FRAME_KIND:
            self.transmit(Header(UNKNOWN_ROUTED_KIND, target=target, word=word))
            self.send(UNKNOWN_FRAME_KIND, target, word, b"not stream data")
        header = Header(kind, wire.ACK_NOW, sequence=self.next_sequence, target=target, word=word)
        self.next_sequence = (self.next_sequence + 1) % 2**32
        if not self.unacknowledged:
            self.resend_at = time.monotonic() + RESEND_SECONDS
        self.unacknowledged.append((header, body))
        self.transmit(header, body)

    def step(self) -> None:
        if self.unacknowledged and time.monotonic() > self.resend_at:
            self.resend_at = time.monotonic() + RESEND_SECONDS
            for header, body in self.unacknowledged:
                self.transmit(header, body)
        packet, port = self.receive()
        if not packet or port != self.peer_port:
            return
        if packet[0] == Kind.HELLO and self.welcome:
            self.socket.sendto(self.welcome, (HOST, port))
        elif packet[0] >= wire.FIRST_ROUTED_KIND and packet[0] != Kind.RESET:
            assert len(packet) <= self.mtu, len(packet)
            self.take_routed(Header.unpack(packet), packet[Header.FORMAT.size :])

    def take_routed(self, header: Header, body: bytes) -> None:
        assert (header.slot, header.token) == (self.route >> 32, self.token()), header
        in_flight = (self.next_sequence - header.acknowledged) % 2**32
        assert in_flight < 2**31, f"acknowledges what was never sent: {header}"
        while len(self.unacknowledged) > in_flight:
            self.unacknowledged.popleft()
        if header.kind == Kind.PING:
            self.pings_answered += 1
            self.transmit(Header(Kind.PONG, target=header.target, word=header.word))
        elif header.kind == Kind.PONG:
            self.pongs.append((header.target, header.word))
        elif header.kind >= wire.FIRST_FRAME_KIND:
            self.echo, self.echo_arrived = header.serial, time.monotonic()
            if header.sequence == self.expected:
                self.expected = (self.expected + 1) % 2**32
                self.frames.append((header, body))
                self.ended |= header.kind == Kind.END
            self.transmit(Header(Kind.ACK))

    def run_until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert time.monotonic() < deadline, f"stuck, with {self.frames} unread"
            self.step()

    def take(self, *kinds: Kind) -> tuple[Header, bytes]:
        """Waits for the oldest frame of these kinds, and leaves the others."""
        self.run_until(lambda: any(header.kind in kinds for header, _ in self.frames))
        frame = next(frame for frame in self.frames if frame[0].kind in kinds)
        self.frames.remove(frame)
        return frame


class Stream:
    def __init__(self, endpoint: Endpoint, own: Terms, other: Terms) -> None:
        self.endpoint, self.reference, self.target = endpoint, own.reference, other.reference
        room = endpoint.mtu - Header.FORMAT.size
        self.buffer_size = min(own.buffer_size, other.buffer_size, room)
        self.window = min(own.window, other.window)
        self.credit_batch = min(max(own.credit_batch, other.credit_batch), self.window)
        self.credits, self.owed = self.window, 0
        self.received = b""
        self.flags_seen = 0

    def send(self, flags: int = 0, data: bytes = b"") -> None:
        if self.endpoint.futuristic:
            flags |= 1 << 31
        self.endpoint.send(Kind.STREAM, self.target, flags | self.owed, data)
        self.owed = 0

    def take_frame(self) -> None:
        header, data = self.endpoint.take(Kind.STREAM)
        assert header.target == self.reference and (data or header.word), header
        assert not header.word & self.flags_seen, f"a flag twice: {header}"
        assert not (data and self.flags_seen & wire.FIN), f"data after FIN: {header}"
        self.flags_seen |= header.word & (wire.FIN | wire.DONE)
        self.credits += header.word & wire.CREDITS
        self.owed += bool(data)
        self.received += data
        assert len(data) <= self.buffer_size and self.credits <= self.window, header
        if self.owed >= self.credit_batch and not self.flags_seen & wire.FIN:
            self.send()

    def write(self, data: bytes) -> None:
        for start in range(0, len(data), self.buffer_size):
            while not self.credits:
                self.take_frame()
            self.credits -= 1
            self.send(data=data[start : start + self.buffer_size])

    def read_until(self, flag: int) -> None:
        while not self.flags_seen & flag:
            self.take_frame()
