"""The IR is the truth: a model edited as text computes what its twin in transformers computes."""

import re

import moert
from commands import run
from oracle import EXACT_KL, kl, load_model, logits_of, prose_ids


def edit(text, pattern, replacement):
    edited, count = re.subn(pattern, replacement, text, count=1)
    assert count == 1, f"{pattern} is not in:\n{text}"
    return edited


def test_a_model_that_no_importer_produces(tmp_path, tiny_checkpoint, compile_model):
    exact = "--quality", "exact"
    text = run("moec", "compile", tiny_checkpoint, *exact, "--emit", "moe").stdout
    head, *layers = re.split(r"(?<=moe\.layer)", text)
    twin = load_model(tiny_checkpoint)
    ids = prose_ids(tiny_checkpoint, 60)
    unedited = logits_of(twin, ids)

    layers[0] = edit(layers[0], r"top 3", "top 5")
    twin.model.layers[0].block_sparse_moe.router.top_k = 5

    layers[1] = edit(layers[1], r"(moe\.attention .* scale) \S+", r"\1 0.25")
    twin.model.layers[1].self_attn.scaling = 0.25

    # The last layer borrows the first one's experts, and loses its attention.
    for name in ("input_linear", "output_linear"):
        layers[2] = edit(layers[2], rf"layers\.2(\.block_sparse_moe\.{name})", r"layers.0\1")
    twin.model.layers[2].block_sparse_moe.experts = twin.model.layers[0].block_sparse_moe.experts
    layers[2] = edit(layers[2], r"moe\.add (%\w+), \S+", r"moe.scale \1 by 1.0")
    twin.model.layers[2].self_attn.o_proj.weight.data.zero_()

    (tmp_path / "edited.mlir").write_text(head + "".join(layers))
    model = moert.Model(compile_model(tiny_checkpoint, *exact, "--ir", tmp_path / "edited.mlir"))
    expected = logits_of(twin, ids)
    assert kl(expected, unedited).mean() > 1000 * EXACT_KL
    assert kl(expected, model.logits(ids, prefill=30)).mean() < EXACT_KL
