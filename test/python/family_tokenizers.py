"""Tiny vocabularies in the pipelines of real model families, and text that tests them."""

import functools
import json
import random

from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    processors,
    trainers,
)
from tokenizers.pre_tokenizers import ByteLevel, Digits, Metaspace, Sequence, Split

from random_checkpoint import END_MARKER, prose

SPACES = " \t\n\r\v\f\x1c\x1f\x85\xa0\u1680\u180e\u2003\u200b\u2028\u2029\u202f\u205f\u3000\ufeff"
WORDS = (
    "the state camelCase HTTPServer don't I'LL 'ſ ǅ x_1 2025 3.14 ٣ ² Ⅷ a/b .foo ?!\n/ ▁ ▁▁x "
    "混合专家 模型很快 。 、 々 〇 𠮷 テキスト の ー 한국어 Привет مرحبا हिन्दी ไทย 👍🏽 ❤️‍🔥 ⓐ "
    # NFC composes these, reorders them, replaces them, or must leave them apart.
    "café cafe\u0301 \u0301 q\u0307\u0323 \u1e0b\u0323 \u212b \u2126 \u0958 \u0344 \uf900 \u0f73 "
    "\u1100\u1161 \u11a8 가\u11a7 \u0b47\u0b3e ﬁ"
)


def random_unicode(seed: int, runs: int = 12000) -> str:
    """Words of many scripts, and characters on which regular expressions tend to disagree."""
    rng = random.Random(seed)
    blocks = [(0, 0x80), (0x80, 0x3000), (0x3000, 0xD800), (0xE000, 0x20000), (0x20000, 0x110000)]
    scraps = ["'s", "'LL", "1", "a", "Z", "\r\n", END_MARKER, END_MARKER[:-1], "<s>", "<0x41>"]
    words = WORDS.split(" ")
    makers = [
        lambda: chr(rng.randrange(*rng.choice(blocks))),
        lambda: rng.choice(SPACES),
        lambda: rng.choice(scraps),
        lambda: rng.choice(words),
        lambda: rng.choice(words),
        lambda: " ",
    ]
    return "".join(rng.choice(makers)() * rng.choice([1, 1, 1, 2, 5]) for _ in range(runs))


BYTES_ONLY = ByteLevel(add_prefix_space=False, use_regex=False)


def train(tokenizer: Tokenizer, **options: object) -> str:
    """Trains on uncut text, so that a cut in the wrong place loses a merge and shows."""
    trainer = trainers.BpeTrainer(vocab_size=3000, show_progress=False, **options)
    text = prose()[:20000] + random_unicode(seed=0)
    tokenizer.train_from_iterator([text[i : i + 100] for i in range(0, len(text), 100)], trainer)
    return tokenizer.to_str()


@functools.cache
def byte_vocabulary() -> str:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = BYTES_ONLY
    tokenizer.decoder = decoders.ByteLevel()
    return train(tokenizer, initial_alphabet=ByteLevel.alphabet())


@functools.cache
def character_vocabulary() -> str:
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    specials = ["<unk>", "<s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    file = json.loads(train(tokenizer, special_tokens=specials, limit_alphabet=150))
    del file["added_tokens"][2:]  # Fallback tokens are in the vocabulary only.
    return json.dumps(file)


def byte_level(*steps: object, nfc: bool = False, ignore_merges: bool = False) -> Tokenizer:
    tokenizer = Tokenizer.from_str(byte_vocabulary())
    tokenizer.normalizer = normalizers.NFC() if nfc else None
    tokenizer.pre_tokenizer = Sequence(list(steps))
    tokenizer.model.ignore_merges = ignore_merges
    tokenizer.add_special_tokens([END_MARKER])
    return tokenizer


def sentence_piece(metaspace: Metaspace | None) -> Tokenizer:
    """Older files mark spaces in the normalizer, and newer ones in the pre-tokenizer."""
    tokenizer = Tokenizer.from_str(character_vocabulary())
    marks = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    tokenizer.normalizer = None if metaspace else normalizers.Sequence(marks)
    tokenizer.pre_tokenizer = metaspace
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", left=1),
        ]
    )
    tokenizer.add_tokens([AddedToken(END_MARKER, normalized=True)])
    return tokenizer


def isolate(*patterns: str) -> list[Split]:
    return [Split(Regex(pattern), "isolated") for pattern in patterns]


CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD = r"[^\r\n\p{L}\p{N}]?"
BLANKS = r"\s*[\r\n]+|\s+(?!\S)|\s+"


def gpt4_pattern(digits: str, letters: str = r"\p{L}") -> str:
    return rf"{CONTRACTION}|{LEAD}[{letters}]+|{digits}| ?[^\s{letters}\p{{N}}]+[\r\n]*|{BLANKS}"


def cased_pattern(narrowing: str = "", after_symbols: str = r"\r\n/") -> str:
    """That of o200k, which starts a word at a capital."""
    upper = rf"[\p{{Lu}}\p{{Lt}}\p{{Lm}}\p{{Lo}}\p{{M}}{narrowing}]"
    lower = rf"[\p{{Ll}}\p{{Lm}}\p{{Lo}}\p{{M}}{narrowing}]"
    return (
        rf"{LEAD}{upper}*{lower}+{CONTRACTION}?|{LEAD}{upper}+{lower}*{CONTRACTION}?"
        rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[{after_symbols}]*|{BLANKS}"
    )


KIMI_PATTERN = r"[\p{Han}]+|" + cased_pattern(r"&&[^\p{Han}]", r"\r\n")
DEEPSEEK_V3_PATTERNS = [
    r"\p{N}{1,3}",
    "[一-龥\u3040-ゟ゠-ヿ]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    r"| ?[\p{P}\p{S}]+[\r\n]*|" + BLANKS,
]
DEEPSEEK_V2_PATTERNS = [
    "[\r\n]",
    r"\s?[A-Za-zµÀ-ÖØ-öø-ƺΣ-ϵϷ-ҁḀ-ἕＡ-Ｚａ-ｚ𐐀-𐑏]+",  # The real class has more ranges.
    r"\s?[!-/:-~！-／：-～‘-‟　-。]+",
    r"\s+$",
    "[一-龥ࠀ-一가-\ud7ff]+",
]


def olmoe() -> Tokenizer:
    tokenizer = byte_level(ByteLevel(add_prefix_space=False), nfc=True)
    tokenizer.add_tokens([AddedToken(" " * count, normalized=True) for count in range(2, 25)])
    return tokenizer


FAMILIES = {
    "DeepSeek-V3": lambda: byte_level(*isolate(*DEEPSEEK_V3_PATTERNS), BYTES_ONLY),
    "DeepSeek-V2": lambda: byte_level(
        *isolate(*DEEPSEEK_V2_PATTERNS), Digits(individual_digits=True), BYTES_ONLY
    ),
    "Qwen3": lambda: byte_level(*isolate(gpt4_pattern(r"\p{N}")), BYTES_ONLY, nfc=True),
    "Qwen3.5": lambda: byte_level(
        *isolate(gpt4_pattern(r"\p{N}", r"\p{L}\p{M}")), BYTES_ONLY, nfc=True
    ),
    "Mixtral": lambda: sentence_piece(Metaspace(prepend_scheme="first", split=False)),
    "older Mixtral": lambda: sentence_piece(None),
    "OLMoE": olmoe,
    "GLM-4.5": lambda: byte_level(
        *isolate(gpt4_pattern(r"\p{N}{1,3}")), BYTES_ONLY, ignore_merges=True
    ),
    "MiniMax-M2": lambda: byte_level(
        Split(Regex(cased_pattern()), "removed", invert=True), BYTES_ONLY, nfc=True
    ),
    "gpt-oss": lambda: byte_level(*isolate(cased_pattern()), BYTES_ONLY, ignore_merges=True),
}
