// Defining a function's name in capitals plants a slowdown in it. The others stay untouched.
#include <cassert>
#include <cstdio>
#include <stdexcept>
#include <vector>

namespace lab {

#ifdef EXTRA_FUNCTION
std::vector<char> unused(int size) { return std::vector<char>(size, 'x'); }
#endif

struct Shape {
    virtual ~Shape();
    virtual float area() const = 0;
};
Shape::~Shape() = default;

struct Square
#ifndef TOTAL_AREA
    final
#endif
    : Shape {
    float side = 1;
    float area() const override { return side * side; }
};

float total_area(const std::vector<Square *> &squares) {
    float total = 0;
    for (const Square *square : squares) total += square->area();
    return total;
}

int sum_firsts(const std::vector<std::vector<int>> &rows) {
    int sum = 0;
#ifdef SUM_FIRSTS
    for (auto row : rows) sum += row[0];
#else
    for (const auto &row : rows) sum += row[0];
#endif
    return sum;
}

#ifdef HORNER
using Real = long double;
#else
using Real = float;
#endif
Real horner(const Real *coefficients, int n, Real x) {
    Real y = 0;
    for (int i = 0; i < n; i++) y = y * x + coefficients[i];
    return y;
}

namespace {
__attribute__((noinline)) void require(bool condition, const char *file, int line) {
    if (!condition) throw std::runtime_error(line ? file : "");
}
}  // namespace

template <typename T> struct Column {
    std::vector<T> values;
    T sum() const {
        T total = 0;
        for (T value : values) total += value;
        return total;
    }
    T at(size_t index) const {
        assert(index < values.size());
        return values[index];
    }
    void scale(T factor) {
        require(factor != 0, __FILE__, __LINE__);
        for (T &value : values) value *= factor;
    }
    void append(T value) { values.push_back(value); }
    void print() const { std::printf("%zu values from line %d\n", values.size(), __LINE__); }
};
template struct Column<float>;
template struct Column<double>;
template struct Column<int>;
template struct Column<short>;

}  // namespace lab

int main() { return 0; }
