"""What `predict` and `report` make of a link run."""

import csv
import os

import numpy as np
import pytest

from tests.links.graphs import ITEMS, RELATIONS, USERS, job, ratings, triples, write
from tests.support.launch import on_ranks
from tests.test_manual import blocks, shell

REFUSED = {
    "'999' is no user of this graph": ("shop", {"top": 3, "only": [999]}),
    "'item-1' is no user of this graph": ("shop", {"top": 3, "only": ["item-1"]}),
    "Give --relation one of: knows, likes, owns": ("facts", {"top": 3}),
    "--truth means nothing": ("shop", {"truth": True}),
    "--top means nothing beside --pairs": ("shop", {"top": 3, "pairs": "shop-test.csv"}),
    "--relation means nothing without --top": ("facts", {"relation": "owns"}),
}


def _train_and_predict(folder):
    import snimpi
    from snimpi.tasks.links import loss, scorer

    os.chdir(folder)
    scorer.CANDIDATES_AT_ONCE, scorer.QUERIES_PER_THREAD, loss.SCORES_PER_THREAD = 16, 5, 64

    def predict(name, *out, **options):
        try:
            return snimpi.predict(name, f"{name}-train.csv", *out, **options)
        except snimpi.InputError as error:
            return str(error)

    for name in ("shop", "facts"):
        snimpi.train(f"{name}-train.csv", task="link", model="lightgcn", epochs=3, out=name)
    again = [predict("shop", f"top.{e}", top=2, only="users.txt") for e in ["csv", "npz", "h5"] * 2]
    return {
        "again": again,
        **{name: predict(name) for name in ("shop", "facts")},
        **{f"{name} pairs": predict(name, pairs=f"{name}-test.csv") for name in ("shop", "facts")},
        "shop top": predict("shop", top=4),
        "shop all": predict("shop", top=1000, only=["user-3"]),
        "facts top": predict("facts", top=4, relation="owns"),
        "some rows": predict("shop", only=["item-7", "user-2"]),
        **{text: predict(name, **options) for text, (name, options) in REFUSED.items()},
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("predictions")
    job(folder, "shop", ratings())
    job(folder, "facts", triples())
    write(folder / "shop-test.csv", np.vstack([ratings()["test"][::-1]] * 2))
    (folder / "users.txt").write_text("user_id\n17\nuser-3\n")
    return folder


@pytest.fixture(scope="module")
def found(folder):
    return on_ranks(3, _train_and_predict, folder)[0]


def rows_of(table):
    return dict(zip(table["node"].tolist(), table["embeddings"].astype(float), strict=True))


def best(rows, source, candidates, vector=1):
    return sorted(candidates, key=lambda target: -(rows[source] * vector) @ rows[target])


def test_top_gives_the_best_items_that_each_user_lacks(found):
    rows, table, known = rows_of(found["shop"]), found["shop top"], ratings()["train"].tolist()
    assert list(table) == ["node", "rank", "target", "score"]
    assert table["rank"].tolist() == [1, 2, 3, 4] * USERS
    for user in range(USERS):
        new = [f"item-{item}" for item in range(ITEMS) if [user, item] not in known]
        expected = best(rows, f"user-{user}", new)
        assert table["target"][table["node"] == f"user-{user}"].tolist() == expected[:4]
        assert user != 3 or found["shop all"]["target"].tolist() == expected


def test_top_of_a_relation_uses_its_vector(found, folder):
    rows, table = rows_of(found["facts"]), found["facts top"]
    vector = np.load(folder / "facts/model.npz")["relations"][2]
    known = [{head, tail} for head, tail, relation in triples()["train"].tolist() if relation == 2]
    for node in rows:
        new = [other for other in rows if other != node and {node, other} not in known]
        assert table["target"][table["node"] == node].tolist() == best(rows, node, new, vector)[:4]


def test_pairs_are_scored_in_the_order_of_their_file(found, folder):
    rows, table = rows_of(found["shop"]), found["shop pairs"]
    pairs = [(f"user-{user}", f"item-{item}") for user, item in ratings()["test"][::-1]] * 2
    assert list(zip(table["node"], table["target"], strict=True)) == pairs
    np.testing.assert_allclose(table["score"], [rows[a] @ rows[b] for a, b in pairs], atol=1e-5)
    rows, table = rows_of(found["facts"]), found["facts pairs"]
    vectors = np.load(folder / "facts/model.npz")["relations"]
    expected = [(rows[h] * vectors[r]) @ rows[t] for h, t, r in triples()["test"]]
    np.testing.assert_allclose(table["score"], expected, atol=1e-5)
    assert table["relation"].tolist() == [RELATIONS[r] for r in triples()["test"][:, 2]]


def test_listed_users_come_in_order_and_a_file_may_be_written_again(found, folder):
    assert found["again"] == [None] * 6
    header, *lines = csv.reader((folder / "top.csv").read_text().splitlines())
    assert header == ["node", "rank", "target", "score"]
    assert [line[:2] for line in lines] == [[f"user-{u}", rank] for u in (17, 3) for rank in "12"]
    assert [line[2] for line in lines[2:]] == found["shop all"]["target"][:2].tolist()
    assert np.load(folder / "top.npz")["target"].tolist() == [line[2] for line in lines]


def test_a_few_embeddings_equal_those_of_the_whole_graph(found):
    every, some = rows_of(found["shop"]), rows_of(found["some rows"])
    assert list(some) == ["item-7", "user-2"]
    np.testing.assert_allclose(list(some.values()), [every[name] for name in some], atol=1e-6)


@pytest.mark.parametrize("text", REFUSED)
def test_misuse_is_refused_with_its_cause(found, text):
    assert text in found[text]


def test_the_report_lists_every_metric_beside_the_baseline(found, folder):
    from snimpi.report.page import report

    html = report([folder / "shop"]).html
    assert all(text in html for text in ("ndcg@20", "mrr", "by degree"))


def test_the_manual_goes_from_ratings_to_ten_recommendations(tmp_path):
    write(tmp_path / "ratings.csv", known := ratings()["train"])
    (tmp_path / "users.txt").write_text("17\n")
    lines = shell(blocks("docs/links.md", "sh")[0], tmp_path).splitlines()[-10:]
    users, ranks, items, _ = zip(*csv.reader(lines), strict=True)
    assert (set(users), ranks[-1]) == ({"user-17"}, "10")
    items = [int(item.removeprefix("item-")) for item in items]
    assert not set(items) & set(known[known[:, 0] == 17, 1])
    assert items[0] % 4 == 17 % 4  # the user's own group
