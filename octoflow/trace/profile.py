"""The sums that `--profile` prints, and hands to the cost model."""

from __future__ import annotations

from dataclasses import dataclass

from octoflow.kernels.costs import KernelRates
from octoflow.sizes import show_size

_MOST_ROWS = 4096  # further ones are added up as one for each kind
_ROWS_SHOWN = 12  # of each section
_SHORTEST_MEASURED = 20e-6  # a quicker launch is mostly overhead
# The kinds of event that are shown. Compilations hold passes, so those are apart.
_SECTIONS = {
    "cpu": "Kernels on the CPU",
    "gpu": "Kernels on a device, by its clock",
    "transfer": "Transfers, as the host waited",
    "compile": "Compiling",
    "pass": "The compiler's passes",
    "setup": "Starting a device",
}


@dataclass(slots=True)
class _Sum:
    count: int = 0
    seconds: float = 0.0
    longest: float = 0.0
    amount: int = 0  # of bytes, or of a launch's work

    def add(self, seconds: float, amount: object) -> None:
        self.count += 1
        self.seconds += seconds
        self.longest = max(self.longest, seconds)
        self.amount += amount if isinstance(amount, int) else 0


class Profile:
    def __init__(self) -> None:
        self._rows: dict[tuple[str, str, str], _Sum] = {}  # by kind, name and source line
        self._launches: dict[tuple[str, str], _Sum] = {}  # by kind and the kernel's identity

    def add(self, kind: str, name: str, seconds: float, details: dict[str, object]) -> None:
        if kind not in _SECTIONS:
            return
        row = kind, name, str(details.get("source", ""))
        if row not in self._rows and len(self._rows) >= _MOST_ROWS:
            row = kind, "(others)", ""
        self._rows.setdefault(row, _Sum()).add(seconds, details.get("bytes"))
        if "code" in details and "unfinished" not in details and seconds >= _SHORTEST_MEASURED:
            kernel = kind, str(details["code"])
            if kernel in self._launches or len(self._launches) < _MOST_ROWS:
                self._launches.setdefault(kernel, _Sum()).add(seconds, details["work"])

    def teach(self, rates: KernelRates) -> None:
        for (device, identity), total in self._launches.items():
            rates.remember(device, identity, total.seconds / max(total.amount, 1))
        rates.save()

    def report(self) -> str:
        lines = [f"{'total ms':>12}{'calls':>9}{'mean ms':>11}{'longest ms':>12}"]
        for kind, heading in _SECTIONS.items():
            rows = [(total, name, source) for (of, name, source), total in self._rows.items() if of == kind]
            rows.sort(key=lambda row: -row[0].seconds)
            if rows:
                lines.append(f"{heading}: {sum(row[0].seconds for row in rows) * 1000:.3f} ms")
            lines += [_line(*row) for row in rows[:_ROWS_SHOWN]]
            if len(rows) > _ROWS_SHOWN:
                lines.append(f"{'':46}and {len(rows) - _ROWS_SHOWN} more")
        return "\n".join(lines) if self._rows else "nothing was compiled, and no kernel ran"


def _line(total: _Sum, name: str, source: str) -> str:
    mean = total.seconds / total.count
    figures = f"{total.seconds * 1000:12.3f}{total.count:9}{mean * 1000:11.3f}{total.longest * 1000:12.3f}"
    return "  ".join(part for part in (figures, name, total.amount and show_size(total.amount), source) if part)
