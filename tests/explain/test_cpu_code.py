"""What counts as a change in code for the CPU, beyond the corpus."""

import subprocess

import pytest

from opwatch_agent.explain.names import short_name
from support.builds import Toolchain, explain

LOOP = "void add(int *restrict a, int *restrict b, int n) { while (n--) a[n] += b[n] * 3; }\n"
ASSEMBLY = ".intel_syntax noprefix\n.globl f\n.type f, @function\nf:\n{}\nret\n.size f, .-f\n"


def texts(old, new):
    return [clue.text for clue in explain(old, new).clues]


@pytest.mark.parametrize(
    ("code", "changed"),
    [
        ("mov rcx, [rdi]; mov r9, [rsi]; imul rcx, r9; add rcx, r9; mov [rdi], rcx", False),
        ("nop; mov rax, [rdi]; mov rdx, [rsi]; imul rax, rdx; add rax, rdx; mov [rdi], rax", False),
        ("mov rax, [rdi]; mov rdx, [rsi]; imul rax, rdx; add rax, rax; mov [rdi], rax", True),
        ("mov rax, [rdi]; mov rdx, [rsi+8]; imul rax, rdx; add rax, rdx; mov [rdi], rax", True),
    ],
)
def test_registers_names_are_no_change_but_what_feeds_what_is(compile_c, code, changed):
    base = "mov rax, [rdi]; mov rdx, [rsi]; imul rax, rdx; add rax, rdx; mov [rdi], rax"
    old, new = (
        compile_c(name, ASSEMBLY.format(text), "gcc -c", "assembler")
        for name, text in (("old.o", base), ("new.o", code))
    )
    assert bool(explain(old, new).functions) == changed


def test_a_lost_flag_is_named_after_the_function_that_it_changed(compile_c):
    old = compile_c("old.so", LOOP, "gcc -O3 -g -mavx2 -shared")
    new = compile_c("new.so", LOOP, "gcc -O3 -g -shared")
    function, flags = texts(old, new)
    assert function.startswith("add has no instructions that are 256 or 512 bits wide where it had")
    assert flags == "new.so is no longer compiled with -mavx2."


def test_a_flag_that_changes_no_code_gives_no_clue(compile_c):
    old = compile_c("old.so", LOOP, "gcc -O2 -g -shared")
    assert texts(old, compile_c("new.so", LOOP, "gcc -O2 -g -fno-math-errno -shared")) == []


def test_another_compiler_and_another_library_are_named(compile_c):
    old = compile_c("old.so", LOOP, "gcc -O2 -shared")
    new = compile_c("new.so", LOOP, "clang -O2 -shared -Wl,--no-as-needed -lm")
    clues = {clue.kind: clue.text for clue in explain(old, new).clues}
    assert "by clang" in clues["compiler"]
    assert "instead of gcc" in clues["compiler"]
    assert "libm.so.6" in clues["libraries"]


def test_a_lost_vector_call_is_named(compile_c):
    source = "#include <math.h>\nvoid row(float *x, int n) { while (n--) *x = expf(*x), x++; }"
    old = compile_c("old.so", source, "gcc -O3 -ffast-math -mavx2 -shared -fPIC")
    [clue] = texts(old, compile_c("new.so", source, "gcc -O3 -mavx2 -shared -fPIC"))
    assert clue.startswith("row no longer calls _ZGV")
    assert ", and has no instructions that are 256 or 512 bits wide" in clue


def test_debug_information_tells_what_is_no_longer_inlined(compile_c):
    source = """{} static int step(int x) {{ return x * 7 + 1; }}
    int walk(int x, int n) {{ while (n--) x = step(x); return x; }}"""
    old = compile_c("old.so", source.format(""), "gcc -O2 -g -shared")
    new = compile_c("new.so", source.format("__attribute__((noinline))"), "gcc -O2 -g -shared")
    assert texts(old, new) == ["walk no longer inlines step, but calls it in a loop."]


@pytest.mark.parametrize("compiler", ["gcc", "aarch64-linux-gnu-gcc"])
@pytest.mark.parametrize(
    ("source", "clue"),
    [
        (
            "double f(double x) { return x * @.37; }",
            "f differs only in constants: 1.37 became 4.37.",
        ),
        ("int rounds = @00; int f(void) { return rounds; }", "rounds starts at 400 where it"),
        (
            "void *get(int, char *, int); void *f(void) { return get(@000, __FILE__, __LINE__); }",
            "f differs only in constants: 1,000 became 4,000.",
        ),
    ],
)
def test_a_changed_number_is_found_wherever_it_is_kept(compile_c, compiler, source, clue):
    old, new = (
        compile_c(
            f"{digit}.so",
            f'#line {digit}0 "k.c"\n' + source.replace("@", digit),
            f"{compiler} -O2 -shared -fPIC -fvisibility=protected",
        )
        for digit in "14"
    )
    [text] = texts(old, new)
    assert clue in text


def test_an_archives_members_may_share_names_and_trade_places(compile_c, tmp_path):
    unit = """__attribute__((noinline)) static float step(float x, float y) {{ return x {} y; }}
    float {}(float x) {{ return step(x, x + 2) + 1; }}"""
    add, multiply, divide = (
        compile_c(f"{number}.o", unit.format(operator, name), "gcc -O2 -c")
        for number, (operator, name) in enumerate([("+", "f"), ("*", "g"), ("/", "g")])
    )
    subprocess.run(["ar", "rcs", tmp_path / "old.a", add, multiply], check=True)
    subprocess.run(["ar", "rcs", tmp_path / "new.a", divide, add], check=True)
    explanation = explain(tmp_path / "old.a", tmp_path / "new.a")
    assert [clue.text for clue in explanation.clues] == ["step has 1 division where it had none."]
    assert explanation.unchanged == 3


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", "aarch64-linux-gnu-gcc"])
def test_the_order_of_functions_and_variables_is_no_change(compiler, tmp_path):
    toolchain = Toolchain("kernels.c", f"{compiler} -O2 -ffunction-sections -fdata-sections")
    new = toolchain.build(tmp_path / "new", "-Wl,--sort-section=name", "-Wl,-z,now")
    assert explain(toolchain.build(tmp_path / "old"), new).functions == []


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("void ns::gemm<float, 4>(float const*, void (*)(int))", "ns::gemm<float, 4>"),
        ("(anonymous namespace)::Tile::sum() const", "Tile::sum"),
        ("operator new(unsigned long)", "operator new"),
        ("f(int)._omp_fn", "f._omp_fn"),
        (
            "run(int)::{lambda(int)#1}::operator()(int) const",
            "run(int)::{lambda(int)#1}::operator()",
        ),
        (f"void k<{'Shape<1, 2>, ' * 20}int>(int)", "k<…>"),
    ],
)
def test_a_sentence_has_the_short_name(name, short):
    assert short_name(name) == short


def test_a_float_constant_is_shown_as_it_was_written(compile_c):
    old, new = (
        compile_c(f"{name}.so", f"float f(float x) {{ return x * {value}f; }}", "gcc -O2 -shared")
        for name, value in (("old", "1e-5"), ("new", "0.1"))
    )
    assert texts(old, new) == ["f differs only in constants: 1e-05 became 0.1."]


def test_a_scalar_choice_is_no_vector_instruction(compile_c):
    packed = "vmulps xmm1, xmm1, xmm0; vcmpltps xmm2, xmm3, xmm1; vaddps xmm0, xmm1, xmm2"
    scalar = "vmulss xmm1, xmm1, xmm0; vcmpltss xmm2, xmm3, xmm1; vblendvps xmm0, xmm3, xmm1, xmm2"
    old, new = (
        compile_c(name, ASSEMBLY.format(text), "gcc -c", "assembler")
        for name, text in (("old.o", packed), ("new.o", scalar))
    )
    assert "has no 128-bit vector instructions where it had 3" in texts(old, new)[0]
