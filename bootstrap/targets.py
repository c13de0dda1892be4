"""Statements that set several things, as ordinary ones on hidden variables. See selfhost/parse/targets.flow."""

from dataclasses import dataclass

from bootstrap.syntax import Node

MAX_TARGETS = 256


def hidden(kind: str, place: int, *children: Node) -> Node:
    """No program can spell this name."""
    return Node(kind, place, f"0{place}", list(children))


@dataclass
class Targets:
    """Lets or assignments that lack their values. `places` are those of the `=` or `in`, and then of the commas."""

    statements: list[Node]
    places: list[int]
    are_fields: bool

    def is_plain(self) -> bool:
        return len(self.statements) == 1 and not self.are_fields

    def given(self, values: list[Node]) -> Node:
        lets = [hidden("let", place, value) for place, value in zip(self.places, values, strict=False)]
        return Node("block", self.places[0], "targets", lets + self.completed(is_listed=len(values) > 1))

    def completed(self, is_listed: bool) -> list[Node]:
        for position, (statement, place) in enumerate(zip(self.statements, self.places, strict=True)):
            value = hidden("name", place if is_listed else self.places[0])
            if self.are_fields:
                value = Node("field", statement.start, statement.text, [value])
            elif not is_listed:
                value = Node("part", value.start, f"{position} {len(self.places)}", [value])
            statement.children.append(value)
        return self.statements
