"""What a check says of a case."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Verdict:
    """`label` names the outcome. A case may be shrunk to any other that gives the same label."""

    label: str
    detail: str = ""
    is_finding: bool = False


class Finding(Exception):
    def __init__(self, label: str, detail: object = "") -> None:
        super().__init__(label)
        self.verdict = Verdict(label, str(detail), is_finding=True)
