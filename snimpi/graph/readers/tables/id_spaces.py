"""Tells from a header whether an edge's two ends are things of different kinds."""

import re

from snimpi.graph.spelling import words_of

# Words that say nothing about what a column's ids stand for.
FILLERS = frozenset(
    "id ids idx index key no num number code name uuid node vertex entity col column".split()  # noqa: SIM905
)
# Words for the part that a node plays in an edge. Any kind of node may play such a part.
ROLES = frozenset(
    """source src from start origin orig target tgt trg dst dest destination to end sink
    head tail subject object left right first second one two in out row prev previous next
    parent child ancestor descendant predecessor successor sender receiver recipient
    friend neighbor neighbour contact partner peer ego alter other follower followee follows
    manager boss supervisor advisor spouse coauthor collaborator interactor regulator
    following followed citing cited reference ref cites citation
    winner loser home away buyer seller lender borrower
    departure arrival pre post bait prey predator""".split()  # noqa: SIM905
)


def name_two_kinds(first: str, second: str) -> bool:
    """True for `user_id` and `item_id`; false for `user1` and `user2`, or `user` and `friend`."""
    kinds = _kind(first), _kind(second)
    return all(kinds) and kinds[0] != kinds[1]


def ends_in_id(name: str) -> bool:
    return name.strip().lower().endswith("id")


def _kind(name: str) -> str:
    """Return the stem of the name's last noun, so that `payer` and `payee` are of one kind."""
    words = (re.sub("(?<=..)id$", "", word) for word in words_of(name))
    nouns = [word for word in words if word[1:] and word not in FILLERS | ROLES]
    if nouns[1:]:  # as in `paper_citing`
        nouns = [word for word in nouns if not word.endswith(("ing", "ed"))]
    return re.sub("(?<=...)(er|ee|or|ing|ed|s)$", "", nouns[-1]) if nouns else ""
