"""Source text to tokens. Every position is a byte offset into the file."""

import re

from bootstrap.errors import SourceError

_RESERVED_WORDS = "let mut fn return if then elif else end while for in break continue use struct extern true false"
RESERVED = frozenset(_RESERVED_WORDS.split())
BYTE_ORDER_MARK = b"\xef\xbb\xbf"
ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "0": "\0", "\\": "\\", '"': '"'}

_STRING = r'(?:"(?:[^"\\\n]|\\[^\n])*"|"\\")'
_TOKEN = re.compile(
    rf"""[ \t\r]*(?:
      (?P<newline>\n) | (?P<comment>//[^\n]*)
    | (?P<fstring>f{_STRING}) | (?P<string>{_STRING})
    | (?P<name>[A-Za-z_][A-Za-z0-9_]*)
    | (?P<float>[0-9]+(?:\.[0-9]*(?:[eE][-+]?[0-9]+)?|[eE][-+]?[0-9]+))
    | (?P<int>0[xX][0-9A-Fa-f]+|[0-9]+)
    | (?P<symbol>&&|\|\||\|>|->|(?:<<|>>|[-+*/%&|^<>=!])=?|[()\[\]{{}},.:@])
    | (?P<eof>\Z) | (?P<stray>.))""",
    re.VERBOSE,
)


class Source:
    """A file's bytes, and the way from an offset to a line and column."""

    def __init__(self, path: str, data: bytes) -> None:
        self.path = path
        self.data = data

    def locate(self, offset: int) -> tuple[str, int, int]:
        before = self.data[self.data.rfind(b"\n", 0, offset) + 1 : offset]
        return self.path, self.data.count(b"\n", 0, offset) + 1, len(before.decode("utf-8-sig", "replace")) + 1

    def error(self, offset: int, message: str) -> SourceError:
        return SourceError(*self.locate(offset), message)


class Token:
    """`kind` is name, int, float, string, fstring or eof; for a reserved word or a symbol it is the text itself."""

    __slots__ = ("end", "kind", "start", "starts_line", "text")

    def __init__(self, kind: str, text: str, start: int, end: int, starts_line: bool) -> None:
        self.kind = kind
        self.text = text  # one character a byte
        self.start = start
        self.end = end
        self.starts_line = starts_line


def tokenize(source: Source) -> list[Token]:
    try:
        source.data.decode()
    except UnicodeDecodeError as error:
        raise source.error(error.start, "the source is not UTF-8") from None
    start = len(BYTE_ORDER_MARK) if source.data.startswith(BYTE_ORDER_MARK) else 0
    tokens = scan(source.data.decode("latin-1"), start)
    if (last := tokens[-1]).kind == "stray":
        raise source.error(last.start, "this string does not end" if last.text == '"' else "unexpected character")
    return tokens


def scan(text: str, start: int = 0) -> list[Token]:
    """Tokens of `text` (one character a byte), up to an `eof` or to the first `stray` character."""
    tokens = []
    starts_line = True
    for match in _TOKEN.finditer(text, start):
        group = match.lastgroup or ""
        if group == "newline":
            starts_line = True
        elif group != "comment":
            word = match[group]
            kind = word if group == "symbol" or word in RESERVED else group
            tokens.append(Token(kind, word, match.start(group), match.end(), starts_line))
            starts_line = False
            if group in ("eof", "stray"):
                break
    return tokens


def unescape(token: Token) -> tuple[str, list[int]]:
    """A string token's content (one character a byte), and the offset of each byte and of the closing quote."""
    text, last = token.text, len(token.text) - 1
    at = text.index('"') + 1
    content, offsets = [], []
    while at < last:
        offsets.append(token.start + at)
        escaped = text[at] == "\\" and at + 1 < last and text[at + 1] in ESCAPES
        content.append(ESCAPES[text[at + 1]] if escaped else text[at])
        at += 2 if escaped else 1
    return "".join(content), [*offsets, token.start + last]


def decode(content: str) -> str:
    return content.encode("latin-1").decode()
