from tests.support.launch import snimpi


def test_doctor_says_when_mpi_lacks_threads():
    single, usual = (
        snimpi("doctor", env={"MPI4PY_RC_THREAD_LEVEL": level}).stdout
        for level in ("single", "multiple")
    )
    assert "without MPI_THREAD_MULTIPLE" in single
    assert ("rank(s)" in usual, "MPI_THREAD" in usual) == (True, False)
