"""Replacing secrets in output and messages. `patterns` maps each byte string to mask to the name of its secret."""

from __future__ import annotations

MASK = b"***"


class SecretMasker:
    """Masks one stream. It holds back only those last bytes that are the start of a pattern."""

    def __init__(self, patterns: dict[bytes, str]) -> None:
        self._patterns = {pattern: set(pattern) for pattern in patterns}
        self._held = b""
        self._masked_count = 0  # of the first held bytes, which belong to a mask that was already returned

    def mask_chunk(self, chunk: bytes) -> bytes:
        """Return the output that can be published now that `chunk` has arrived."""
        data = self._held + chunk
        return self._release_bytes(data, self._find_partial_match(data))

    def flush(self) -> bytes:
        """Return the held output, at the end of the stream."""
        return self._release_bytes(self._held, len(self._held))

    def _find_partial_match(self, data: bytes) -> int:
        """Return the offset of the longest suffix of `data` that more output could complete to a pattern."""
        offset = len(data)
        for pattern in self._patterns:
            start = data.find(pattern[0], max(0, len(data) - len(pattern) + 1), offset)
            while start >= 0 and not pattern.startswith(data[start:]):
                start = data.find(pattern[0], start + 1, offset)
            if start >= 0:
                offset = start
        return offset

    def _list_candidates(self, data: bytes) -> list[bytes]:
        """Return the patterns all of whose bytes occur in `data`. A search for one byte is many times faster."""
        candidates = []
        absent_bytes: set[int] = set()
        for pattern, pattern_bytes in self._patterns.items():
            if absent_bytes.isdisjoint(pattern_bytes):
                absent_byte = next((byte for byte in pattern_bytes if byte not in data), None)
                if absent_byte is None:
                    candidates.append(pattern)
                else:
                    absent_bytes.add(absent_byte)
        return candidates

    def _release_bytes(self, data: bytes, count: int) -> bytes:
        """Return the first `count` bytes of `data`, with one mask for each run of overlapping matches."""
        matches = []
        for pattern in self._list_candidates(data):
            start = data.find(pattern)
            while 0 <= start < count:
                matches.append((start, start + len(pattern)))
                start = data.find(pattern, start + 1)
        parts, position = [], self._masked_count
        for start, end in sorted(matches):
            if start >= position:
                parts.append(data[position:start])
            if end > position:
                position = end
        parts.append(data[position:count])
        self._held, self._masked_count = data[count:], max(0, position - count)
        return MASK.join(parts)


def mask_text(patterns: dict[bytes, str], text: str) -> str:
    """Return `text` with every match of `patterns` masked."""
    if not patterns:
        return text
    masker = SecretMasker(patterns)
    return (masker.mask_chunk(text.encode(errors="replace")) + masker.flush()).decode(errors="replace")


def describe_leaked_output(patterns: dict[bytes, str], outputs: bytes) -> str:
    """Return the failure message for `outputs` that contain a secret, or an empty string if they contain none."""
    for pattern, name in patterns.items():
        if pattern in outputs:
            return f"an output contains the secret {name}, which is never stored; list it in the later step's `secrets`"
    return ""
