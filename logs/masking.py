"""Hides secrets that programs print. Only unmistakable shapes match, so ordinary text never changes."""

import re
from collections.abc import Hashable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from ahocorasick_rs import BytesAhoCorasick, MatchKind

from logs import schema

MASK = "[masked]"

# Both RE2 and `re` read these. A token is matched from a word's start, or right after `\n` in JSON.
_TOKENS = (
    r"ssk_(?:core|proj|node)_[0-9a-f]{48}",
    # AWS, Google Cloud, DigitalOcean, E2B
    r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    r"AIza[\w-]{35}",
    r"ya29\.[\w-]{50,}",
    r"GOCSPX-[\w-]{28}",
    r"do[opr]_v1_[0-9a-f]{64}",
    r"e2b_[0-9a-f]{40}\b",
    # Anthropic, OpenAI, OpenRouter, Groq, xAI, Hugging Face, Replicate, Perplexity
    r"sk-(?:ant-[a-z]+\d\d|proj|svcacct|admin|or-v1)-[\w-]{20,}",
    r"sk-[A-Za-z0-9]{32,}",
    r"(?:gsk_|xai-|pplx-)[A-Za-z0-9]{48,}",
    r"(?:hf|r8)_[A-Za-z0-9]{34,}",
    # GitHub, GitLab, Slack, Stripe, npm, PyPI
    r"gh[pousr]_[A-Za-z0-9]{36,}",
    r"github_pat_\w{50,}",
    r"glpat-[\w-]{20,}",
    r"xox[abeprs]-\d{6,}-[A-Za-z0-9-]{10,}",
    r"[sr]k_live_[A-Za-z0-9]{20,}",
    r"npm_[A-Za-z0-9]{36}\b",
    r"pypi-AgEI[\w-]{50,}",
)
_AWS_SECRET = (
    r"(?:secret_access_key|SECRET_ACCESS_KEY|[Ss]ecretAccessKey)(?:\\?[\"'])? {0,24}[=:] {0,24}(?:\\?[\"'])?"
)
_BEGIN = r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
_END = r"-----END [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"

# Every secret has one of these in it. Looking for them takes a tenth of the time of any regular expression.
_CLUES = BytesAhoCorasick(
    (
        b"ssk_ AKIA ASIA AIza ya29. GOCSPX- _v1_ e2b_ sk- gsk_ xai- pplx- hf_ r8_ ghp_ gho_ ghu_ ghs_ ghr_ "
        b"github_pat_ glpat- xox k_live_ npm_ pypi-AgEI PRIVATE ccess_key ccessKey CCESS_KEY"
    ).split(),
    matchkind=MatchKind.LeftmostFirst,
)
# Where clues are common, RE2 narrows the rows down first. Without long repeats its automaton stays small.
_MANY_CLUES = 20
_SUSPECT = "|".join(
    [*(re.sub(r"\{[\d,]+\}(\\b)?$", "{8}", token) for token in _TOKENS), _AWS_SECRET, "PRIVATE KEY"]
)
# A match never takes part of an escape or a bare number, so masked JSON is still JSON.
_WORD_START = r"(?:(?<![A-Za-z0-9])(?!(?<=\\)[nr])|(?<=\\[nrt])|(?<=%[0-9A-F]{2})|(?<=[\[\d]\dm))"
# Lower-case words between hyphens name a pod or a page.
_NAME = r"sk-(?:proj|svcacct|admin)-(?:[a-z0-9]{1,20}-){2}[a-z0-9-]{0,60}+(?![A-Z_])"
_SECRET = re.compile(
    rf"(?=[a-zAG]){_WORD_START}(?!{_NAME})(?:{'|'.join(_TOKENS)})"
    rf"|({_AWS_SECRET})(?!\d{{30}})[A-Za-z0-9/+]{{40}}",
    re.ASCII,
)
_KEY_TEXT = r"(?:[A-Za-z0-9+/=]|\\/)"
_KEY_HEADER = r"(?:Proc-Type|DEK-Info|Version|Comment): [\w ,.()/-]*"
_BREAK = r"(?:\s|\\+[nr])"
# A key on one line: up to its end mark, or as far as its text goes.
_INLINE_KEY = re.compile(
    rf"({_BEGIN})(?:(?:{_KEY_HEADER}+|{_BREAK}|{_KEY_TEXT}){{16,}}+(?={_END})"
    rf"|(?:{_BREAK}*+(?:{_KEY_HEADER}+|{_KEY_TEXT}{{32,}}+))++)"
)
_OPEN_KEY = re.compile(rf"{_BEGIN}(?:{re.escape(MASK)})?\s*$")
# A class's name or a path, which may follow the mere mention of a key.
_WORDS = r"(?=\S{1,59}+\s*+$)(?:[A-Z]?[a-z/]{3,}+\d?)++\s*+$"
_KEY_LINE = re.compile(
    rf"^\s*+(?!{_WORDS})(?:{_KEY_TEXT}{{16,}}+|[A-Za-z0-9+/]++==?)\s*$"
    rf"|(?<=\s)[A-Za-z0-9+/=]{{60,}}+\s*$"
)
_KEY_FILLER = re.compile(rf"\s*+(?:{_KEY_HEADER}+)?\s*+")


def mask_text(text: str) -> str:
    text = _INLINE_KEY.sub(rf"\1{MASK}", text) if "PRIVATE KEY" in text else text
    return _SECRET.sub(lambda match: (match[1] or "") + MASK, text)


def mask(texts: pa.Array) -> pa.Array:
    """A column of strings, each masked by itself."""
    return schema.with_values(pa.record_batch({"text": schema.whole(texts)}), "text", changes(texts))["text"]


def changes(texts: pa.Array) -> dict[int, str]:
    """The rows that may hold a secret, with their masked text."""
    if schema.is_empty(texts):
        return {}
    # A match can span two rows, and so hide a clue at the start of the second.
    ends = schema.find_all(_CLUES, texts)
    if not ends.size:
        return {}
    rows = np.unique(ends)
    if len(rows) > _MANY_CLUES:
        rows = rows[schema.flags(pc.match_substring_regex(texts.take(rows), _SUSPECT))]
    return dict(zip(rows.tolist(), map(mask_text, texts.take(rows).to_pylist()), strict=True))


def opens_key(text: str) -> bool:
    return "PRIVATE KEY" in text and _OPEN_KEY.search(text) is not None


def key_lines(
    texts: Sequence[str | None], writers: Sequence[Hashable], inside: set[Hashable]
) -> dict[int, str]:
    """Masks private keys printed over many lines. It updates `inside`, the writers that are amid one."""
    masked = {}
    for row, (text, writer) in enumerate(zip(texts, writers, strict=True)):
        if text is None:
            continue
        if opens_key(text):
            inside.add(writer)
        elif writer in inside and not _KEY_FILLER.fullmatch(text):
            hidden, found = _KEY_LINE.subn(MASK, text)
            if found:
                masked[row] = hidden
            else:
                inside.remove(writer)
    return masked
