from opwatch_agent.measure import build_hash


def test_the_hashes_are_those_that_release_0_1_stored_for_the_same_files(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/kernel").write_bytes(b"code")
    (tmp_path / "bin/kernel.so").write_bytes(b"library")
    (tmp_path / "bin-link").symlink_to("bin/kernel")

    artifacts = build_hash.of_files(["bin/kernel.so", "bin/kernel", "bin-link"], tmp_path)
    libraries = build_hash.of_files([tmp_path / "bin/kernel.so", tmp_path / "bin-link"])

    assert [artifacts, libraries, build_hash.combined(artifacts, libraries)] == [
        "a9435993a00f6ec848787cae324e229273e36edd95f0a074ce3f79d96534a2ef",
        "902ec96589ac9e8d7a389b83c6506e90a6ebaf19e1935ed6e0e18119386a3b19",
        "bb398fe2d95f6fab3573022fe3c163ce7bd0459c220f1ef515c26cd84e1de3e7",
    ]
    assert build_hash.combined(None, None) is None
