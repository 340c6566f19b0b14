"""Writes a protobuf message in one of the many ways that all mean the same."""

import random
import struct

from google.protobuf.descriptor import FieldDescriptor as Field

VARINT, FIXED64, BYTES, GROUP, GROUP_END, FIXED32 = range(6)
REALS = {Field.TYPE_FLOAT: (FIXED32, "<f"), Field.TYPE_DOUBLE: (FIXED64, "<d")}
TEXTS = (Field.TYPE_STRING, Field.TYPE_BYTES)


def wire_type(field):
    if field.type in REALS:
        return REALS[field.type][0]
    return BYTES if field.type in (*TEXTS, Field.TYPE_MESSAGE) else VARINT


class Speller:
    """Takes each liberty with the probability `boldness`, and so none at 0."""

    def __init__(self, seed=0, boldness=0.0):
        self.random = random.Random(seed)
        self.boldness = boldness

    def dares(self):
        return self.random.random() < self.boldness

    def varint(self, number, longest=10):
        number %= 2**64
        length = max(1, -(-number.bit_length() // 7))
        if self.dares():
            length = self.random.randint(length, max(length, longest))
        if length == 10 and self.dares():
            number |= self.random.getrandbits(6) << 64
        return bytes(number >> 7 * i & 127 | 128 * (i < length - 1) for i in range(length))

    def field(self, number, kind, payload=b""):
        length = self.varint(len(payload), 5) if kind == BYTES else b""
        return self.varint(number << 3 | kind, 5) + length + payload

    def scalar(self, field, value):
        if field.type in REALS:
            return struct.pack(REALS[field.type][1], value)
        if field.type in TEXTS:
            return value.encode() if isinstance(value, str) else value
        if field.type in (Field.TYPE_INT32, Field.TYPE_ENUM) and self.dares():
            value = value % 2**32 + (self.random.choice((0, 5)) << 32)
        return self.varint(value)

    def unknown(self, number, kind, depth=0):
        if kind == GROUP:  # What is in a group would mean something outside it.
            kinds = (VARINT, FIXED64, BYTES, FIXED32, GROUP)[: 4 + (depth < 3)]
            inner = (
                self.unknown(self.random.randint(1, 9), self.random.choice(kinds), depth + 1)
                for _ in range(self.random.randrange(3))
            )
            return self.field(number, GROUP, b"".join(inner)) + self.field(number, GROUP_END)
        if kind == VARINT:
            return self.field(number, kind, self.varint(self.random.getrandbits(64)))
        length = {FIXED32: 4, FIXED64: 8, BYTES: self.random.randrange(9)}[kind]
        return self.field(number, kind, self.random.randbytes(length))

    def stranger(self, descriptor):
        """A field that the message does not have, by its number or by its wire type."""
        kinds = {VARINT, FIXED64, BYTES, GROUP, FIXED32}
        if self.random.random() < 0.5:
            number = self.random.choice((99, 2**29 - 1))
        else:
            field = self.random.choice(descriptor.fields)
            number = field.number
            kinds -= {wire_type(field), BYTES} if field.is_repeated else {wire_type(field)}
        return self.unknown(number, self.random.choice(sorted(kinds)))

    def decoy(self, field):
        """An earlier value, which the real one replaces."""
        if field.type == Field.TYPE_MESSAGE:
            payload = b""
        else:
            payload = self.scalar(field, "decoy" if field.type in TEXTS else 1)
        return self.field(field.number, wire_type(field), payload)

    def runs(self, items):
        start = 0
        while start < len(items):
            left = len(items) - start
            count = self.random.randint(1, left) if self.dares() else left
            yield items[start : start + count]
            start += count

    def repeated(self, field, values):
        if field.type == Field.TYPE_MESSAGE:
            return [self.field(field.number, BYTES, self.message(each)) for each in values]
        written = []
        for run in self.runs([self.scalar(field, each) for each in values]):
            if wire_type(field) == BYTES or self.dares():
                written += [self.field(field.number, wire_type(field), each) for each in run]
            else:
                written += [self.field(field.number, BYTES)] * self.dares()
                written.append(self.field(field.number, BYTES, b"".join(run)))
        return written

    def singular(self, field, value):
        written = []
        if field.containing_oneof and self.dares():
            for other in field.containing_oneof.fields:
                if other.name == "tensor_type":  # Its axis would stay, but for the next decoy.
                    written.append(self.field(1, BYTES, b"\x12\x04\x0a\x02\x08\x07"))
                else:
                    written.append(self.decoy(other))
        if field.type == Field.TYPE_MESSAGE:
            pieces = list(self.runs(self.fields(value))) + [[]] * self.dares() or [[]]
            return written + [self.field(field.number, BYTES, b"".join(each)) for each in pieces]
        written += [self.decoy(field)] * self.dares()
        written.append(self.field(field.number, wire_type(field), self.scalar(field, value)))
        if field.type == Field.TYPE_ENUM and self.dares():
            written.append(self.field(field.number, VARINT, self.varint(77)))  # No such value.
        return written

    def fields(self, message):
        """Only the occurrences of one field have an order to keep."""
        queues = [
            (self.repeated if field.is_repeated else self.singular)(field, value)
            for field, value in message.ListFields()
        ]
        queues += [[self.stranger(message.DESCRIPTOR)] for _ in range(3) if self.dares()]
        turns = [i for i, queue in enumerate(queues) for _ in queue]
        if self.dares():
            self.random.shuffle(turns)
        waiting = [iter(queue) for queue in queues]
        return [next(waiting[i]) for i in turns]

    def message(self, message):
        return b"".join(self.fields(message))
