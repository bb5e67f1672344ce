"""What transformers, in fp32, says that a checkpoint computes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, PreTrainedModel

from random_checkpoint import prose

# The most KL that an exact model may have from the oracle.
EXACT_KL = 1e-4


def load_model(checkpoint: Path) -> PreTrainedModel:
    return AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)


def load_tokenizer(folder: Path) -> Tokenizer:
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def prose_ids(folder: Path, count: int) -> list[int]:
    return load_tokenizer(folder).encode(prose()[: 20 * count]).ids[:count]


@torch.no_grad()
def logits_of(model: PreTrainedModel, ids: Sequence[int]) -> NDArray[np.float32]:
    return model(torch.tensor([ids])).logits[0].numpy()


def log_probabilities(logits: NDArray[np.float32]) -> NDArray[np.float64]:
    return torch.from_numpy(logits).double().log_softmax(-1).numpy()


def kl(reference: NDArray[np.float32], logits: NDArray[np.float32]) -> NDArray[np.float64]:
    """For each position."""
    expected = log_probabilities(reference)
    return (np.exp(expected) * (expected - log_probabilities(logits))).sum(-1)
