"""The codecs are unbiased, survive awkward rows, and agree between devices."""

import hashlib

import numpy as np
import pytest
from scipy.sparse import csr_array

from snimpi.backends.base import BF16
from snimpi.backends.codec import Code, Corrections, Sample, codec_of
from snimpi.backends.cpu import CpuBackend
from snimpi.halo.policies.corrected.slots import Slots
from snimpi.halo.policies.quantized import assign_bits
from snimpi.halo.segments import Segments
from tests.cuda.gpu import cuda_backend
from tests.support.launch import finish, start

WIDTHS = (1, 7, 47, 130)
CPU = CpuBackend()


@pytest.fixture(params=["cpu", "cuda"])
def backend(request):
    if request.param == "cpu":
        yield CPU
        return
    with cuda_backend() as cuda:
        yield cuda


def narrow(values):
    """Forecasts are given to these tests as float32, whose lower halves this drops."""
    return (values.view(np.uint32) >> 16).astype(BF16)


def wide(halves):
    return (halves.astype(np.uint32) << 16).view(np.float32)


def encode(backend, rows, forecast, code, ratio, key=1, counts=None):
    """The message, and the owner's forecast afterwards."""
    codec, up = codec_of(backend), backend.upload
    slots = Slots(backend, Segments(counts or (len(rows),)), ratio, code, 0, sending=True)
    index = up(np.arange(len(rows), dtype=np.int32)[::-1].copy())
    rows, forecast = up(rows[::-1].copy()), up(narrow(forecast))
    scores, chosen = backend.zeros(len(rows)), backend.zeros(slots.count, np.int32)
    message = up(np.full(slots.message.rows, 0xA5, np.uint8))
    codec.score(rows, index, forecast, up(np.ones(len(rows), np.float32)), scores)
    codec.choose(scores, slots.layout, code, key, message, chosen)
    codec.encode(rows, index, forecast, chosen, slots.layout, code, key, message)
    return backend.download(message), wide(backend.download(forecast))


def decode(backend, message, forecast, code, ratio, key=1, counts=None):
    """The estimate, and the receiver's forecast afterwards."""
    slots = Slots(backend, Segments(counts or (len(forecast),)), ratio, code, 0, sending=True)
    renewed = backend.zeros((slots.count, code.width), BF16)
    found, rows = Corrections(backend.zeros(slots.count, np.int32), renewed), narrow(forecast)
    rows = backend.upload(rows)
    codec_of(backend).decode(backend.upload(message), slots.layout, code, key, rows, found)
    chosen, renewed = map(backend.download, vars(found).values())
    assert (np.diff(chosen) > 0).all()
    after = narrow(forecast)
    after[chosen] = renewed
    return wide(backend.download(rows)), wide(after)


def estimate(backend, rows, bits, ratio=1, key=1):
    code, zero = Code(rows.shape[1], bits, 0.25), np.zeros_like(rows)
    message, _ = encode(backend, rows, zero, code, ratio, key)
    return decode(backend, message, zero, code, ratio, key)[0]


def rounded(backend, rows, bits, decoder=None):
    bits = np.broadcast_to(bits, len(rows)).astype(np.uint8)
    sizes = 4 + (rows.shape[1] * bits.astype(int) + 7) // 8
    plan, index = (bits, np.cumsum(sizes) - sizes), np.arange(len(rows), dtype=np.int32)
    message, decoder = backend.zeros(int(sizes.sum()), np.uint8), decoder or backend
    codec_of(backend).quantize(*map(backend.upload, (rows, index, *plan)), 5, message)
    out = decoder.zeros(rows.shape)
    codec_of(decoder).dequantize(*map(decoder.upload, (backend.download(message), *plan)), out)
    return decoder.download(out)


def awkward_rows(width):
    dense = np.random.default_rng(width).standard_normal(width)
    rows = [0 * dense, np.full(width, 3.3), dense, 1e30 * dense, 1e-15 * dense, np.eye(width)[-1]]
    return np.array(rows, np.float32)


def sparse_and_dense_rows(width):
    starts = [[1], [1, 0.5], [1, 1, 0.3], [1, 0.2, 0.1, 0, -0.1]]
    rows = [np.pad(each, (0, width))[:width] for each in starts]
    return np.array([*rows, np.random.default_rng(0).standard_normal(width)], np.float32)


def errors(found, rows):
    found, rows = found.astype(float), rows.astype(float)
    return np.linalg.norm(found - rows, axis=1) / (np.linalg.norm(rows, axis=1) + 1e-300)


@pytest.mark.parametrize("bits", [1, 2])
@pytest.mark.parametrize("width", [*WIDTHS, 16, 32, 64, 128])
def test_rounded_corrections_are_unbiased_even_on_sparse_rows(width, bits):
    rows = sparse_and_dense_rows(width)
    found = estimate(CPU, np.tile(rows, (10000, 1)), bits)
    assert errors(found.reshape(-1, *rows.shape).mean(0, dtype=float), rows).max() < 0.02


def test_sampled_corrections_are_unbiased_for_large_and_small_rows_alike():
    rows = sparse_and_dense_rows(7) * np.float32([[30], [1], [3], [0.7], [1]])
    found = [estimate(CPU, np.tile(rows, (2001, 1)), 2, 0.4, key) for key in range(60)]
    mean = np.reshape(found, (-1, *rows.shape)).mean(0, dtype=float)
    assert errors(mean, rows).max() < 0.02


def test_larger_errors_are_corrected_more_often():
    rows = np.repeat(np.float32([[8], [2], [1], [0]]), 1000, axis=0)
    sent = (estimate(CPU, rows, 8, ratio=0.4) != 0).reshape(4, -1).mean(1)
    assert sent == pytest.approx([1, 0.4, 0.2, 0], rel=0.2)


@pytest.mark.parametrize(("bits", "bound"), [(1, 1.3), (2, 0.7), (4, 0.3), (8, 0.25)])
@pytest.mark.parametrize("width", WIDTHS)
def test_corrections_round_trip_zero_constant_and_huge_rows(backend, width, bits, bound):
    rows = awkward_rows(width)
    assert errors(estimate(backend, rows, bits), rows).max() < bound


@pytest.mark.parametrize("bits", [2, 4, 8, 16])
@pytest.mark.parametrize("width", WIDTHS)
def test_quantized_rows_come_back_within_one_level(backend, width, bits):
    rows = awkward_rows(width)
    span = np.ptp(rows, axis=1) + np.abs(rows).max(1) / 128  # the lowest level is a bfloat16
    level = 1.02 * span / (2**bits - 1) + 1e-7 * np.abs(rows).max(1)
    assert (np.abs(rounded(backend, rows, bits) - rows).max(1) <= level).all()


@pytest.mark.parametrize("width", WIDTHS)
def test_quantized_rows_are_unbiased_even_if_sparse(width):
    rows = sparse_and_dense_rows(width)
    found = rounded(CPU, np.tile(rows, (20000, 1)), 2)
    assert errors(found.reshape(-1, *rows.shape).mean(0, dtype=float), rows).max() < 0.02


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_not_hidden(backend, poison):
    rows = np.ones((2, 7), np.float32)
    rows[0, 3] = poison
    code, zero = Code(7, 1, 0.25), np.zeros_like(rows)
    with np.errstate(invalid="ignore"):
        corrected, _ = decode(backend, encode(backend, rows, zero, code, 1)[0], zero, code, 1)
    for found in (corrected, rounded(backend, rows, 2)):
        assert np.isfinite(found).all(axis=1).tolist() == [False, True]


@pytest.mark.parametrize(
    ("width", "bits"), [(1, 1), (7, 8), (47, 2), (130, 1), (64, 4), (512, 1), (513, 2)]
)
def test_owner_and_receiver_keep_the_same_bits_on_different_devices(width, bits):
    rng, code, counts = np.random.default_rng(1), Code(width, bits, 0.25), (9, 0, 1, 30)
    owner = receiver = np.zeros((40, width), np.float32)
    with cuda_backend() as cuda:
        for key, (sending, receiving) in enumerate([(CPU, cuda), (cuda, CPU)] * 2):
            rows = rng.standard_normal(owner.shape, np.float32) * (rng.random((40, 1)) < 0.6)
            message, owner = encode(sending, rows, owner, code, 0.4, key, counts)
            _, receiver = decode(receiving, message, receiver, code, 0.4, key, counts)
            assert owner.any()
            assert owner.tobytes() == receiver.tobytes()
        mixed = rng.choice([2, 4, 8, 16], 40)
        np.testing.assert_allclose(
            rounded(cuda, rows, mixed, CPU), rounded(CPU, rows, mixed, cuda), atol=2e-4
        )


@pytest.mark.parametrize(("scale", "count"), [(3, 30), (0, 30), (3, 0)])
def test_adding_along_rows_gives_the_wanted_dot_product(backend, scale, count):
    rng = np.random.default_rng(8)
    rows, before = rng.standard_normal((2, 50, 7), np.float32)
    left, right = rng.standard_normal((2, count, 7), np.float32)
    out = backend.upload(before.copy())
    codec_of(backend).add_along(*map(backend.upload, (scale * rows, left, right)), out)
    share = np.sum(left * right, dtype=float) / np.sum(rows**2) / scale if scale else 0
    np.testing.assert_allclose(backend.download(out), before + share * rows, atol=1e-6)


def test_tracking_takes_the_largest_errors_and_shrinks_each():
    rng = np.random.default_rng(6)
    rows = np.float32(rng.standard_normal((2000, 47)) * rng.lognormal(0, 1, (2000, 1)))
    code, sizes = Code(47, 1, 0.64, 0.64, tracking=True), np.linalg.norm(rows, axis=1)
    message, owner = encode(CPU, rows, 0 * rows, code, 0.25)
    used, receiver = decode(CPU, message, 0 * rows, code, 0.25)
    assert used.tobytes() == owner.tobytes() == receiver.tobytes()
    sent = used.any(axis=1)
    assert 0.24 < sent.mean() <= 0.25
    assert sizes[sent].min() > 0.8 * np.quantile(sizes, 0.75)
    assert sent[sizes > 1.1 * np.quantile(sizes, 0.75)].all()
    assert errors(used[sent], rows[sent]).max() < 0.85
    assert encode(CPU, 1 + 0 * rows, 0 * rows, code, 0.25)[1].any(axis=1).mean() > 0.12  # all tie


@pytest.mark.parametrize(("width", "count"), [(1, 40), (7, 300), (47, 40), (130, 40)])
def test_both_ends_take_the_same_common_move_on_different_devices(width, count):
    rng, code = np.random.default_rng(7), Code(width, 1, 1, 1, True)
    segments, sampled = Segments((9, 0, count - 9)), np.arange(1, count, dtype=np.int32)
    mean, direction, start = rng.standard_normal((3, 1, width), np.float32)
    masses, before = np.float32(rng.random(count)), rng.standard_normal((count, width), np.float32)
    before = wide(narrow(before))
    fit = masses[sampled, None] / np.square(masses[sampled]).sum()
    along = rng.standard_normal(count)
    along -= masses * (along[sampled] @ fit)  # so that `mean` is the sample's
    own = along[:, None] * direction
    rows = np.float32(before + masses[:, None] * mean + own)

    def move(backend, message=None):
        slots, up = Slots(backend, segments, 0.1, code, 0, sending=True), backend.upload
        codec, moves = codec_of(backend), slots.moves(masses)
        forecast, scores = up(narrow(before)), backend.zeros(count)
        if message is None:
            sent = backend.zeros(slots.message.rows, np.uint8)
            sample = Sample(*map(up, (sampled, fit, -masses[sampled, None], start)))
            codec.fit_shapes(up(rows[sampled]), forecast, sample, moves, 3, sent)
            owner = rows, np.arange(count, dtype=np.int32), np.ones(count, np.float32)
            codec.move(forecast, moves, 3, sent, (*map(up, owner), scores))
        else:
            codec.move(forecast, moves, 3, sent := up(message))
        return [backend.download(each) for each in (sent, forecast, scores)]

    with cuda_backend() as cuda:
        for sending, receiving in [(CPU, cuda), (cuda, CPU)]:
            message, owner, scores = move(sending)
            assert move(receiving, message)[1].tobytes() == owner.tobytes()
            left = np.linalg.norm(rows - wide(owner), axis=1)
            np.testing.assert_allclose(scores, left, rtol=1e-4, atol=1e-6)
            # A row's own move is coded to within a fifth, and shapes and forecasts have 8 bits.
            rounding = 0.02 * np.linalg.norm(mean) + np.linalg.norm(rows, axis=1) / 128
            assert (left < 0.21 * np.linalg.norm(own, axis=1) + rounding).all()


@pytest.mark.parametrize("width", [7, 47])
def test_changes_far_below_a_forecasts_last_digit_are_kept_on_average(width):
    before, code = np.full((4000, width), 1.5, np.float32), Code(width, 8, 1, 1, True)
    change = np.linspace(-1e-3, 1e-3, width, dtype=np.float32)  # the last digit is worth 8e-3
    rows, ones = before + change, np.ones((len(before), 1), np.float32)
    slots, codec = Slots(CPU, Segments((len(rows),)), 1, code, 0, sending=True), codec_of(CPU)
    moves, message = slots.moves(ones[:, 0]), np.zeros(slots.message.rows, np.uint8)
    sample = Sample(np.arange(len(rows), dtype=np.int32), ones / len(rows), -ones, before[:1])
    codec.fit_shapes(rows.copy(), moved := narrow(before), sample, moves, 3, message)
    codec.move(moved, moves, 3, message)
    for after in (wide(moved), encode(CPU, rows, before, code, 1)[1]):
        np.testing.assert_allclose((after - before).mean(0), change, atol=2e-4)


def test_own_rows_of_bf16_are_coded_as_their_values_are(backend):
    rows, forecast = wide(narrow(np.random.default_rng(9).standard_normal((2, 50, 47), np.float32)))
    plain, halves = (
        encode(backend, r, forecast, Code(47, 2, 1), 0.5) for r in (rows, narrow(rows))
    )
    assert plain[0].tobytes() == halves[0].tobytes()


@pytest.mark.parametrize("rank", [0, 2, 4])
def test_orthonormal_rows_keep_the_span_even_if_some_add_nothing(backend, rank):
    rng = np.random.default_rng(8)
    rows = np.float32(rng.standard_normal((4, rank)) @ rng.standard_normal((rank, 70)))
    backend.orthonormalise(found := backend.upload(rows.copy()))
    basis = backend.download(found)
    products = basis @ basis.T
    np.testing.assert_allclose(products, np.diag(np.diag(products).round()), atol=1e-4)
    np.testing.assert_allclose(rows @ basis.T @ basis, rows, atol=1e-4)


@pytest.mark.parametrize(("erring", "tracking"), [(0.1, False), (1, False), (1, True)])
def test_the_gpu_draws_the_rows_that_the_cpu_draws(erring, tracking):
    rng, rows = np.random.default_rng(2), Segments((2100, 3, 0, 1024, 700))
    scores = np.float32(rng.lognormal(0, 2, rows.rows) * (rng.random(rows.rows) < erring))

    def draw(backend):
        code = Code(1, 1, 0.25, tracking=tracking)
        slots = Slots(backend, rows, 0.3, code, 0, sending=True)
        out = backend.zeros(slots.message.rows, np.uint8), backend.zeros(slots.count, np.int32)
        codec_of(backend).choose(backend.upload(scores), slots.layout, code, 9, *out)
        message, chosen = map(backend.download, out)
        found = Corrections(backend.zeros(slots.count, np.int32), None)
        codec_of(backend).decode(
            out[0], slots.layout, code, 9, backend.zeros((rows.rows, 1), BF16), found
        )
        assert (backend.download(found.chosen) == chosen).all()
        return message.tolist(), chosen.tolist()

    with cuda_backend() as cuda:
        assert draw(cuda) == draw(CPU)


def forecast_digest():
    digest = hashlib.sha256()
    for width in WIDTHS:
        rows, forecast = np.random.default_rng(3).standard_normal((2, 50, width), np.float32)
        code = Code(width, 2, 0.25)
        digest.update(
            decode(CPU, encode(CPU, rows, forecast, code, 0.5)[0], forecast, code, 0.5)[1]
        )
    return digest.hexdigest()


def test_portable_code_decodes_the_bits_that_vector_code_does():
    program = f"from {__name__} import forecast_digest; print(forecast_digest())"
    done = finish(start(["-c", program], env={"SNIMPI_SIMD": "baseline"}))
    assert done.stdout.strip() == forecast_digest(), done.stderr


def test_pick_multiplies_only_the_named_rows(backend):
    rng, index = np.random.default_rng(4), np.int32([5, 0, 2])
    matrix = np.float32(rng.random((6, 9)) * (rng.random((6, 9)) < 0.4))
    rows, scales = rng.standard_normal((9, 7), np.float32), np.float32([2, 1, 0.5])
    out, given = backend.zeros((3, 7)), map(backend.upload, (index, scales, rows))
    codec_of(backend).pick(backend.sparse(csr_array(matrix)), *given, out)
    expected = scales[:, None] * (matrix[index] @ rows)
    np.testing.assert_allclose(backend.download(out), expected, atol=1e-5)


def test_auto_bits_favour_large_rows_within_the_average():
    sizes = np.random.default_rng(5).lognormal(0, 2, 500)
    bits = assign_bits(sizes)[np.argsort(sizes)].astype(int)
    assert (np.diff(bits) >= 0).all()
    assert set(bits) == {2, 4, 8}
    assert 3.98 < bits.mean() <= 4
