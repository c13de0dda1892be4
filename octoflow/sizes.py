"""Sizes in bytes, as people write and read them."""

_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}


def parse_size(text: str) -> int:
    """Of 4096, 48K, 48 KB or 1.5GiB. A ValueError says what was wanted."""
    digits = text.strip().upper().removesuffix("IB").removesuffix("B")
    unit = digits[-1:] if digits[-1:] in _UNITS else ""
    try:
        if 0 < (size := float(digits.removesuffix(unit)) * _UNITS[unit]) <= 1 << 60:
            return max(1, int(size))
    except ValueError:
        pass
    raise ValueError("a size such as 512M or 2G")


def show_size(size: int) -> str:
    unit = next((unit for unit in "TGMK" if size >= _UNITS[unit]), "")
    return f"{size / _UNITS[unit]:.1f}".removesuffix(".0") + (f" {unit}iB" if unit else " B")
