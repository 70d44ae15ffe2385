"""Every flag of release 0.1.0 is still taken, with each of its words and with its default."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.releases.commands import run_commands

SAMPLES = Path(__file__).with_name("0.1.0")
POLICIES = "exact|local|stale|sni|corrected|sampled|pipelined|quantized"
FORECASTERS = "hold|trend|trend-reuse|holt|auto"
METHODS = "metis|random|range|streaming"
SOURCE = f"--split s.npz, --method {METHODS}, --directed|--no-directed"
MACHINE = """--device auto|cpu|cuda, --transport auto|mpi|nccl, --cuda-aware auto|yes|no,
    --tf32|--no-tf32, --threads 1, --timeout 60"""
# Each command is given an input that is absent, so it ends once it has checked its flags.
FLAGS = {
    "train absent": f"""{SOURCE}, {MACHINE}, --model gcn|sage|gat|decoupled, --layers 2, --hidden 8,
        --model gat --heads 2, --residual|--no-residual, --norm none|layer, --dropout 0.1,
        --input-dropout 0.1, --normalize none|row|standard, --epochs 1, --lr 0.1,
        --weight-decay 0.1, --seed 1, --init m.npz, --eval-every 1, --patience 1,
        --metric accuracy|micro_f1|roc_auc, --inductive|--no-inductive, --halo {POLICIES},
        --halo-backward {POLICIES}, --halo-scope auto|inter-node|all,
        --preaggregate|--no-preaggregate, --halo sni --warmup 3 --interval 2|auto,
        --halo sni --ratio 0.5|auto, --halo sni --interval auto --tolerance 0.1 --max-age 3,
        --halo corrected --bits 1|2|4|8,
        --halo quantized --bits 2|4|8|16|auto, --halo sni --forecaster {FORECASTERS},
        --halo sni --drift none|mean|linear,
        --halo pipelined --smoothing 0.9, --halo-backward stale --backward-interval 2|auto,
        --halo-backward sni --backward-ratio 0.5|auto,
        --halo-backward quantized --backward-bits 4|auto,
        --halo sni --predictor auto|host|device|daemon|doca,
        --predictor doca --dpu-address 03:00.0, --predictor daemon --predictor-timeout 1, --out r,
        --overwrite|--no-overwrite, --checkpoint-every 1, --out r --resume|--no-resume,
        --trace|--no-trace, --trace --trace-rows 1 --trace-nodes 1:3 --trace-layers 0,
        --trace --trace-epochs 0:9:2 --trace-backward|--no-trace-backward""",
    "predict absent g --out p.csv": f"{SOURCE}, {MACHINE}, --embeddings|--no-embeddings",
    "partition absent --parts 2": f"""{SOURCE}, --out p, --assignment a.part, --seed 1,
        --format npz|hdf5|planetoid|ogb|reddit|graphsaint|igb|mtx|metis|snap|table,
        --split-index 1, --split-seed 1, --features x.npy, --weighted|--no-weighted,
        --classes 19|2983, --nodes n.csv --id-column a --label-column b --split-column c,
        --nodes n.csv --feature-columns d e:f, --source-column a --target-column b,
        --weight-column c, --header both|edges|nodes|none, --decimal point|comma,
        --nodes n.csv --drop-unknown|--no-drop-unknown""",
    "generate --out absent": "--shape demo|products-like|reddit-like, --scale 0.5, --seed 1",
    "fetch absent": "--cache c, --mirror m",
    "info absent": "--layers 2, --hidden 8, --check|--no-check, --json|--no-json",
    "replay absent": f"""--intervals 2 3, --ratios 0.5 1, --forecasters {FORECASTERS}, --warmup 3,
        --tolerance 0.1, --out r.json""",
    "report absent": "--out r",
    "plan absent": """--ranks 2 4, --calibrate r, --json, --layers 2, --hidden 8, --link-gbps 1,
        --latency-us 1, --dense-gflops 1, --spmm-gbs 1, --memory-gbs 1, --dpu-gbs 1, --memory-gib 1,
        --near-memory-gbs 1 --near-memory-link-gbs 1""",
}
TRAIN_DEFAULTS = {
    "model": "gcn", "layers": 3, "hidden": 128, "residual": False, "norm": "none",
    "dropout": 0.5, "input_dropout": 0, "normalize": "auto", "epochs": 200, "lr": 0.01,
    "weight_decay": 0, "seed": 0, "eval_every": 10, "patience": None, "inductive": False,
    "halo": "auto", "halo_scope": "auto", "preaggregate": False, "predictor": "auto",
    "predictor_timeout": 30, "device": "auto", "transport": "auto", "cuda_aware": "auto",
    "tf32": False, "timeout": 1800, "overwrite": False, "resume": False, "trace": False,
    "checkpoint_every": None, "trace_backward": False,
}  # fmt: skip
HELD = {"warmup": 20, "interval": 5, "halo_backward": "exact"}
POLICY_DEFAULTS = {
    "stale": HELD,
    "stale --interval auto": {"tolerance": 0.2, "max_age": 10},
    "sni": HELD | {"ratio": 0.3, "forecaster": "auto", "drift": "linear"},
    "corrected": {"ratio": 0.33, "bits": 1, "backward_ratio": 0.33, "backward_bits": 1},
    "sampled": {"ratio": 0.1, "halo_backward": "sampled"},
    "pipelined": {"smoothing": 0, "halo_backward": "pipelined"},
    "quantized": {"bits": 2, "backward_bits": 2},
}
PRINTING_DEFAULTS = {
    "info partitions/dense": "--layers 3 --hidden 128 --no-check --no-json",
    "replay runs/sni": "--intervals 2 3 5 10 20 --ratios 0.05 0.1 0.3 1 --warmup 20",
    "plan partitions/dense --json --near-memory-gbs 99": """--ranks 2 --layers 3 --hidden 128
        --link-gbps 10 --latency-us 20 --dense-gflops 60 --spmm-gbs 30 --memory-gbs 5
        --near-memory-link-gbs 16""",
}


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SAMPLES, tmp_path / "samples")


def spellings(command, flags):
    for each in [*flags.split(","), "--config empty.toml"]:
        *fixed, last = each.split()
        yield from (" ".join([command, *fixed, word]) for word in last.split("|"))


def test_every_flag_and_word_is_taken(tmp_path):
    (tmp_path / "empty.toml").touch()
    lines = [line for command, flags in FLAGS.items() for line in spellings(command, flags)]
    unknown = ["train absent --epoch 1", "train absent --norm batch", "train absent --heads 2"]
    done = run_commands(tmp_path, [*lines, *unknown])
    refused = [
        line
        for line, (_, _, message) in done.items()
        if "absent" not in message
        and not (line.endswith(("cuda", "nccl", "--tf32")) and "GPU" in message)
    ]
    assert refused == unknown, [done[line] for line in refused]


def test_train_keeps_its_defaults(folder):
    lines = [
        f"train partitions/tables --epochs 1 --out {number} --halo {policy}"
        for number, policy in enumerate(POLICY_DEFAULTS)
    ]
    run_commands(folder, [*lines, "train partitions/tables --out plain"])
    expected = {"plain": TRAIN_DEFAULTS} | dict(enumerate(POLICY_DEFAULTS.values()))
    for out, defaults in expected.items():
        summary = json.loads((folder / f"{out}/summary.json").read_text())
        assert {name: summary["config"][name] for name in defaults} == defaults
        assert summary["metric"] == "accuracy"


def test_other_commands_keep_their_defaults(folder):
    tables = "partition sources/edges.csv --parts 2 --nodes sources/nodes.csv"
    lines = [
        "generate",
        "generate --out typed.npz --shape demo --scale 1 --seed 0",
        tables,
        f"{tables} --out typed --method metis --seed 0 --no-directed --split-seed 0",
        "predict runs/tables partitions/tables --out plain.npz",
        "report runs/stale",
        "doctor --predictor daemon --predictor-timeout 30",
        "doctor --help",
    ]
    typed = {line: f"{line} {flags}" for line, flags in PRINTING_DEFAULTS.items()}
    done = run_commands(folder, [*lines, *typed, *typed.values()])
    assert [message for status, _, message in done.values() if status] == []
    for plain, spelled in typed.items():
        # The commands that `plan` prints repeat the flags that were typed.
        assert (
            done[plain][1].partition('"commands"')[0] == done[spelled][1].partition('"commands"')[0]
        )
    plain, spelled = np.load(folder / "demo.npz"), np.load(folder / "typed.npz")
    assert plain["x"].shape == (4000, 64)
    assert all(np.array_equal(plain[name], spelled[name]) for name in plain)
    identities = {
        json.loads((folder / out / "manifest.json").read_text())["identity"]
        for out in ("partitions/sources-edges-2", "typed")
    }
    assert len(identities) == 1
    assert "--dpu-address" in done["doctor --help"][1]
    assert "embeddings" not in np.load(folder / "plain.npz")
    assert (folder / "report/report.html").exists()
