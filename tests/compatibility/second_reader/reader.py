"""A second reader of tapes, from docs/tape.md. It uses neither Spool nor FlatBuffers' library.

It takes valid tapes only, and verifies nothing but the checksums.
"""

import io
import struct
from collections import namedtuple
from types import SimpleNamespace

from xxhash import xxh3_64_intdigest as checksum

from . import elements

NUMBERS = {"u8": "<B", "u16": "<H", "u32": "<I", "i32": "<i", "u64": "<Q", "i64": "<q"}
TABLES = {
    "Program": "constants:[Stored] globals:[Stored] kernels:[Kernel] messages:[text] "
    "imports:[Signature] functions:[Function] metadata:[Metadata]",
    "Stored": "name dtype shape:[i64] offset:u64 splat:u8",
    "Kernel": "primitive attributes:[Attribute] source",
    "Attribute": "name kind:u8 data:Data",
    "Integer": "value:i64",
    "Real": "bits:i64",
    "Text": "value",
    "Integers": "values:[i64]",
    "Expression": "steps:[Step] results:[u16]",
    "Step": "op dtype operands:[u16] immediate:i64 source",
    "Function": "signature:Signature exported:u8 registers:[Register] integer_registers:u32 "
    "code:[u8]",
    "Register": "dtype rank:u8 name list:u8",
    "Signature": "name inputs:[Port] outputs:[Port]",
    "Port": "name dtype axes:[Axis]",
    "Axis": "size:i64 symbol name",
    "Metadata": "name value",
}
KINDS = {1: "Integer", 2: "Real", 3: "Text", 4: "Integers", 5: "Expression"}

ARITHMETIC = ["add", "sub", "mul", "div", "min", "max", "broadcast", "less", "equal"]
# By opcode: how many targets, tensors, integers, tensor results and integer results each has.
LAYOUTS = {
    "launch": "1nnn0",
    "move": "0nnnn",
    "size": "01101",
    "read": "01101",
    "check": "10200",
    **dict.fromkeys(ARITHMETIC, "00201"),
    "jump": "10000",
    "branch": "10100",
    "call": "1n0n0",
    "call_import": "1n0n0",
    "return": "0n000",
    "list": "0n010",
    "length": "01001",
    "at": "11110",
    "insert": "12110",
    "erase": "11110",
    "join": "11210",
}

Instruction = namedtuple("Instruction", "name target tensors integers results integer_results")
Integer = namedtuple("Integer", "is_register value")
View = namedtuple("View", "offset sizes strides")


def read(file):
    """The `Program`. Its tensors are arrays, its code is decoded, and its attributes and metadata
    are dicts."""
    magic, version, reserved, length, weight_length, *sums = struct.unpack("<8sI12s5Q", file[:64])
    program, weights = file[64 : 64 + length], file[64 + length :]
    assert (magic, version, reserved) == (b"SPOOLTAP", 1, bytes(12))
    assert len(weights) == weight_length
    assert sums == [checksum(program), checksum(weights), checksum(file[:56])]

    tape = read_value(program, 0, "Program")
    for stored in tape.constants + tape.globals:
        stored.tensor = elements.load(weights[stored.offset :], stored)
    for kernel in tape.kernels:
        kernel.attributes = {each.name: plain(each) for each in kernel.attributes}
    for function in tape.functions:
        function.code = list(decode(bytes(function.code)))
    tape.metadata = {entry.name: entry.value for entry in tape.metadata}
    return tape


def plain(attribute):
    data = attribute.data
    match KINDS[attribute.kind]:
        case "Integer" | "Text":
            return data.value
        case "Real":
            return elements.real_of_bits(data.bits)
        case "Integers":
            return data.values
    return data


def read_value(buffer, at, kind):
    if kind in NUMBERS:
        return struct.unpack_from(NUMBERS[kind], buffer, at)[0]
    at += read_value(buffer, at, "u32")
    if kind in TABLES:
        return read_table(buffer, at, kind)
    count = read_value(buffer, at, "u32")
    if kind == "text":
        return buffer[at + 4 : at + 4 + count].decode(errors="surrogateescape")
    item = kind[1:-1]
    width = struct.calcsize(NUMBERS.get(item, "<I"))
    return [read_value(buffer, at + 4 + i * width, item) for i in range(count)]


def read_table(buffer, at, table):
    vtable = at - read_value(buffer, at, "i32")
    offsets = struct.unpack_from(f"<{read_value(buffer, vtable, 'u16') // 2}H", buffer, vtable)[2:]
    fields = {}
    for slot, field in enumerate(TABLES[table].split()):
        name, _, kind = field.partition(":")
        kind = KINDS[fields["kind"]] if kind == "Data" else kind or "text"
        if slot < len(offsets) and offsets[slot]:
            fields[name] = read_value(buffer, at + offsets[slot], kind)
        else:
            fields[name] = 0 if kind in NUMBERS else "" if kind == "text" else []
    return SimpleNamespace(**fields)


def decode(code):
    stream = io.BytesIO(code)

    def number():
        [byte] = stream.read(1)
        return byte if byte < 128 else byte - 128 + (number() << 7)

    def place():
        return "tcg"[number()], number()

    def integer():
        return Integer(number(), elements.wrap(number(), "i64"))

    def tensor():
        held, rank = place(), number() - 1
        if rank < 0:
            return held, None
        return held, View(integer(), several(integer, rank), several(integer, rank))

    def several(part, count):
        return [part() for _ in range(number() if count == "n" else int(count))]

    while stream.tell() < len(code):
        name = list(LAYOUTS)[number()]
        targets, *operands = map(several, [number, tensor, integer, place, number], LAYOUTS[name])
        yield Instruction(name, targets[0] if targets else None, *operands)
