"""From a text's vector to a question's probabilities.

With examples, the head is kernel ridge regression. Its leave-one-out predictions have a closed
form, and the softmax's temperature is fitted on them. With none, it is similarity to each
outcome's name and description. Either way, a text far from all that the head knows is pulled
towards even odds.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from noetic._decisions.local.encoder import Encoder, Floats, normalized
from noetic._decisions.local.evidence import captions_of, examples_of
from noetic._values.deciding import Distribution
from noetic._values.questions import AnyQuestion

_KERNEL_DECAY = 2.0
_RIDGE = 0.3
# Solving takes cubic time, so more examples than this are fitted in shards, and averaged.
_SHARD = 2048
# The softmax's scale with no examples, and what a fit on a few of them stays close to.
_CAPTION_SCALE = 14.0
_USUAL_SCALE = 12.0
_SCALE_SPREAD = 0.5
# The least and most similarity that a text can need to count as wholly on topic.
_REACH = (0.25, 0.5)


@dataclass(frozen=True, slots=True)
class Head:
    """`weights` map the kernel to logits. With none, each of `known` stands for one outcome."""

    known: Floats
    weights: Floats | None
    baseline: float
    reach: float

    def judge(self, vectors: Floats) -> list[Distribution]:
        alike = _similarity(vectors, self.known, self.baseline)
        if self.weights is None:
            logits, source = _CAPTION_SCALE * alike, "similarity"
        else:
            logits, source = _kernel(alike) @ self.weights, "examples"
        nearest = alike.max(axis=1, keepdims=True).astype(np.float64)
        on_topic = np.clip(2 * nearest / self.reach - 1, 0.01, 1)
        shares = on_topic * np.exp(_log_softmax(logits)) + (1 - on_topic) / logits.shape[1]
        return [Distribution(tuple(row), source=source) for row in shares.tolist()]


def fit(question: AnyQuestion, encoder: Encoder) -> Head:
    captions = {
        outcome: normalized(vectors.sum(axis=0))
        for outcome, vectors in enumerate(_encode_groups(captions_of(question), encoder))
        if len(vectors)
    }
    known = np.array(list(captions.values()))
    examples = examples_of(question)
    if not any(examples):
        return Head(known, None, encoder.baseline, _REACH[0])
    # A caption counts as one more example, so that a choice with no others can still be picked.
    groups = [
        np.vstack([vectors, captions[outcome]]) if outcome in captions else vectors
        for outcome, vectors in enumerate(_encode_groups(examples, encoder))
    ]
    labels = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    is_example = np.concatenate(
        [np.arange(len(group)) < len(texts) for group, texts in zip(groups, examples, strict=True)]
    )
    return _regression(np.concatenate(groups), labels, is_example, encoder.baseline)


def _regression(
    known: Floats, labels: NDArray[np.intp], is_example: NDArray[np.bool], baseline: float
) -> Head:
    counts = np.bincount(labels)
    targets = np.eye(len(counts))[labels] - 1 / len(counts)
    shards = -(-len(known) // _SHARD)
    weights = np.zeros(targets.shape, np.float32)
    own_part = np.zeros(targets.shape)  # What each example adds to its own prediction.
    for shard in range(shards):
        rows = slice(shard, None, shards)
        kernel = _kernel(_similarity(known[rows], known[rows], baseline))
        ridge = _RIDGE / shards
        inverse = np.linalg.inv(kernel + ridge * np.eye(len(kernel)))
        solved = inverse @ targets[rows]
        weights[rows] = solved / shards
        own_part[rows] = solved * (1 / np.diag(inverse)[:, None] - ridge) / shards

    # An outcome's only example cannot be predicted from the others.
    held_out = np.flatnonzero(is_example & (counts[labels] > 1))
    held_out = held_out[:: max(1, -(-len(held_out) // _SHARD))]
    alike = _similarity(known[held_out], known, baseline)
    scale = _fitted_scale(_kernel(alike) @ weights - own_part[held_out], labels[held_out])
    alike[np.arange(len(held_out)), held_out] = -1
    usual = np.quantile(alike.max(axis=1), 0.05) if len(held_out) else 0
    return Head(known, scale * weights, baseline, float(np.clip(usual, *_REACH)))


def _fitted_scale(scores: Floats, labels: NDArray[np.intp]) -> float:
    def cost(scale: float) -> float:
        surprise = -_log_softmax(scale * scores)[np.arange(len(labels)), labels].sum()
        return float(surprise + np.log(scale / _USUAL_SCALE) ** 2 / (2 * _SCALE_SPREAD**2))

    return float(min(np.geomspace(0.5, 64, 100), key=cost))


def _encode_groups(groups: list[list[str]], encoder: Encoder) -> list[Floats]:
    texts = [text for group in groups for text in group]
    vectors, _ = encoder.encode(texts or [""])
    return np.split(vectors, np.cumsum([len(group) for group in groups]))[:-1]


def _similarity(vectors: Floats, known: Floats, baseline: float) -> Floats:
    """1 for the same text, and about 0 for an unrelated one, whatever the model."""
    cosines: Floats = vectors @ known.T
    return (cosines - baseline) / max(1 - baseline, 1e-3)


def _kernel(similarity: Floats) -> Floats:
    return np.exp(_KERNEL_DECAY * (similarity - 1))


def _log_softmax(logits: Floats) -> Floats:
    shifted: Floats = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    total: Floats = np.exp(shifted).sum(axis=1, keepdims=True)
    return shifted - np.log(total)
