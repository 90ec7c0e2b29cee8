import pytest

from opwatch_agent.errors import AgentError
from opwatch_agent.watch.config import read_watch_file

TOP = 'project = "ggml"\nrepo = "https://example.invalid/ggml"\n'
BENCH = '[[bench]]\nname = "decode"\ncommand = "./bench"\n'


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, encoding="utf-8"):
        (tmp_path / "watch.toml").write_bytes(text.encode(encoding))
        return read_watch_file(tmp_path / "watch.toml")

    return write_and_read


@pytest.mark.parametrize(
    ("build", "variants", "commands"),
    [
        ("", [""], []),
        ('build = "make"\n', [""], ["make"]),
        ('[build]\ncommand = "make"\nenv = {JOBS = 4}\n', [""], ["make"]),
        (
            '[build.gcc]\ncommand = "a"\n[build.clang]\ncommand = "b"\n',
            ["gcc", "clang"],
            ["a", "b"],
        ),
    ],
)
def test_builds_may_be_none_one_or_several(read, build, variants, commands):
    watch = read(TOP + build + BENCH)
    assert watch.variants(watch.bench[0]) == variants
    assert [recipe.command for recipe in watch.build.values()] == commands


def test_a_byte_order_mark_and_crlf_change_nothing(read):
    assert read((TOP + BENCH).replace("\n", "\r\n"), "utf-8-sig") == read(TOP + BENCH)


@pytest.mark.parametrize("repo", ["git@example.invalid:a/b.git", "ssh://example.invalid/b"])
def test_an_address_stays_as_it_is(read, repo):
    assert read(f'project = "p"\nrepo = "{repo}"\n{BENCH}').repo == repo


def test_a_local_repo_is_found_from_the_watch_file(read, tmp_path):
    assert read(f'project = "p"\nrepo = "src/a:b"\n{BENCH}').repo == str(tmp_path / "src/a:b")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TOP + "evry = 5\n" + BENCH, "evry: unknown key; did you mean `every`?"),
        (TOP + "every = 0\n" + BENCH, "every: Input should be greater than or equal to 1"),
        (TOP + 'cache = "lots"\n' + BENCH, "cache: "),
        (TOP + "pull_requests = true\n" + BENCH, "pull_requests: Input should be 'never' or"),
        (TOP + BENCH + "every = 5\n", "bench[1].every: belongs at the top of the file"),
        (TOP + BENCH + 'device = "a"\n', "bench[1].device: unknown key; did you mean `devices`?"),
        (TOP + BENCH + 'suite = "ops"\n', "bench[1]: needs either `suite` or `command`"),
        (TOP + BENCH + 'python = "python3"\n', "bench[1]: `python` goes with `path`"),
        (TOP + BENCH + 'metrics = ["heat"]\n', "bench[1].metrics[1]: Input should be 'memory'"),
        (TOP + '[[bench]]\nname = "b"\npath = "../b"\n', "bench[1].path: must be a file or folder"),
        (TOP + '[build]\ncommand = "make"\nmetrics = "size"\n' + BENCH, "needs `artifacts`"),
        (TOP + BENCH + 'lib = "bin"\n', "bench[1]: `lib` goes with `suite`"),
        (TOP + BENCH + 'build = "cuda"\n', "bench[1].build: there is no [build.cuda]"),
        (TOP + BENCH + BENCH, "bench[2].name: another bench is already called 'decode'"),
        (TOP + BENCH.replace("[[bench]]", "[bench]"), "bench: write each bench as [[bench]]"),
        (TOP + "[build.cuda]\ntimeout = 5\n" + BENCH, "build.cuda.command: is required"),
        (TOP + 'build = " "\n' + BENCH, "build.command: must not be blank"),
        (TOP + '[build]\ncommand = "a"\nartifacts = [".."]\n' + BENCH, "build.artifacts[1]: must"),
        (TOP, "bench: is required"),
        (BENCH, "project: is required"),
        (TOP + "every = \n", "is not valid TOML: Invalid value (at line 3"),
    ],
)
def test_a_mistake_is_reported_with_its_key(read, text, message):
    with pytest.raises(AgentError) as raised:
        read(text)
    assert message in str(raised.value)


def test_utf_16_is_named_as_the_cause(read):
    with pytest.raises(AgentError, match="not UTF-8"):
        read(TOP + BENCH, "utf-16")
