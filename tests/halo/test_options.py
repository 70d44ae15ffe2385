"""Settings reach the right direction, and those without a meaning are refused by name."""

import pytest

from snimpi import InputError
from tests.support.launch import on_ranks

HOST_NEEDS_SNI = "--predictor means nothing to --halo auto.\nLeave it out, or give --halo sni."
REFUSED = [
    ({"halo": "corrected", "bits": 3}, "--bits 3 means nothing to corrected"),
    ({"halo": "corrected", "bits": "auto"}, "--bits auto means nothing to corrected"),
    ({"halo": "corrected", "warmup": 5}, "--warmup means nothing to --halo corrected"),
    ({"halo": "corrected", "backward_ratio": "auto"}, "--backward-ratio auto means nothing"),
    ({"halo": "sampled", "ratio": "auto"}, "--ratio auto means nothing to sampled"),
    ({"halo": "quantized", "backward_bits": 1}, "--backward-bits 1 means nothing to quantized"),
    ({"halo": "sni", "backward_bits": 2}, "--backward-bits means nothing to --halo-backward exact"),
    ({"halo": "sni", "ratio": "auto", "warmup": 3}, "--ratio auto measures during the warm-up"),
    ({"halo": "stale", "tolerance": 0.1}, "--tolerance means nothing without --interval auto"),
    ({"halo": "exact", "smoothing": 0.95}, "--smoothing means nothing to --halo exact"),
    ({"halo_scope": "node"}, "--halo-scope takes auto or inter-node or all"),
    ({"interval": 3}, "--interval means nothing to --halo auto.\nLeave it out, or choose one of"),
    ({"predictor": "host"}, HOST_NEEDS_SNI),
    ({"halo": "corrected", "predictor": "daemon"}, "--predictor means nothing to --halo corrected"),
    ({"halo": dict}, "dict is no policy"),
]
ACCEPTED = [
    ({"predictor": "daemon", "halo_backward": "sampled", "interval": 3}, {"ratio": 0.1}),
    ({"predictor": "doca", "interval": 3}, {}),
    ({"halo": "quantized", "bits": 4}, {"bits": 4}),
    ({"halo": "quantized", "bits": 4, "backward_bits": "auto"}, {"bits": "auto"}),
    ({"halo": "corrected", "bits": 8, "halo_backward": "quantized"}, {"bits": 2}),
    ({"halo": "sni", "ratio": 0.9, "halo_backward": "sampled"}, {"ratio": 0.1}),
    ({"halo": "exact", "halo_backward": "pipelined", "smoothing": 0.95}, {"smoothing": 0.95}),
]


def backward_settings():
    from snimpi.halo.options import StreamOptions  # which starts MPI

    def settings(options):
        try:
            return StreamOptions(**options).choices()[1].settings
        except InputError as error:
            return str(error)

    return {str(options): settings(options) for options, _ in REFUSED + ACCEPTED}


@pytest.fixture(scope="module")
def outcomes():
    return on_ranks(1, backward_settings)[0]


@pytest.mark.parametrize(("options", "message"), REFUSED)
def test_a_setting_without_a_meaning_is_refused_by_name(outcomes, options, message):
    assert outcomes[str(options)].startswith(message)


@pytest.mark.parametrize(("options", "settings"), ACCEPTED)
def test_gradients_inherit_a_setting_only_from_the_same_policy(outcomes, options, settings):
    assert outcomes[str(options)] == settings
