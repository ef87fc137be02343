/* Reduces the floating-point types that Rust lacks: long double, and IEEE's of 2 and of 16 bytes. */
#include "common/elements.h"

#include <string.h>

struct __attribute__((packed)) long_double_pair {
    long double value;
    int index;
};

/* Sets each `a` of `into` to `result`, which may use the same element `b` of `from`. Neither is aligned. */
#define EACH(type, result)                                                                         \
    for (size_t at = 0; at + sizeof(type) <= len; at += sizeof(type)) {                            \
        type a, b;                                                                                 \
        memcpy(&a, (char *) into + at, sizeof a);                                                  \
        memcpy(&b, (const char *) from + at, sizeof b);                                            \
        a = result;                                                                                \
        memcpy((char *) into + at, &a, sizeof a);                                                  \
    }

#define FLOAT(real)                                                                                \
    if (is_complex && op == BTL_UCT_OPERATOR_PRODUCT) {                                            \
        typedef struct { real re, im; } both;                                                      \
        EACH(both, ((both){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re}))                 \
    } else {                                                                                       \
        EACH(real, op == BTL_UCT_OPERATOR_SUM       ? a + b                                        \
                   : op == BTL_UCT_OPERATOR_PRODUCT ? a * b                                        \
                   : (op == BTL_UCT_OPERATOR_MIN ? b < a : b > a) ? b : a)                         \
    }

void combine_wide_floats(btl_uct_operator op, btl_uct_element element, size_t size, void *into, const void *from, size_t len)
{
    bool is_complex = element == BTL_UCT_ELEMENT_COMPLEX || element == BTL_UCT_ELEMENT_LONG_DOUBLE_COMPLEX;
    if (element == BTL_UCT_ELEMENT_LONG_DOUBLE_PAIR) {
        bool is_min = op == BTL_UCT_OPERATOR_MIN_LOCATION;
        EACH(struct long_double_pair, (a.value == b.value ? b.index < a.index : is_min ? b.value < a.value : b.value > a.value) ? b : a)
    } else if (element == BTL_UCT_ELEMENT_LONG_DOUBLE || element == BTL_UCT_ELEMENT_LONG_DOUBLE_COMPLEX) {
        FLOAT(long double)
    } else if (size >= 16) {
        FLOAT(_Float128)
    } else {
#ifdef __FLT16_MAX__
        FLOAT(_Float16)
#endif
    }
}
