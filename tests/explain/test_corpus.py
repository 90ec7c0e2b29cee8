"""Each planted cause comes first with the right kind of clue, and harmless pairs give none."""

import functools

import pytest

from support.builds import Toolchain, explain, renaming

# By source and function, the kinds of clue that describe what is planted there.
PLANTED = {
    "kernels.c": {
        "apply_gain": {"vector_width", "memory_accesses"},
        "normalise": {"division"},
        "blend": {"precision"},
        "hash_all": {"inlining"},
        "bucket": {"division"},
        # AArch64 calls a helper that picks the atomic instruction at run time.
        "record_events": {"atomics", "calls", "inlining"},
        "cube": {"calls", "vector_width"},
        "sum_bytes": {"spills", "vector_width"},
        "refine": {"constants"},
        "count_spaces": {"calls"},
    },
    "kernels.cpp": {
        "total_area": {"calls"},
        "sum_firsts": {"calls", "vector_width"},
        "horner": {"precision", "calls"},
    },
    "kernels.cu": {
        "gemm_tile": {"spills"},
        "gather_rows": {"load_kind"},
        "copy_four": {"load_width"},
        "reverse_block": {"shared_memory"},
        "smooth": {"precision"},
        "rescale": {"division"},
        "multiply_tile": {"tensor_cores"},
    },
    "kernels.cl": {"reverse_block": {"shared_memory"}, "pick": {"spills"}},
}
QUICK = Toolchain("kernels.c", "gcc -O3 -shared -fPIC")
TOOLCHAINS = [
    QUICK,
    Toolchain("kernels.c", "gcc -O3 -g -march=x86-64-v4 -no-pie -fno-pie"),
    Toolchain("kernels.c", "gcc -O3 -march=x86-64-v3 -c -ffunction-sections"),
    Toolchain("kernels.c", "gcc -Os -flto -shared -fPIC"),
    Toolchain("kernels.c", "clang -O2 -fuse-ld=lld -fno-plt"),
    Toolchain("kernels.c", "aarch64-linux-gnu-gcc -O3"),
    Toolchain("kernels.c", "aarch64-linux-gnu-gcc -O3 -fPIC -c"),
    Toolchain("kernels.cpp", "g++ -O2 -shared -fPIC"),
    Toolchain("kernels.cpp", "clang++ -O2 -g -c"),
    Toolchain("kernels.cpp", "aarch64-linux-gnu-g++ -O2"),
    Toolchain("kernels.cu", "nvrtc sm_75"),
    Toolchain("kernels.cu", "nvrtc sm_90"),
    Toolchain("kernels.cl", "clang -O2 -target amdgcn-amd-amdhsa -mcpu=gfx90a -nogpulib"),
]
# The flags and the edit of the new build, which is also made in another folder.
HARMLESS = {
    "another folder": ([], str),
    "moved lines": ([], lambda text: "\n" * 300 + text.replace("\n\n", "\n\n// A remark.\n")),
    "other names": (
        [],
        renaming(weights="gains", by_value="ascending", sum="tally", biased="plus"),
    ),
    "another message": ([], lambda text: text.replace("out of memory at", "no memory is left:")),
    "an unused function": (["-DEXTRA_FUNCTION"], str),
    "debug information": (["-g", "-Wall", "-w"], str),
}


def toolchains():
    for toolchain in TOOLCHAINS:
        yield toolchain, [] if toolchain is QUICK else [pytest.mark.slow]


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    return functools.cache(lambda toolchain: toolchain.build(tmp_path_factory.mktemp("old")))


@pytest.mark.parametrize(
    ("toolchain", "function"),
    [
        pytest.param(toolchain, function, marks=marks, id=f"{function}, {toolchain}")
        for toolchain, marks in toolchains()
        for function in PLANTED[toolchain.source]
    ],
)
def test_the_planted_function_comes_first(toolchain, function, baseline, tmp_path):
    explanation = explain(baseline(toolchain), toolchain.build(tmp_path, f"-D{function.upper()}"))
    clue = explanation.clues[0]
    assert function in clue.function
    assert clue.function == explanation.functions[0].name
    assert clue.kind in PLANTED[toolchain.source][function], clue.text
    assert [other.text for other in explanation.clues[1:] if other.function] == []
    assert explanation.unchanged >= (2 if toolchain.source == "kernels.cl" else 20)
    assert explanation.warnings == []


@pytest.mark.parametrize(
    ("toolchain", "change"),
    [
        pytest.param(toolchain, change, marks=marks, id=f"{change}, {toolchain}")
        for toolchain, marks in toolchains()
        for change in HARMLESS
    ],
)
def test_a_harmless_change_gives_no_clue(toolchain, change, baseline, tmp_path):
    flags, edit = HARMLESS[change]
    new = toolchain.build(tmp_path / "a much longer name than before", *flags, edit=edit)
    explanation = explain(baseline(toolchain), new)
    assert [clue.text for clue in explanation.clues] == []
    assert [function.name for function in explanation.functions if function.change != "added"] == []
    assert explanation.unchanged
    assert explanation.warnings == []


@pytest.mark.slow
@pytest.mark.parametrize("change", HARMLESS)
@pytest.mark.parametrize(
    "toolchain",
    [
        Toolchain("kernels.c", "gcc -O3 -s -shared -fPIC -fvisibility=hidden"),
        Toolchain("kernels.cpp", "aarch64-linux-gnu-g++ -O2 -s"),
    ],
    ids=str,
)
def test_a_harmless_change_of_a_stripped_file_gives_no_clue(toolchain, change, baseline, tmp_path):
    flags, edit = HARMLESS[change]
    explanation = explain(baseline(toolchain), toolchain.build(tmp_path, *flags, edit=edit))
    assert explanation.clues == []
    assert explanation.unchanged >= 20
