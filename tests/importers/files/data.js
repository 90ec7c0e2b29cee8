window.BENCHMARK_DATA = {
  "entries": {"Toy": [
    {"commit": {"id": "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa", "message": "Commit a\n\nSigned-off-by: dev@example.com", "timestamp": "2026-05-20T09:00:00Z", "author": {"name": "A. Dev", "email": "dev@example.com"}}, "date": 1779267600000, "tool": "customBiggerIsBetter", "benches": [{"name": "gemm/CPU/Default", "unit": "TFLOP/s", "value": -1}, {"name": "gemm/CUDA/Default", "unit": "TFLOP/s", "value": 50.5}]},
    {"commit": {"id": "bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb", "message": "Commit b\n\nSigned-off-by: dev@example.com", "timestamp": "2026-04-01T09:00:00Z", "author": {"name": "A. Dev", "email": "dev@example.com"}}, "date": 1779354000000, "tool": "customBiggerIsBetter", "benches": [{"name": "gemm/CPU/Default", "unit": "TFLOP/s", "value": 0.5}, {"name": "gemm/CUDA/Default", "unit": "TFLOP/s", "value": 51.5}]},
    {"commit": {"id": "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa", "message": "Commit a\n\nSigned-off-by: dev@example.com", "timestamp": "2026-05-20T09:00:00Z", "author": {"name": "A. Dev", "email": "dev@example.com"}}, "date": 1779440400000, "tool": "customBiggerIsBetter", "benches": [{"name": "gemm/CPU/Default", "unit": "TFLOP/s", "value": 0.25}, {"name": "gemm/CUDA/Default", "unit": "TFLOP/s", "value": 49.5}]}
  ]}
}
