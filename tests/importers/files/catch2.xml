<?xml version="1.0" encoding="UTF-8"?>
<Catch2TestRun name="toy" catch2-version="3.16.0">
  <TestCase name="Copies" filename="toy.cpp" line="5">
    <Section name="strided" filename="toy.cpp" line="6">
      <BenchmarkResults name="size 100 200" samples="100" iterations="1">
        <mean value="2e+06" lowerBound="1.75e+06" upperBound="2.25e+06" ci="0.95"/>
        <standardDeviation value="250000" lowerBound="125000" upperBound="500000" ci="0.95"/>
      </BenchmarkResults>
      <BenchmarkResults name="kernels::blocked::matrix_multiply&lt;float, 128>/4096 with a name that wraps" samples="100" iterations="1">
        <mean value="2.5e+08" lowerBound="2.4e+08" upperBound="2.6e+08" ci="0.95"/>
        <standardDeviation value="4e+06" lowerBound="2e+06" upperBound="8e+06" ci="0.95"/>
      </BenchmarkResults>
      <BenchmarkResults name="on a card">
        <failed message="no card"/>
      </BenchmarkResults>
    </Section>
  </TestCase>
</Catch2TestRun>
