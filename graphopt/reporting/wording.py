"""Formats numbers and names for people."""

_MAGNITUDES = ((10**12, "trillion"), (10**9, "billion"), (10**6, "million"))


def format_count(count: int) -> str:
    """Exact below a million, and to three digits from there."""
    if abs(count) >= 10**15:
        return f"{count:,}"
    for magnitude, word in _MAGNITUDES:
        if abs(count) >= magnitude * 0.9995:
            return f"{count / magnitude:.3g} {word}"
    return f"{count:,}"


def format_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if abs(count) < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.2f} GiB"


def format_change(before: int, after: int) -> str:
    """A percentage, or nothing if there is none to give."""
    return f"{(after - before) / before:+.1%}" if before and after != before else ""


def format_opsets(opsets: dict[str, int]) -> str:
    return ", ".join(f"{domain} {version}" for domain, version in opsets.items())


def shortened(text: str, length: int) -> str:
    """Cut in the middle, since exported names differ at both ends."""
    if len(text) <= length:
        return text
    head = (length - 3) // 2
    return f"{text[:head]}...{text[head + 3 - length :]}"
