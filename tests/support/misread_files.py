"""Files that opwatch 0.1 read otherwise than today's does, by the number of their commits."""

import json

from support.result_files import text


def data_js(entries, tool="go"):
    """Each entry is a list of a name, a value and a unit."""
    runs = [
        {
            "commit": {"id": str(number) * 40, "timestamp": f"2026-05-0{number}T10:00:00Z"},
            "date": 1778000000000 + number,
            "tool": tool,
            "benches": [dict(zip(("name", "value", "unit"), row, strict=True)) for row in benches],
        }
        for number, benches in enumerate(entries, 1)
    ]
    return "window.BENCHMARK_DATA = " + json.dumps({"entries": {"Benchmark": runs}})


def one_name_twice(commits):
    return data_js(
        [("Encode", 120 + n, "ns/op"), ("Encode", 9100, "ns/op")] for n in range(commits)
    )


def compound_unit(commits):
    return data_js([("Parse", 1500 + n, "ns/op\t 1024 B/op")] for n in range(commits))


def google(*names, commit="r1"):
    rows = [{"name": name, "real_time": 41.5, "time_unit": "ns"} for name in names]
    return json.dumps({"context": {"host_name": "lab1", "commit": commit}, "benchmarks": rows})


def min_time(commits):
    return "\n".join(google("BM_copy/min_time:2.000", commit=f"r{n}") for n in range(commits))


def typed_csv(commits):
    rows = (f'r{n},lab1,gemm,"4,096",1.5,ms,true\n' for n in range(commits))
    return "commit,device,name,rows,value,unit,verified\n" + "".join(rows)


def no_card(commits):
    test = {"backends": "CUDA", "gpu_info": "", "n_gpu_layers": 0, "model_type": "toy"}
    test |= {"n_prompt": 512, "n_gen": 0, "avg_ts": 310.0}
    return json.dumps([test | {"build_commit": f"r{n}"} for n in range(commits)])


def failed_check(commits):
    failure = "  MUL(type=f32): [MUL] NMSE = 0.4 > 0.0000001 FAIL\n"
    return text("test-backend-ops.txt").replace("  ADD(", f"{failure}  ADD(") * commits
