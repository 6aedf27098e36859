"""A session's token may write to any app over OTLP, so each such line must say whose it is."""

from tests.conftest import key_client
from tests.logs.lines import read
from tests.otlp.messages import document, pairs, record, send


def test_a_line_whose_attributes_are_cut_still_names_its_session(member, project, app, session):
    token = key_client(project, ["write"], session=session)
    send(token, "logs", document("logs", [record("x", attributes=pairs({"big": "x" * 300_000}))]))
    [line] = read(member)
    assert (line["truncated"], line["attributes"].get("sandscope.session")) == (True, str(session.id))
