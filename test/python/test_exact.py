"""At `exact`, a compiled model computes what transformers computes in fp32."""

import numpy as np
import pytest
import torch

import moert
from oracle import EXACT_KL, kl, load_model, logits_of, prose_ids
from random_checkpoint import save_random_checkpoint


def assert_matches_transformers(checkpoint, folder, tokens):
    ids = prose_ids(checkpoint, tokens)
    expected = logits_of(load_model(checkpoint), ids)
    model = moert.Model(folder)
    half = tokens // 2
    assert kl(expected, model.logits(ids)).mean() < EXACT_KL
    assert kl(expected, model.logits(ids, prefill=half))[half:].mean() < EXACT_KL


@pytest.mark.parametrize(
    ("dtype", "tied"), [(torch.bfloat16, True), (torch.float16, True), (torch.float32, False)]
)
def test_a_tiny_model_matches(tmp_path, compile_model, dtype, tied):
    checkpoint = save_random_checkpoint(tmp_path, dtype=dtype, tie_word_embeddings=tied)
    # Long enough for several chunks of prefill.
    assert_matches_transformers(checkpoint, compile_model(checkpoint, "--quality", "exact"), 701)


def test_granite_matches(granite_checkpoint, compile_model):
    folder = compile_model(granite_checkpoint, "--quality", "exact")
    assert_matches_transformers(granite_checkpoint, folder, 200)


def test_decode_from_an_empty_context_gives_the_same_logits(tiny_checkpoint, tiny_exact):
    ids = prose_ids(tiny_checkpoint, 20)
    expected = logits_of(load_model(tiny_checkpoint), ids)
    np.testing.assert_allclose(moert.Model(tiny_exact).logits(ids, prefill=0), expected, atol=1e-3)
