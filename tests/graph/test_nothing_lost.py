"""Each row of a table becomes what its author meant, or the import stops and names a flag."""

import pytest

from snimpi.errors import InputError
from snimpi.graph import read_part
from tests.graph.test_guesses import ends
from tests.graph.test_tables import from_text


def lines(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


CHAIN = lines([("src", "dst"), *zip("abcdef", "bcdefg", strict=True)])
SIZES = lines(
    [("id", "size", "label"), *zip("abcdefg", [3, 9, 4, 1, 7, 2, 8], "xyxyxyx", strict=True)]
)


@pytest.mark.parametrize(
    "total", ["Total,34,", "GRAND TOTAL:,34,7", "Average,4.86,", "North total,16,", "Yhteensä,34,"]
)
def test_total_row_is_no_node(total):
    with pytest.raises(InputError, match=r"looks like a total.*\n.*--no-comments"):
        from_text(CHAIN, SIZES + total)
    assert from_text(CHAIN, SIZES + total, comments=False).manifest.nodes == 8


def test_node_that_only_resembles_a_total_stays():
    assert from_text(CHAIN + "g,total\n", SIZES + "total,34,x\n").manifest.nodes == 8
    assert from_text(CHAIN, SIZES + "Total War,5,x\n").manifest.nodes == 8


FACTS = [(1, "in", 2), (3, "is", 1), (4, "in", 2), (5, "is", 3), (2, "in", 6), (6, "is", 4)]
AS_TRIPLES = {"source_column": "1", "edge_type_column": "2", "target_column": "3"}


@pytest.mark.parametrize("name", [int, "thing {}".format])
@pytest.mark.parametrize("separator", "\t,")
def test_middle_column_of_triples_is_the_type(name, separator):
    facts = [(name(head), relation, name(tail)) for head, relation, tail in FACTS]
    found = from_text(lines(facts, separator), directed=True)
    senders, receivers = (part := read_part("out", 0, 1)).typed_edges
    names = [found.names[node] for node in part.node_ids]
    kinds = [found.manifest.edge_type_names[kind] for kind in part.edge_type]
    stored = zip(senders, kinds, receivers, strict=True)
    assert sorted((names[a], kind, names[b]) for a, kind, b in stored) == sorted(facts)


@pytest.mark.parametrize(
    "facts",
    [
        [(head + 10, int(relation == "in"), tail + 10) for head, relation, tail in FACTS],
        [(f"user{head}", relation, f"film{tail}") for head, relation, tail in FACTS],
    ],
)
def test_triples_in_doubt_stop_and_name_the_flags(facts):
    with pytest.raises(InputError, match="--edge-type-column"):
        from_text(lines(facts, "\t"))
    assert len(from_text(lines(facts, "\t"), **AS_TRIPLES).manifest.edge_type_names) == 2


def test_ratings_of_named_items_are_no_triples():
    rows = [(user, f"film{user * 3 % 7}", user % 3 + 1) for user in range(1, 15)]
    assert ends(from_text(lines(rows), directed=True)) == sorted((str(u), f) for u, f, _ in rows)


@pytest.mark.parametrize(
    "header", ["user_id,item_id", "userId,movieId", "author,paper", "uid,iid", "host_id,listing_id"]
)
def test_two_kinds_of_node_never_share_an_id(header, tiny_blocks):
    rows = lines((user, user + 100) for user in range(60))
    assert from_text(f"{header}\n{rows}").manifest.nodes == 120
    assert from_text(f"{header}\n{rows}3,7\n").manifest.nodes == 121
    assert from_text(f"{header}\n{rows}3,7\n", same_ids=True).manifest.nodes == 120


def test_naming_the_columns_or_the_nodes_does_not_merge_two_kinds():
    ratings = "user_id,item_id,stars\n1,2,5\n2,1,3\n"
    with pytest.raises(InputError, match="--same-ids"):
        from_text(ratings, "id,age\n1,30\n2,41\n", source_column="1", target_column="2")


def test_usual_names_for_two_ends_of_one_kind():
    headers = """source,target from_id,to_id follower_id,followee_id user1,user2 user_a,user_b
    citing_paper,cited_paper citing,cited paper_citing,paper_cited user_id,friend_id payer,payee
    FromNodeId,ToNodeId employee_id,manager_id protein1,protein2 V1,V2 parent,child
    user_id,followed_user_id sender,recipient txId1,txId2 numeric_id_1,numeric_id_2
    paper_id,cited_id user_id,following_id source_airport,destination_airport"""
    for header in headers.split():
        assert from_text(f"{header}\n1,2\n2,3\n").names == [1, 2, 3], header


TOKENS = [("##ing", "#"), ("run", "##ing"), ("#", "%"), ("%-of", "run"), ("#1", "#"), (";", ":")]


@pytest.mark.parametrize("comments", [None, False])
@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize("header", [[("source", "target")], []])
def test_ids_may_start_like_comments(header, separator, comments):
    edges = "# a graph of tokens\n" + lines(header + TOKENS, separator) + "# the end\n"
    assert ends(from_text(edges, directed=True, comments=comments)) == sorted(TOKENS)


def test_node_ids_may_start_like_comments_far_down_a_table(tiny_blocks):
    ids = [*(f"w{at}" for at in range(60)), "##s", "%", "#"]
    nodes = lines([("id", "size"), *((name, 0.5) for name in ids)])
    assert from_text("src,dst\nw1,w2\n", nodes).names == sorted(ids)


@pytest.mark.parametrize(
    ("edges", "as_row"),
    [
        ("src,dst\n1,2\n#3,4\n", ("#3", "4")),
        ("src,dst\nann,bob\n% of all,bob\n", ("% of all", "bob")),
        ("src dst\nann bob\n# bob\n", ("#", "bob")),
    ],
)
def test_line_that_could_be_a_comment_or_a_row_needs_a_flag(edges, as_row):
    with pytest.raises(InputError, match=r"line 3: .*\n.*--comments.*--no-comments"):
        from_text(edges)
    assert len(ends(from_text(edges, directed=True, comments=True))) == 1
    assert as_row in ends(from_text(edges, directed=True, comments=False))


def test_word_that_names_a_column_is_no_header_further_down():
    rows = [("tree", "leaf"), ("leaf", "node"), ("node", "id")]
    assert ends(from_text(lines(rows), directed=True)) == sorted(rows)


ISSUES = [("1987 4", "1987 5"), ("1987 5", "1988 1"), ("1988 1", "1990 12")]


@pytest.mark.parametrize("separator", ",;\t")
def test_ids_with_blanks_are_cut_at_the_separator(separator):
    rows = lines(ISSUES, separator)
    for above in ("Source,Target\n", "citing,cited\n", "My graph\nsrc,dst\n"):
        edges = above.replace(",", separator) + rows
        assert ends(from_text(edges, directed=True, header="edges")) == ISSUES
    with pytest.raises(InputError, match="--separator"):
        from_text(rows)
    assert ends(from_text(rows, directed=True, separator=separator)) == ISSUES


def test_separator_is_for_the_table_that_it_cuts():
    nodes = lines([("id", "size"), *((name, 1.5) for name in sorted({*sum(ISSUES, ())}))], "\t")
    assert ends(from_text(lines(ISSUES), nodes, directed=True, separator="comma")) == ISSUES


@pytest.mark.parametrize("header", ["", "source target weight\n"])
def test_blanks_between_cells_and_decimal_commas(header):
    found = from_text(header + "1 2 0,5\n2 3 1,25\n", weighted=True)
    assert found.edges.toarray()[1].tolist() == [0.5, 0, 1.25]
