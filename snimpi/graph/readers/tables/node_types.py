"""Which types of node the tables hold, by the flags or by the names of columns and files."""

import logging
import re
from pathlib import Path
from typing import Any

from snimpi.errors import InputError
from snimpi.graph.readers.tables.table import Table
from snimpi.graph.settings import PartitionOptions
from snimpi.graph.spelling import is_integer, is_number, plain, words_of

log = logging.getLogger("snimpi")
UNTYPED = ""  # the type of all nodes, if they share one space of ids
# Words that say nothing about what a column's ids stand for.
FILLERS = frozenset(
    """id ids idx index key no num number code name uuid node vertex
    entity col column token""".split()  # noqa: SIM905
)
# Words for the part that a node plays in an edge. Any kind of node may play such a part.
ROLES = frozenset(
    """source src from start origin orig target tgt trg dst dest destination to end sink
    head tail subject object left right first second one two in out row prev previous next
    parent child ancestor descendant predecessor successor sender receiver recipient
    friend neighbor neighbour contact partner peer ego alter other follower followee follows
    manager boss supervisor advisor spouse coauthor collaborator interactor regulator
    following followed citing cited reference ref cites citation
    winner loser home away lender borrower
    departure arrival pre post bait prey predator""".split()  # noqa: SIM905
)


def noun_of(name: str) -> str:
    """Return what a column's ids stand for, as `user` for `source_user_id`, or else nothing."""
    words = (re.sub("(?<=..)id$", "", word) for word in words_of(name))
    nouns = [word for word in words if word[1:] and word not in FILLERS | ROLES]
    if nouns[1:]:  # as in `paper_citing`
        nouns = [word for word in nouns if not word.endswith(("ing", "ed"))]
    return nouns[-1] if nouns else ""


def file_stem(path: object) -> str:
    name = Path(re.sub(r"(?i)\.gz$", "", str(path))).stem
    return f"table_{name}" if is_integer(name) else name  # a number would count as a type's index


def same_type(first: str, second: str) -> bool:
    """Whether two names differ at most in case and number, as `Cities` and `city` do."""
    one, many = sorted(map(plain, (first, second)), key=len)
    return many in (one, f"{one}s", f"{one}es", f"{one[:-1]}ies")


def nouns_of_ends(table: Table, ends: list[int]) -> list[str]:
    return [noun_of(table.untyped_names[end]) if table.names else "" for end in ends]


def name_two_kinds(table: Table, ends: list[int], shared: Any) -> bool:
    """Whether the ends' columns name two kinds of node. `shared` is an id at both ends, or None."""
    nouns = (noun.replace("seller", "buyer") for noun in nouns_of_ends(table, ends))
    # `payer` and `payee` are of one kind.
    first, second = (re.sub("(?<=...)(er|ee|or|ing|ed|s)$", "", noun) for noun in nouns)
    if not (first and second) or first == second:
        return False
    # A word that occurs at both ends, such as a person's name, is most likely one node.
    coded = all(table.untyped_names[end].lower().endswith("id") for end in ends)
    return coded or shared is None or is_number(str(shared))


def types_of_ends(
    edges: list[Any], nodes: list[Table], options: PartitionOptions
) -> list[tuple[str, str]]:
    """Return the types of the sources and of the targets in each `EdgeTable`."""
    if options.source_type and options.target_type:
        told = (
            _for_each(names, len(edges)) for names in (options.source_type, options.target_type)
        )
        return list(zip(*told, strict=True))
    if options.same_ids or options.features:
        return [(UNTYPED, UNTYPED)] * len(edges)
    named = [nouns_of_ends(each.table, each.ends) for each in edges]
    nouns = sorted({noun for pair in named for noun in pair if noun}, key=lambda n: (len(n), n))
    singular = {noun: next(each for each in nouns if same_type(each, noun)) for noun in nouns}
    several = any(name_two_kinds(each.table, each.ends, each.shared_id) for each in edges)
    several |= len({singular[first] for first, second in named if first == second != ""}) > 1
    # A single table of nodes that is named after no type holds those of all types.
    if len(nodes) < 2 and not (several and all(_type_named(table, nouns) for table in nodes)):
        return [(UNTYPED, UNTYPED)] * len(edges)
    for each, pair in zip(edges, named, strict=True):
        if not all(pair):
            raise InputError(
                f"{each.table.path} does not say which types of node it links.\nGive it a header "
                "such as user_id,item_id or from_user,to_user. Or list each table's types, joined "
                "by commas, after --source-type and --target-type."
            )
    types = ", ".join(sorted({*singular.values()}))
    log.warning("Each of %s has ids of its own. If equal ids are one node, give --same-ids.", types)
    return [(singular[first], singular[second]) for first, second in named]


def _for_each(names: str, tables: int) -> list[str]:
    types = [name.strip() for name in names.split(",")]
    if len(types) not in (1, tables) or not all(types):
        raise InputError(
            f"`{names}` does not name a type for each of {tables} table(s) of edges.\n"
            "Give --source-type and --target-type one name, or one for each table."
        )
    return types * (tables // len(types))


def _type_named(table: Table, types: list[str]) -> str | None:
    """Return the type that a table of nodes is named after, or else its first column."""
    stem = file_stem(table.path)
    names = [stem, noun_of(stem), *map(noun_of, table.untyped_names[:1])]
    return next((kind for name in names for kind in types if same_type(name, kind)), None)


def types_of_tables(nodes: list[Table], types: list[str]) -> list[str]:
    """Return which of `types` each table of nodes describes."""
    if types == [UNTYPED]:
        return types[: len(nodes)]
    found: list[str] = []
    for table in nodes:
        if (kind := _type_named(table, types)) is None or kind in found:
            named = f"{kind}, as another table is" if kind else "no type"
            raise InputError(
                f"{table.path} is named after {named}; the edges link {', '.join(types)}.\n"
                "Give --nodes one table for each type, in a file that has the type's name."
            )
        found.append(kind)
    return found
