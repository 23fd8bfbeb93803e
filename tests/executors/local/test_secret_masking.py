"""Masking a stream, compared with masking the whole text."""

import random

from tidegate.scheduler.executors.local.runner.masking import SecretMasker


def mask_whole_text(patterns, text):
    output, masked_until = b"", 0
    for index in range(len(text)):
        if ends := [index + len(pattern) for pattern in patterns if text.startswith(pattern, index)]:
            output += b"***" * (index >= masked_until)
            masked_until = max(masked_until, *ends)
        output += text[index : index + 1] * (index >= masked_until)
    return output


def test_overlapping_secrets_are_masked_however_the_output_is_split():
    generator = random.Random(1)
    for _ in range(3000):
        patterns = {bytes(generator.choices(b"abc", k=generator.randint(1, 5))): "NAME" for _ in range(3)}
        chunks = [bytes(generator.choices(b"abc\n", k=generator.randint(0, 6))) for _ in range(8)]
        masker = SecretMasker(patterns)
        output = b"".join(map(masker.mask_chunk, chunks)) + masker.flush()
        assert output == mask_whole_text(patterns, b"".join(chunks)), (patterns, chunks)


def test_only_the_start_of_a_secret_is_held_back():
    masker = SecretMasker({b"hunter2": "NAME"})
    assert masker.mask_chunk(b"a hunt, 50%") == b"a hunt, 50%"
    assert masker.mask_chunk(b" hunt") == b" "
    assert masker.mask_chunk(b"er2") == b"***"
