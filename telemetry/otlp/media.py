"""OTLP/HTTP's two content types. Apart from the codec, which is slow to import."""

PROTOBUF = "application/x-protobuf"
JSON = "application/json"
