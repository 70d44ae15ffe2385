"""The paper's three optimisations, added one at a time, on products-like with 2 ranks.

The daemon forecasts on the ranks' own cores here, so the pipeline moves its work but cannot remove
it from the epoch, as a DPU would.
"""

import statistics

from benchmarks.harness import generated_graph, report, train_all
from snimpi.halo.policies.sni import Sni

WARMUP, EPOCHS = 8, 18


class Unpipelined(Sni):
    """Asks for each forecast only when it is needed."""

    def _request(self, epoch):
        pass

    def _forecasts(self):
        super()._request(self._epoch)
        return super()._forecasts()


UNPIPELINED = "benchmarks.optimisations:Unpipelined"
STEPS = {
    "none": {"halo": UNPIPELINED, "ratio": 1, "forecaster": "trend"},
    "+ sampling": {"halo": UNPIPELINED, "ratio": 0.3, "forecaster": "trend"},
    "+ pipeline": {"halo": "sni", "ratio": 0.3, "forecaster": "trend"},
    "+ reuse": {"halo": "sni", "ratio": 0.3, "forecaster": "trend-reuse"},
}


def main():
    job = {"graph": generated_graph("products-like", 2), "predictor": "daemon", "drift": "none"}
    job |= {"warmup": WARMUP, "epochs": EPOCHS, "eval_every": EPOCHS}
    runs = train_all([job | step for step in STEPS.values()], 2)
    rows = [
        {
            "optimisations": name,
            "epoch (s)": run["epoch_seconds"],
            "waiting for the predictor (ms)": 1e3
            * statistics.fmean(each["time"]["predictor_wait"] for each in run["metrics"][WARMUP:]),
        }
        for name, run in zip(STEPS, runs, strict=True)
    ]
    report("optimisations", rows)


if __name__ == "__main__":
    main()
