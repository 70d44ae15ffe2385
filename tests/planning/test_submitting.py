"""The search for settings that fit, the commands that follow, and the memory that they rely on."""

import json
import shlex
import subprocess

import pytest

import snimpi
from snimpi.options import options_from
from snimpi.planning.commands import flags_of
from snimpi.planning.memory import PROCESS_BYTES
from snimpi.planning.options import PlanOptions
from snimpi.planning.projection import project
from tests.releases.commands import run_commands
from tests.support.graphs import random_graph
from tests.support.launch import snimpi as command

LARGE = "plan --nodes 1e8 --edges 3e9 --features 256 --hidden 256 --model sage --layers 4"
LARGE += " --cut-share 0.05 --link ib-hdr --ranks 32 --gpu a100"


@pytest.fixture(scope="module")
def plans(tmp_path_factory):
    machines = {gib: f"--memory-gib {gib} --json" for gib in (80, 25, 16, 9)}
    machines["typed"] = f"{machines[25]} --precision float32 --batches whole"
    machines["text"] = "--memory-gib 50"
    lines = {name: f"{LARGE} {flags}" for name, flags in machines.items()}
    done = run_commands(tmp_path_factory.mktemp("plans"), [*lines.values()])
    printed = {name: done[line][1] for name, line in lines.items()}
    text = printed.pop("text")
    return {name: json.loads(each)["projections"][0] for name, each in printed.items()}, text


def test_what_does_not_fit_is_marked_and_auto_does_without_it(plans):
    rows = {line.split()[0]: line.split() for line in plans[1].splitlines() if "GiB  " in line}
    assert (rows["corrected"][-1], rows["exact"][-1]) == ("NO", "yes")
    assert rows["auto"][1:] == rows["exact"][1:]
    assert "dpu" not in plans[1].lower()
    assert "--nodes=8 --ntasks=32 --ntasks-per-node=4 --gpus-per-node=4" in plans[1]


def test_less_memory_takes_more_drastic_settings_and_at_last_more_ranks(plans):
    found = plans[0]
    for gib, flags in [(80, ""), (25, "--precision bf16 --layout rows"), (16, "--memory-gib")]:
        best = next(each for each in found[gib]["tried"] if each["fits"])
        assert best["memory_bytes"] < gib * 2**30
        assert flags in shlex.join(best["flags"]) if flags else not best["flags"]
        assert found[gib]["commands"][-1].endswith(shlex.join(best["flags"]))
    assert (found[9]["commands"], found[9]["recommended"]) == ([], None)
    assert found[9]["fewest_ranks"] > 32 == found[16]["fewest_ranks"]


def test_a_typed_setting_is_kept(plans):
    tried = [word for each in plans[0]["typed"]["tried"] for word in each["flags"]]
    assert "--memory-gib" in tried
    assert not {"--precision", "--batches"} & set(tried)


def test_a_users_text_reaches_the_jobs_as_it_is(tmp_path):
    text = "-a b'c\"; $(touch made) `touch made` \\ *\n#"
    (tmp_path / "recipe.toml").write_text(
        f"init = {json.dumps(text)}\nlabel-column = {json.dumps(text)}\nweighted = false"
    )
    flags = f"--source={text}", "--config", "recipe.toml", "--json"
    done = command("plan", "cora", *flags, cwd=tmp_path)
    fakes = 'snimpi() { :; }\nsbatch() { printf "%s\\0" "$@" >&2; echo "7;cluster"; }\n'
    script = fakes + "\n".join(json.loads(done.stdout)["projections"][0]["commands"])
    ran = subprocess.run(["bash", "-ec", script], cwd=tmp_path, capture_output=True, text=True)
    words = ran.stderr.split("\0")
    source = words.index("jobs/slurm/partition.sbatch") + 1
    reading = [f"--label-column={text}", "--no-weighted", "--dependency=afterok:7"]
    assert words[source : source + 6] == [f"./{text}", "8", "partitions/cora-8", *reading]
    assert words[-4:] == ["partitions/cora-8", "runs/cora", f"--init={text}", ""]
    assert not (tmp_path / "made").exists()


RUNS = {  # nodes, edges drawn for each, and the settings
    "sampled": (50_000, 4, {"batches": "neighbours", "steps_per_epoch": 2, "hidden": 256}),
    "cached": (50_000, 4, {"cache": 1, "hidden": 256}),
    "links": (4_000, 250, {"task": "link", "model": "lightgcn"}),
}


@pytest.mark.parametrize("name", RUNS)
def test_memory_is_projected_within_15_percent(tmp_path, name):
    nodes, degree, settings = RUNS[name]
    graph = random_graph(nodes, degree, features=100)
    folder = snimpi.partition(graph, 2, tmp_path / "graph", method="range")
    flags = "--out", tmp_path / "run", "--epochs", 1, *flags_of(settings)
    assert command("train", folder, *flags, ranks=2).returncode == 0
    peak = json.loads((tmp_path / "run/summary.json").read_text())["peak_rss_bytes"]
    options = options_from(PlanOptions, settings | {"ranks_per_node": 2})
    assert project(folder, options, 2)["auto"].memory_bytes == pytest.approx(peak, rel=0.15)
    assert peak > 2 * PROCESS_BYTES  # or the test would say little
