"""One update of some weights from their gradient: by momentum, by Nesterov's method, or by Adam.

Kingma and Ba, "Adam: a method for stochastic optimization" (2015).
"""

from cython cimport floating
from sprylearn._kernels.common.simd cimport (
    Vec, absolute, first, lane_sum, lanes, load, multiply_add, splat, square_root, store, where_less,
)

cdef enum UpdateRule:
    GRADIENT, MOMENTUM, NESTEROV, ADAM

ctypedef struct Optimizer:
    UpdateRule rule
    double gradient_scale, rate, decay, second_decay, epsilon  # gradient_scale is 1 / the batch's total weight


cdef inline Vec[floating] flush_to_zero(Vec[floating] x, floating min_magnitude) noexcept nogil:
    return where_less(absolute(x), splat(min_magnitude), splat(<floating>0), x)


cdef inline double apply_update(
    const Optimizer* optimizer, floating* weights, Py_ssize_t size, Py_ssize_t spacing, floating alpha
) noexcept nogil:
    """Add the L2 term to the gradient, and update the weights. Return their sum of squares before the update.

    The gradient and its first and second moments follow the weights, at intervals of `spacing` items.
    """
    cdef floating* gradient = weights + spacing
    cdef floating* velocity = gradient + spacing
    cdef floating* second_moment = velocity + spacing
    # The moments of an inactive unit decay without limit, and subnormal numbers are slow.
    cdef floating min_magnitude = 1e-16 if sizeof(floating) == 4 else 1e-150
    cdef Vec[floating] rate = splat(<floating>optimizer.rate), beta_1 = splat(<floating>optimizer.decay), w, g, v, p
    cdef Vec[floating] gradient_scale = splat(<floating>optimizer.gradient_scale), squares = splat(<floating>0)
    cdef Vec[floating] one_minus_beta_1 = splat(
        <floating>(1 - optimizer.decay)
    ), epsilon = splat(<floating>optimizer.epsilon)
    cdef Vec[floating] beta_2 = splat(<floating>optimizer.second_decay)
    cdef Vec[floating] one_minus_beta_2 = splat(<floating>(1 - optimizer.second_decay))
    cdef Py_ssize_t j, width = lanes(<const floating*>weights)
    cdef UpdateRule rule = optimizer.rule
    for j from 0 <= j < size by width:
        w = load(weights + j)
        squares = multiply_add(w, w, squares)
        g = flush_to_zero(multiply_add(w, splat(alpha), load(gradient + j)) * gradient_scale, min_magnitude)
        if rule == GRADIENT:
            store(gradient + j, g)
            continue
        if rule == ADAM:
            v = flush_to_zero(beta_1 * load(velocity + j) + one_minus_beta_1 * g, min_magnitude)
            p = flush_to_zero(
                beta_2 * load(second_moment + j) + one_minus_beta_2 * g * g,
                <floating>(min_magnitude * min_magnitude * 1e-5),
            )
            store(second_moment + j, p)
            w = w - rate * v / (square_root(p) + epsilon) + (p - p)  # p - p turns an overflow into NaN
        else:
            v = flush_to_zero(beta_1 * load(velocity + j) - rate * g, <floating>(min_magnitude * min_magnitude))
            w = w + (beta_1 * v - rate * g if rule == NESTEROV else v)
        store(velocity + j, v)
        store(weights + j, w)
    return first(lane_sum(squares))
