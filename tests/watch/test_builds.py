import pytest

from opwatch_agent.git import GitError
from opwatch_agent.watch.builds import Builder
from opwatch_agent.watch.clone import Clone
from opwatch_agent.watch.config import Recipe
from support.lab import Repo, words_in


@pytest.fixture
def builder_of(tmp_path, repo):
    def make(limit=10**6):
        clone = Clone(tmp_path / "clone", str(repo.folder))
        clone.fetch_branch("main")
        return Builder(clone, tmp_path / "builds", limit)

    return make


@pytest.fixture
def builds(tmp_path):
    return lambda: words_in(tmp_path / "builds.log")


@pytest.fixture
def recipe_of(tmp_path):
    def make(command="mkdir -p out; cp source out/program", artifacts="out", **more):
        logged = f"git rev-parse HEAD >> {tmp_path}/builds.log; {command}"
        return Recipe(command=logged, artifacts=artifacts, **more)

    return make


def program(built):
    return (built.folder / "out/program").read_text()


def test_a_rerun_comes_from_the_cache_even_after_a_restart(repo, builder_of, recipe_of, builds):
    old, new = repo.commit({"source": "old"}), repo.commit({"source": "new"})
    seen = [program(builder_of().build(sha, "", recipe_of())) for sha in (old, new, old, new)]
    assert seen == ["old", "new", "old", "new"]
    assert builds() == [old, new]


def test_without_artifacts_nothing_is_cached_or_hashed(repo, builder_of, recipe_of, builds):
    old, new = repo.commit({"source": "old"}), repo.commit({"source": "new"})
    builder = builder_of()
    hashes = {builder.build(sha, "", recipe_of(artifacts=[])).hash for sha in (old, old, new, old)}
    assert hashes == {None}
    assert builds() == [old, new, old]


def test_the_hash_changes_only_with_the_artifacts(repo, builder_of, recipe_of):
    shas = [repo.commit(files) for files in ({"source": "a"}, {"docs": "b"}, {"source": "c"})]
    builder = builder_of()
    recipe = recipe_of("mkdir -p out; (pwd; cat source) > out/program; ln -s program out/link")
    first, docs, last = (builder.build(sha, "", recipe).hash for sha in shas)
    assert first == docs != last


def test_a_link_out_of_the_artifacts_is_neither_hashed_nor_cached(repo, builder_of, recipe_of):
    old, new = repo.commit({"source": "old"}), repo.commit({"source": "new"})
    builder = builder_of()
    recipe = recipe_of("mkdir -p elsewhere; cp source elsewhere/program; ln -s elsewhere out")
    assert [program(builder.build(sha, "", recipe)) for sha in (old, new, old)] == [
        "old",
        "new",
        "old",
    ]
    assert builder.build(old, "", recipe).hash is None


def test_the_cache_drops_what_was_used_least_recently(repo, builder_of, recipe_of, builds):
    a, b, c = (repo.commit({"source": letter * 1000}) for letter in "abc")
    builder = builder_of(limit=2500)
    for sha in (a, b, a, c, a, b):
        builder.build(sha, "", recipe_of())
    assert builds() == [a, b, c, b]


def test_a_damaged_cache_entry_is_built_again(tmp_path, repo, builder_of, recipe_of):
    sha = repo.commit({"source": "whole"})
    builder_of().build(sha, "", recipe_of())
    next(tmp_path.glob("builds/cache/*/files/out/program")).write_text("")
    assert program(builder_of().build(sha, "", recipe_of())) == "whole"


def test_another_command_or_toolchain_is_another_build(repo, builder_of, recipe_of, builds):
    sha = repo.commit({"source": "a"})
    builder = builder_of()
    builder.build(sha, "", recipe_of())
    builder.build(sha, "", recipe_of(env={"CFLAGS": "-O3"}))
    builder.build(sha, "", recipe_of(), toolchain="gcc 15")
    builder.build(sha, "", recipe_of(timeout=5))
    assert len(builds()) == 3


def test_each_variant_has_its_own_folder(repo, builder_of, recipe_of):
    sha = repo.commit()
    builder = builder_of()
    made = [
        builder.build(sha, name, recipe_of("mkdir out; echo $V > out/program", env={"V": name}))
        for name in ("a/b", "a_b", "..")
    ]
    assert [program(built) for built in made] == ["a/b\n", "a_b\n", "..\n"]


def test_make_never_takes_a_restored_build_for_the_next_commit(repo, builder_of, recipe_of):
    makefile = "out/program: source\n\tmkdir -p out; cp source $@\n"
    a = repo.commit({"Makefile": makefile, "source": "a"})
    b, like_b = repo.commit({"source": "b"}), repo.commit({"docs": "words"})
    builder = builder_of()
    seen = [program(builder.build(sha, "", recipe_of("make"))) for sha in (a, b, a, like_b)]
    assert seen == ["a", "b", "a", "b"]


def test_a_broken_build_gives_the_tail_of_its_log(repo, builder_of, recipe_of):
    sha = repo.commit()
    built = builder_of().build(sha, "", recipe_of(r"seq 100000; printf 'no\0\377' >&2; exit 3"))
    assert built.problem == "the build exited with status 3"
    assert built.log.endswith("100000\nno\ufffd")
    assert len(built.log) <= 8000


def test_an_old_artifact_does_not_stand_in_for_a_missing_one(repo, builder_of, recipe_of):
    good, lazy = repo.commit({"build": "mkdir out; touch out/a"}), repo.commit({"build": "true"})
    builder = builder_of()
    assert not builder.build(good, "", recipe_of("sh build")).problem
    assert "did not make out" in builder.build(lazy, "", recipe_of("sh build")).problem


def test_a_commit_is_not_blamed_for_what_another_left_behind(repo, builder_of, recipe_of):
    first = repo.commit({"build": "touch litter"})
    second = repo.commit({"build": "test ! -e litter"})
    builder = builder_of()
    recipe = recipe_of("sh build", artifacts=[])
    assert [builder.build(sha, "", recipe).problem for sha in (first, second)] == ["", ""]


def test_what_a_hung_build_left_is_cleared_away(repo, builder_of, recipe_of):
    hung = repo.commit({"build": "touch half; sleep 600"})
    sound = repo.commit({"build": "true"})
    builder = builder_of()
    stopped = builder.build(hung, "", recipe_of("sh build", artifacts=[], timeout=0.3))
    assert stopped.problem == "the build was stopped after its timeout of 0.3 s"
    built = builder.build(sound, "", recipe_of("sh build", artifacts=[]))
    assert not (built.folder / "half").exists()


def test_submodules_follow_the_commit(tmp_path, repo, builder_of, recipe_of):
    library = Repo(tmp_path / "library")
    first, _ = library.commit({"source": "one"}), library.commit({"source": "two"})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", "../library", "vendor")
    newer = repo.commit()
    repo.git("-C", "vendor", "checkout", first)
    older = repo.commit()
    builder = builder_of()
    recipe = recipe_of("mkdir -p out; cp vendor/source out/program")
    assert [program(builder.build(sha, "", recipe)) for sha in (newer, older)] == ["two", "one"]


def test_a_missing_submodule_breaks_the_build_unless_the_source_is_away(tmp_path, repo, builder_of):
    Repo(tmp_path / "library").commit()
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", "../library", "vendor")
    sha = repo.commit()
    builder = builder_of()
    (tmp_path / "library").rename(tmp_path / "gone")
    assert builder.build(sha, "", None).problem == "the commit could not be checked out"
    repo.folder.rename(tmp_path / "away")
    with pytest.raises(GitError):
        builder.build(sha, "", None)


def test_a_commit_is_fetched_from_a_pull_request_by_a_short_hash(repo, builder_of):
    repo.commit()
    repo.git("switch", "--detach")
    proposed = repo.commit()
    repo.git("update-ref", "refs/pull/7/head", proposed)
    repo.git("switch", "main")
    clone = builder_of().clone
    assert clone.find(proposed) is None
    assert clone.fetch_commit(proposed[:9]) == proposed
    assert clone.fetch_commit("f" * 40) is None


def test_a_timed_build_is_made_anew_in_a_clean_folder(repo, builder_of, recipe_of, builds):
    sha = repo.commit({"source": "one"})
    builder, recipe = builder_of(), recipe_of("mkdir -p out; echo >> left; cp left out/program")
    made = [builder.build(sha, "", recipe, timed=timed) for timed in (False, True, True, False)]
    assert [(built.seconds is None, built.size) for built in made] == [
        (True, 1),
        (False, 1),
        (False, 1),
        (True, 1),
    ]
    assert len(builds()) == 3
