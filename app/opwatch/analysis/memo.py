"""Remembering costly answers about a series from one analysis to the next.

An answer is filed under a digest of everything that it was worked out from. So it cannot be out of
date, and an analysis finds the same with or without a memo.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, Generic, NamedTuple, TypeVar

Subject = TypeVar("Subject")


@dataclass(frozen=True)
class Memo:
    """Answers are made of lists, numbers, text and None, so that they can be stored."""

    # The answers that an earlier analysis used, and those that this one has used so far.
    earlier: dict[bytes, Any] = field(default_factory=dict)
    used: dict[bytes, Any] = field(default_factory=dict)


class Question(NamedTuple, Generic[Subject]):
    memo: Memo
    # Everything about the subject that the answer depends on.
    inputs: bytes
    subject: Subject


def recall(
    questions: Sequence[Question[Subject]], work_out: Callable[[list[Subject]], Iterable[Any]]
) -> list[Any]:
    """The answers, of which those that no memo has are worked out in one call."""
    keys = [blake2b(question.inputs, digest_size=12).digest() for question in questions]
    unanswered = {
        key: subject
        for key, (memo, _, subject) in zip(keys, questions, strict=True)
        if key not in memo.earlier
    }
    answers = work_out(list(unanswered.values())) if unanswered else ()
    new = dict(zip(unanswered, answers, strict=True))
    return [
        memo.used.setdefault(key, new[key] if key in new else memo.earlier[key])
        for key, (memo, _, _) in zip(keys, questions, strict=True)
    ]
