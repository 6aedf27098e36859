"""An agent on the official OpenTelemetry SDK. It knows nothing of Sandscope."""

from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

traces, logs = TracerProvider(), LoggerProvider()
traces.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
logs.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter()))
tracer = traces.get_tracer("demo")

with tracer.start_as_current_span("invoke_agent demo") as turn:
    turn.set_attributes({"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "demo"})
    logs.get_logger("demo").emit(body="thinking")
    chat = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "gpt-4o",
        "gen_ai.usage.input_tokens": 120,
        "gen_ai.usage.cache_read.input_tokens": 100,
        "gen_ai.usage.output_tokens": 7,
    }
    tracer.start_span("chat gpt-4o", attributes=chat).end()
    tracer.start_span("execute_tool search", attributes={"gen_ai.operation.name": "execute_tool"}).end()
