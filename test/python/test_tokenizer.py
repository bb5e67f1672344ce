"""`moert tokenize` gives the ids that the `tokenizers` library gives."""

import json
import random
from pathlib import Path

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, processors, trainers
from tokenizers.pre_tokenizers import ByteLevel, Digits, Sequence, Split

from commands import error_of, run_json
from oracle import load_tokenizer
from random_checkpoint import END_MARKER, prose

SPACES = " \t\n\r\v\f\x1c\x1f\x85\xa0\u1680\u180e\u2003\u200b\u2028\u2029\u202f\u205f\u3000\ufeff"


def random_unicode(seed: int) -> str:
    """Short runs of characters on which dialects of regular expressions tend to disagree."""
    rng = random.Random(seed)
    blocks = [(0, 0x80), (0x80, 0x3000), (0x3000, 0xD800), (0xE000, 0x20000), (0x20000, 0x110000)]
    scraps = ["'s", "'LL", "'ſ", "1", "٣", "²", "Ⅷ", "a", "Z", "\r\n", END_MARKER, END_MARKER[:-1]]
    makers = [
        lambda: chr(rng.randrange(*rng.choice(blocks))),
        lambda: rng.choice(SPACES),
        lambda: rng.choice(scraps),
        lambda: " ",
    ]
    return "".join(rng.choice(makers)() * rng.choice([1, 1, 2, 5]) for _ in range(20000))


TEXTS = {
    "prose": prose()[:100000],
    "code": Path(json.decoder.__file__).read_text() + "\tif (x != 0x1F) {\r\n\t\ty <<= 2;  \r\n}\n",
    "emoji": "Family: 👨‍👩‍👧‍👦, flags 🇯🇵🇧🇷, thumbs👍🏽👍 and a keycap 1️⃣!  ❤️‍🔥\n",
    "cjk": "混合专家模型很快。　日本語のテキスト、カタカナ１２３。한국어 문장입니다. 𠮷野家",
    "markers": f"{END_MARKER}{END_MARKER} a {END_MARKER}\n<|start_of_role|>user<|end_of_role|><<|",
    "empty": "",
    "letters": "a" * 131000,
    "spaces": " " * 131000 + "x" + "\n" * 131000,
    "random": random_unicode(seed=0),
}

LLAMA_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BYTES_ONLY = ByteLevel(add_prefix_space=False, use_regex=False)
PRE_TOKENIZERS = {
    "byte level": ByteLevel(add_prefix_space=False),
    "prefix space": ByteLevel(add_prefix_space=True),
    "each digit": Sequence([Digits(individual_digits=True), ByteLevel(add_prefix_space=False)]),
    "runs of digits": Sequence([Digits(individual_digits=False), ByteLevel(add_prefix_space=True)]),
    "split": Sequence([Split(Regex(LLAMA_PATTERN), "isolated"), BYTES_ONLY]),
    "splits with gaps": Sequence(
        [
            Split(Regex(r"\s$|[一-龥]+"), "isolated"),
            Split(Regex(r" ?\d+| "), "isolated"),
            BYTES_ONLY,
        ]
    ),
    "empty matches": Sequence([Split(Regex(r"\p{L}*"), "isolated"), BYTES_ONLY]),
}


def trained(pre_tokenizer: object, **options: bool) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(**options))
    # Trained on whole texts, so that a cut in the wrong place loses a merge and shows.
    tokenizer.pre_tokenizer = BYTES_ONLY
    trainer = trainers.BpeTrainer(
        vocab_size=1500,
        special_tokens=[END_MARKER],
        initial_alphabet=ByteLevel.alphabet(),
        show_progress=False,
    )
    text = TEXTS["prose"][:20000] + TEXTS["random"]
    tokenizer.train_from_iterator([text[i : i + 100] for i in range(0, len(text), 100)], trainer)
    tokenizer.pre_tokenizer = pre_tokenizer
    return tokenizer


def assert_same_ids(folder: Path, text: str) -> None:
    ids = run_json("moert", "tokenize", folder, stdin=text)
    assert ids == load_tokenizer(folder).encode(text).ids


@pytest.mark.parametrize("name", TEXTS)
def test_granite_ids_equal_the_librarys(granite_checkpoint, name):
    assert_same_ids(granite_checkpoint, TEXTS[name])


@pytest.mark.parametrize("name", PRE_TOKENIZERS)
def test_each_pre_tokenizer_cuts_where_the_librarys_does(tmp_path, name):
    trained(PRE_TOKENIZERS[name]).save(str(tmp_path / "tokenizer.json"))
    assert_same_ids(tmp_path, "".join(TEXTS.values()))


def test_added_tokens_a_template_and_merges_as_strings(tmp_path):
    tokenizer = trained(PRE_TOKENIZERS["split"], ignore_merges=True)
    # The last overlaps the one before it, and wins because it is sought first.
    tokenizer.add_tokens(["   ", "  ", "the st", AddedToken("state", normalized=False)])
    template = processors.TemplateProcessing("B $A E", special_tokens=[("B", 0), ("E", 7)])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    file = json.loads(tokenizer.to_str())
    file["model"]["merges"] = [" ".join(pair) for pair in file["model"]["merges"]]
    (tmp_path / "tokenizer.json").write_text(json.dumps(file))
    assert_same_ids(tmp_path, TEXTS["prose"] + TEXTS["random"])
    assert_same_ids(tmp_path, "")


def test_invalid_utf8_is_named(tiny_checkpoint):
    error = error_of("moert", "tokenize", tiny_checkpoint, stdin=b"caf\xe9 au lait")
    assert "standard input" in error
    assert "UTF-8 at byte 3" in error
