"""OTLP messages to and from bytes.

OTLP's JSON is protobuf's, but for two things: ids are hex, and enums are numbers.
"""

import base64
import json
from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.protobuf.message import DecodeError, Message

from core.errors import Invalid
from telemetry.otlp.media import JSON

Field = descriptor_pb2.FieldDescriptorProto

IDS = frozenset({"traceId", "spanId", "parentSpanId", "trace_id", "span_id", "parent_span_id"})


def parse[M: Message](body: bytes, media: str, kind: type[M]) -> M:
    """Text that is not Unicode gets U+FFFD, so that one bad byte does not cost a batch."""
    try:
        return _from_json(body, kind) if media == JSON else _from_protobuf(body, kind)
    except RecursionError:
        raise Invalid("The body is nested too deeply.") from None
    except (DecodeError, json_format.ParseError, ValueError, TypeError) as error:
        raise Invalid(f"The body is not a valid {kind.DESCRIPTOR.name}: {str(error)[:300]}") from None


def serialize(message: Message, media: str) -> bytes:
    if media != JSON:
        return message.SerializeToString()
    document = json_format.MessageToDict(message, use_integers_for_enums=True)
    _ids_to_hex(document)
    return msgspec.json.encode(document)


def _ids_to_hex(node: dict[str, Any]) -> None:
    for name, value in node.items():
        if name in IDS:
            node[name] = base64.b64decode(value).hex()
        elif isinstance(value, list) and name != "attributes":
            for item in value:
                if isinstance(item, dict):
                    _ids_to_hex(item)


def _from_json[M: Message](body: bytes, kind: type[M]) -> M:
    document = json.loads(body.decode("utf-8-sig", "replace"), object_hook=_as_protobuf_json)
    if not isinstance(document, dict):
        raise ValueError("it must be a JSON object")
    return json_format.ParseDict(document, kind(), ignore_unknown_fields=True)


def _as_protobuf_json(node: dict[str, Any]) -> dict[str, Any]:
    for name, value in node.items():
        if not isinstance(value, str):
            continue
        if name in IDS:
            try:
                node[name] = base64.urlsafe_b64encode(bytes.fromhex(value)).decode()
            except ValueError:
                # One byte is a length that no id has, so this record alone is found wanting.
                node[name] = "AA=="
        elif not value.isascii():
            node[name] = value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return node


def _from_protobuf(body: bytes, kind: Any) -> Any:
    try:
        return kind.FromString(body)
    except DecodeError:
        lenient = with_bytes(kind, _is_text).FromString(body)
        _repair_text(lenient, kind.DESCRIPTOR)
        return kind.FromString(lenient.SerializeToString())


def _is_text(field: Field) -> bool:
    return field.type == Field.TYPE_STRING


@cache
def with_bytes(kind: Any, chosen: Callable[[Field], bool]) -> Any:
    """The same message on the wire, whose chosen fields are left as bytes: unchecked and unparsed."""
    pool = descriptor_pool.DescriptorPool()

    def add(file: Any) -> None:
        for needed in file.dependencies:
            add(needed)
        copy = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)
        messages = list(copy.message_type)
        for message in messages:
            messages.extend(message.nested_type)
            for field in message.field:
                if chosen(field):
                    field.type = Field.TYPE_BYTES
                    field.ClearField("type_name")
        pool.Add(copy)

    add(kind.DESCRIPTOR.file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(kind.DESCRIPTOR.full_name))


def _repair_text(message: Any, strict: Any) -> None:
    for field, value in message.ListFields():
        original = strict.fields_by_number[field.number]
        if original.type == Field.TYPE_MESSAGE:
            for inner in value if field.is_repeated else [value]:
                _repair_text(inner, original.message_type)
        elif original.type == Field.TYPE_STRING and not field.is_repeated:
            setattr(message, field.name, value.decode(errors="replace").encode())
