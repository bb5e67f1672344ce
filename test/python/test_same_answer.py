"""Fusion, threads and chunks change how a model runs, and not one bit of its logits."""

import pytest
from numpy.testing import assert_array_equal

import moert
from oracle import prose_ids

QUALITIES = {"exact": ("--quality", "exact"), "balanced": (), "paper": ("--strategy", "paper")}


@pytest.fixture(params=QUALITIES)
def flags(request):
    return QUALITIES[request.param]


@pytest.fixture
def folder(tiny_checkpoint, compile_model, flags):
    return compile_model(tiny_checkpoint, *flags)


def test_fusion_changes_the_plan_only(tiny_checkpoint, compile_model, flags, folder):
    unfused = compile_model(tiny_checkpoint, *flags, "--no-fusion")
    assert (unfused / "plan.fb").read_bytes() != (folder / "plan.fb").read_bytes()
    ids = prose_ids(folder, 90)
    assert_array_equal(moert.Model(unfused).logits(ids, 50), moert.Model(folder).logits(ids, 50))


@pytest.mark.parametrize("threads", [2, 3, 7])
def test_threads_do_not_matter(folder, threads):
    ids = prose_ids(folder, 90)
    alone = moert.Model(folder, threads=1).logits(ids, 70)
    assert_array_equal(moert.Model(folder, threads=threads).logits(ids, 70), alone)


def test_a_row_does_not_depend_on_the_rest_of_its_chunk(folder):
    model = moert.Model(folder)
    ids = prose_ids(folder, 300)
    whole = model.logits(ids)
    for length in (1, 2, 17, 65, 259):
        assert_array_equal(model.logits(ids[:length]), whole[:length])


def test_an_earlier_call_leaves_no_trace(folder):
    model = moert.Model(folder)
    ids = prose_ids(folder, 40)
    first = model.logits(ids, 20)
    model.logits(ids[::-1] * 3, 100)
    assert_array_equal(model.logits(ids, 20), first)
