"""The packets of wire version 1, as docs/wire.md lays them out."""

import hashlib
import hmac
import struct
from dataclasses import astuple, dataclass
from enum import IntEnum
from typing import ClassVar, Self

VERSION = 1
FIRST_SEQUENCE, FIRST_SERIAL = 0xFFFFFFC0, 0xFFE0
KEYED = 1
ACK_NOW = 1
CREDITS, FIN, DONE = 0xFFFFFF, 1 << 24, 1 << 25
SMALL_MESSAGE, ANNOUNCEMENT = 1, 2
OTHER_VERSION, KEY_REQUIRED, NO_KEY, KEYS_DIFFER = 1, 2, 3, 4
NO_SUCH_NAME = 1


class Kind(IntEnum):
    HELLO, CHALLENGE, WELCOME, DENIAL = 1, 2, 3, 4
    LOCATE, LOCATION = 8, 9
    REGISTER, LIST, LISTING = 10, 11, 12
    ACK, PING, PONG, RESET = 16, 17, 18, 19
    STREAM, END, REQUEST, ACCEPT, REFUSE = 32, 33, 34, 35, 36
    CONFIRM, WITHDRAW, DISCONNECT, MESSAGES = 37, 38, 39, 40


FIRST_ROUTED_KIND, FIRST_FRAME_KIND = 16, 32


@dataclass
class Layout:
    FORMAT: ClassVar[struct.Struct]

    def pack(self) -> bytes:
        return self.FORMAT.pack(*astuple(self))

    @classmethod
    def unpack(cls, packet: bytes, offset: int = 0) -> Self:
        return cls(*cls.FORMAT.unpack_from(packet, offset))


@dataclass
class Handshake(Layout):
    FORMAT = struct.Struct(">BB2sBBHQQQQQHH12s16s")
    kind: int
    version: int = VERSION
    signature: bytes = b"SB"
    flags: int = 0
    reason: int = 0
    mtu: int = 0
    to: int = 0
    nonce: int = 0
    route: int = 0  # `from`, which Python reserves
    incarnation: int = 0
    name: int = 0
    features: int = 0
    message_frames: int = 0
    cookie: bytes = bytes(12)
    proof: bytes = bytes(16)

    def proof_by(self, secret: bytes) -> bytes:
        return hmac.digest(hashlib.sha256(secret).digest(), self.pack()[:64], "sha256")[:16]


@dataclass
class Header(Layout):
    FORMAT = struct.Struct(">BBHIIIIHHII")
    kind: int
    flags: int = 0
    held: int = 0
    slot: int = 0
    token: int = 0
    sequence: int = 0
    acknowledged: int = 0
    serial: int = 0
    echo: int = 0
    target: int = 0
    word: int = 0


@dataclass
class Terms(Layout):
    FORMAT = struct.Struct(">IIHHIBBBB32s")
    reference: int
    buffer_size: int
    window: int
    credit_batch: int
    max_transfer: int = 0
    reliability: int = 2
    qos: int = 0
    flags: int = 0
    reserved: int = 0
    queue_pair: bytes = bytes(32)


@dataclass
class Request(Layout):
    """What follows the terms in a REQUEST."""

    FORMAT = struct.Struct(">IB65p65p")
    magic: int
    mode: int
    wanted_name: bytes
    own_name: bytes


@dataclass
class Record(Layout):
    FORMAT = struct.Struct(">BBHQ")
    kind: int
    reserved: int
    length: int
    tag: int


@dataclass
class Announcement(Layout):
    FORMAT = struct.Struct(">QIHHI")
    size: int
    reference: int
    window: int
    credit_batch: int
    buffer_size: int


def pack_record(kind: int, tag: int, content: bytes) -> bytes:
    return Record(kind, 0, len(content), tag).pack() + content


def unpack_records(body: bytes) -> list[tuple[int, int, bytes]]:
    """The kind, tag and content of each."""
    records = []
    while body:
        record, body = Record.unpack(body), body[Record.FORMAT.size :]
        assert len(body) >= record.length, record
        records.append((record.kind, record.tag, body[: record.length]))
        body = body[record.length :]
    return records


def pack_listing(kind: Kind, nonce: int, after: int, entries: list[tuple[int, int]]) -> bytes:
    start = struct.pack(">BB2sQH", kind, VERSION, b"SB", nonce, after)
    return start + b"".join(struct.pack(">HI", port, magic) for port, magic in entries)


def unpack_entries(listing: bytes) -> list[tuple[int, int]]:
    return list(struct.iter_unpack(">HI", listing[14:]))


def pack_location(kind: Kind, nonce: int, queue_pair: bytes = bytes(32)) -> bytes:
    return struct.pack(">BB2sQ32s", kind, VERSION, b"SB", nonce, queue_pair)
