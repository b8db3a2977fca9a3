"""Forward pass, back-propagation and weight updates of a fully connected network.

After Rumelhart, Hinton and Williams (1986).
A batch has two phases. First, the threads partition its rows and run the forward and backward passes. Then they
partition the weights, sum each weight's gradient over the whole batch, and update it. For a small network, the gradient
is cheaper to move between cores than the activations, so each half of the batch sums its own gradient in the first
phase. The order of summation does not depend on the thread count, so neither does the result.
"""

cimport cython
cimport numpy as cnp
from cython cimport floating
from libc.math cimport exp, fabs, log, log1p, pow, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset
from libcpp.vector cimport vector
from sprylearn._kernels.common.arrays cimport array_data, new_aligned, new_matrix, new_vector
from sprylearn._kernels.common.matrix_view cimport Rows, RowsView, prefetch_row
from sprylearn._kernels.common.softmax cimport decay, sigmoid, softmax
from sprylearn._kernels.common.gemm cimport Strides, multiply
from sprylearn._kernels.mlp.optimizer cimport ADAM, GRADIENT, Optimizer, UpdateRule, apply_update
from sprylearn._kernels.common.parallel cimport ceil_divide, round_up, run_tasks
from sprylearn._kernels.common.simd cimport (
    VECTOR_BYTES, Vec, absolute, lanes, load, maximum, multiply_add, splat, store, where_less,
)

cnp.import_array()

cdef enum Activation:
    IDENTITY, LOGISTIC, TANH, RELU, SOFTMAX, EXP

cdef enum:
    BLOCK_ROWS = 48  # maximum number of rows that pass through the layers together
    MAX_SMALL_NETWORK_SIZE = 1 << 14
    TERMS_PER_PANEL = 128  # terms of a product summed at a time, which keeps a panel in L1

cdef tuple ACTIVATIONS = ("identity", "logistic", "tanh", "relu", "softmax", "exp")
cdef tuple UPDATE_RULES = ("gradient", "momentum", "nesterov", "adam")

# Offsets are in items. A layer's weight matrix has a row for each input, followed by a row of biases.
ctypedef struct Layer:
    Py_ssize_t inputs, outputs, input_stride, stride
    Py_ssize_t weights, transposed  # in the parameters
    Py_ssize_t input_values, output_values, deltas  # in the workspace, for each row that it holds

ctypedef struct WeightSlice:  # consecutive rows of one layer's weight matrix
    Py_ssize_t layer, row_start, row_stop
    double sum_of_squares

ctypedef struct NetworkJob:
    const Layer* layers
    Py_ssize_t count, size  # of layers, and of parameters
    bint is_float32
    Activation hidden_activation, output_activation
    void* parameters  # then their gradient, first and second moments, a second gradient, and transposes
    bint is_batch_split  # each half of the batch has a gradient
    void* workspace
    Py_ssize_t capacity  # rows in the workspace
    RowsView X
    const int64_t* order  # the batch's rows
    Py_ssize_t rows, block, task_rows  # a task of a prediction has `task_rows` rows
    const int64_t* codes
    const double* targets
    const double* weights
    double* losses  # of each row
    void* out
    WeightSlice* slices
    Optimizer optimizer
    double alpha


cdef void multiply_matrices(
    floating* out, const floating* start, const floating* left, const floating* right, Strides by, Py_ssize_t rows,
    Py_ssize_t columns, Py_ssize_t depth,
) noexcept nogil:
    cdef Py_ssize_t done = 0, panel_depth = ceil_divide(depth, ceil_divide(depth, TERMS_PER_PANEL))
    while done < depth:
        multiply(
            out, start, left + done * by.left_depth, right + done * by.right, by, rows, columns,
            min(panel_depth, depth - done), NULL,
        )
        start, by.start, done = out, by.out, done + panel_depth


cdef inline void add_multiple(floating* out, const floating* row, floating factor, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t j, width = lanes(row)
    for j from 0 <= j < size by width:
        store(out + j, multiply_add(splat(factor), load(row + j), load(out + j)))


cdef void activate(Activation kind, floating* values, Py_ssize_t size) noexcept nogil:
    cdef Vec[floating] zero = splat(<floating>0), one = splat(<floating>1), x, exp_term
    cdef Py_ssize_t j, width = lanes(<const floating*>values)
    if kind == RELU:
        for j from 0 <= j < size by width:
            store(values + j, maximum(zero, load(values + j)))
    elif kind == LOGISTIC:
        for j from 0 <= j < size by width:
            store(values + j, sigmoid(load(values + j)))
    elif kind == TANH:
        for j from 0 <= j < size by width:
            x = load(values + j)
            exp_term = decay(splat(<floating>-2) * absolute(x))
            store(values + j, where_less(x, zero, exp_term - one, one - exp_term) / (one + exp_term))
    elif kind == EXP:
        for j in range(size):
            values[j] = <floating>exp(values[j])


cdef inline void apply_activation_derivative(
    Activation kind, const floating* values, floating* deltas, Py_ssize_t size
) noexcept nogil:
    cdef Vec[floating] zero = splat(<floating>0), one = splat(<floating>1), x
    cdef Py_ssize_t j, width = lanes(values)
    for j from 0 <= j < size by width:
        x = load(values + j)
        if kind == RELU:
            store(deltas + j, where_less(zero, x, load(deltas + j), zero))
        elif kind == LOGISTIC:
            store(deltas + j, load(deltas + j) * x * (one - x))
        elif kind == TANH:
            store(deltas + j, load(deltas + j) * (one - x * x))


cdef inline floating* get_workspace_row(
    const NetworkJob* job, floating* workspace, Py_ssize_t offset, Py_ssize_t stride, Py_ssize_t slot
) noexcept nogil:
    return workspace + offset * job.capacity + slot * stride


cdef floating* run_forward_pass(
    const NetworkJob* job, Py_ssize_t start, Py_ssize_t count, Py_ssize_t slot, floating* workspace
) noexcept nogil:
    """Run the forward pass for `count` rows of the batch, and return the output layer's pre-activations."""
    cdef const RowsView* X = &job.X
    cdef const floating* weights
    cdef floating* input_values
    cdef floating* output_values = NULL
    cdef Layer layer
    cdef Py_ssize_t layer_index, i, j, row
    for layer_index in range(job.count):
        layer = job.layers[layer_index]
        weights = <const floating*>job.parameters + layer.weights
        input_values = get_workspace_row(job, workspace, layer.input_values, layer.input_stride, slot)
        output_values = get_workspace_row(job, workspace, layer.output_values, layer.stride, slot)
        for i in range(count if layer_index == 0 else 0):
            row = start + i if job.order == NULL else job.order[start + i]
            if X.starts != NULL:
                memcpy(output_values + i * layer.stride, weights + X.d * layer.stride, layer.stride * sizeof(floating))
                for j in range(X.starts[row], X.starts[row + 1]):
                    add_multiple(
                        output_values + i * layer.stride, weights + X.columns[j] * layer.stride,
                        <floating>(<const double*>X.values)[j], layer.stride,
                    )
            elif X.single:
                for j in range(X.d):
                    input_values[i * layer.input_stride + j] = (<const float*>X.values)[row * X.d + j]
            else:
                for j in range(X.d):
                    input_values[i * layer.input_stride + j] = <floating>(<const double*>X.values)[row * X.d + j]
        if layer_index > 0 or X.starts == NULL:
            multiply_matrices(
                output_values, weights + layer.inputs * layer.stride, <const floating*>input_values, weights,
                Strides(layer.stride, 0, layer.input_stride, 1, layer.stride), count, layer.stride, layer.inputs,
            )
        if layer_index < job.count - 1:
            activate(job.hidden_activation, output_values, count * layer.stride)
    return output_values


cdef void compute_output_loss(
    const NetworkJob* job, Py_ssize_t start, Py_ssize_t count, floating* values, floating* deltas
) noexcept nogil:
    """Record each row's loss, and write its derivatives with respect to the output pre-activations `values`."""
    cdef Py_ssize_t k = job.layers[job.count - 1].outputs, stride = job.layers[job.count - 1].stride, i, c, row
    cdef floating max_scores[BLOCK_ROWS]
    cdef floating totals[BLOCK_ROWS]
    cdef double loss, weight, z, y, delta
    if job.output_activation == SOFTMAX:
        memcpy(deltas, values, count * stride * sizeof(floating))
        softmax(deltas, count, k, stride, &max_scores[0], &totals[0])
    for i in range(count):
        row = job.order[start + i]
        weight, loss = 1 if job.weights == NULL else job.weights[row], 0
        if job.output_activation == SOFTMAX:
            loss = (max_scores[i] - values[job.codes[row]]) + log(totals[i])
            deltas[job.codes[row]] -= 1
            for c in range(k if weight != 1 else 0):
                deltas[c] *= <floating>weight
        else:
            for c in range(k):
                z, y = values[c], job.targets[row * k + c]
                if job.output_activation == LOGISTIC:
                    delta = exp(-fabs(z))
                    loss += max(z, 0.0) - y * z + log1p(delta)
                    delta = (delta if z < 0 else 1) / (1 + delta) - y
                elif job.output_activation == EXP:
                    delta = exp(z) - y
                    loss += delta + (y * (log(y) - z) if y > 0 else 0)
                else:
                    delta = z - y
                    loss += delta * delta / (2 * k)
                deltas[c] = <floating>(delta * weight)
        job.losses[start + i] = loss * weight
        values, deltas = values + stride, deltas + stride


cdef void backpropagate(
    const NetworkJob* job, Py_ssize_t start, Py_ssize_t count, Py_ssize_t slot, floating* workspace
) noexcept nogil:
    """Run the forward and backward passes for `count` rows, leaving each layer's deltas in the workspace."""
    cdef Py_ssize_t layer_index, i
    cdef Layer layer = job.layers[job.count - 1]
    cdef floating* deltas = get_workspace_row(job, workspace, layer.deltas, layer.stride, slot)
    cdef floating* input_deltas
    for i in range(count if job.X.starts == NULL else 0):
        prefetch_row(&job.X, job.order[start + i])
    compute_output_loss(job, start, count, run_forward_pass(job, start, count, slot, workspace), deltas)
    for layer_index in range(job.count - 1, 0, -1):
        layer = job.layers[layer_index]
        input_deltas = get_workspace_row(job, workspace, job.layers[layer_index - 1].deltas, layer.input_stride, slot)
        multiply_matrices(
            input_deltas, <const floating*>NULL, <const floating*>deltas,
            <const floating*>job.parameters + layer.transposed,
            Strides(layer.input_stride, 0, layer.stride, 1, layer.input_stride), count, layer.input_stride,
            layer.outputs,
        )
        apply_activation_derivative(
            job.hidden_activation,
            <const floating*>get_workspace_row(job, workspace, layer.input_values, layer.input_stride, slot),
            input_deltas,
            count * layer.input_stride,
        )
        deltas = input_deltas


cdef void sum_gradient(
    const NetworkJob* job, WeightSlice weight_slice, Py_ssize_t slot, Py_ssize_t count, floating* gradient,
    bint overwrite,
) noexcept nogil:
    """Add the gradient of some weights, or of the biases, over `count` rows of the workspace."""
    cdef Layer layer = job.layers[weight_slice.layer]
    cdef floating* workspace = <floating*>job.workspace
    cdef const floating* left = get_workspace_row(
        job, workspace, layer.input_values, layer.input_stride, slot
    ) + weight_slice.row_start
    cdef Strides by = Strides(layer.stride, layer.stride, 1, layer.input_stride, layer.stride)
    cdef const floating* start = NULL
    cdef floating one = 1
    gradient += layer.weights + weight_slice.row_start * layer.stride
    if not overwrite:
        start = gradient
    if weight_slice.row_start == layer.inputs:
        left, by.left_depth = &one, 0
    multiply_matrices(
        gradient, start, left, <const floating*>get_workspace_row(job, workspace, layer.deltas, layer.stride, slot), by,
        weight_slice.row_stop - weight_slice.row_start, layer.stride, count,
    )


cdef inline void backpropagate_rows(
    const NetworkJob* job, Py_ssize_t task, int thread, floating* workspace
) noexcept nogil:
    cdef Py_ssize_t start = task * job.block, stop = min(start + job.block, job.rows), count, layer_index, inputs
    cdef floating* gradient = <floating*>job.parameters + (4 if task else 1) * job.size
    if not job.is_batch_split:
        backpropagate(job, start, stop - start, start, workspace)
        return
    while start < stop:
        count = min(round_up(ceil_divide(stop - start, ceil_divide(stop - start, BLOCK_ROWS)), 4), stop - start)
        backpropagate(job, start, count, thread * BLOCK_ROWS, workspace)
        for layer_index in range(job.count):
            inputs = job.layers[layer_index].inputs
            sum_gradient(
                job, WeightSlice(layer_index, 0, inputs, 0), thread * BLOCK_ROWS, count, gradient,
                start == task * job.block,
            )
            sum_gradient(
                job, WeightSlice(layer_index, inputs, inputs + 1, 0), thread * BLOCK_ROWS, count, gradient,
                start == task * job.block,
            )
        start += count


cdef void backpropagate_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef NetworkJob* job = <NetworkJob*>context
    if job.is_float32:
        backpropagate_rows(job, task, thread, <float*>job.workspace)
    else:
        backpropagate_rows(job, task, thread, <double*>job.workspace)


cdef inline void transpose_weights(
    Layer layer, Py_ssize_t row_start, Py_ssize_t row_stop, floating* parameters
) noexcept nogil:
    cdef Py_ssize_t i, j
    for j in range(layer.outputs):
        for i in range(row_start, row_stop):
            parameters[layer.transposed + j * layer.input_stride + i] = parameters[layer.weights + i * layer.stride + j]


cdef inline void update_slice(const NetworkJob* job, WeightSlice* weight_slice, floating* parameters) noexcept nogil:
    cdef Layer layer = job.layers[weight_slice.layer]
    cdef Py_ssize_t stride = layer.stride, rows = weight_slice.row_stop - weight_slice.row_start
    cdef floating* weights = parameters + layer.weights + weight_slice.row_start * stride
    cdef bint sparse = weight_slice.layer == 0 and job.X.starts != NULL and weight_slice.row_start < layer.inputs
    if job.is_batch_split:
        add_multiple(weights + job.size, <const floating*>weights + 4 * job.size, <floating>1, rows * stride)
    elif not sparse:
        sum_gradient(job, weight_slice[0], 0, job.rows, parameters + job.size, True)
    cdef bint biases = weight_slice.row_start == layer.inputs
    cdef double sum_of_squares = apply_update(
        &job.optimizer, weights, rows * stride, job.size, <floating>(0 if biases else job.alpha)
    )
    if biases:
        return
    weight_slice.sum_of_squares = sum_of_squares
    if sparse and job.optimizer.rule != GRADIENT:
        memset(weights + job.size, 0, rows * stride * sizeof(floating))
    if weight_slice.layer > 0:
        transpose_weights(layer, weight_slice.row_start, weight_slice.row_stop, parameters)


cdef void update_slice_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef NetworkJob* job = <NetworkJob*>context
    if job.is_float32:
        update_slice(job, job.slices + task, <float*>job.parameters)
    else:
        update_slice(job, job.slices + task, <double*>job.parameters)


cdef inline void scatter_sparse(const NetworkJob* job, floating* workspace) noexcept nogil:
    """Add the first layer's gradient, for sparse rows."""
    cdef Layer layer = job.layers[0]
    cdef Py_ssize_t i, j
    for i in range(job.rows):
        for j in range(job.X.starts[job.order[i]], job.X.starts[job.order[i] + 1]):
            add_multiple(
                <floating*>job.parameters + job.size + job.X.columns[j] * layer.stride,
                <const floating*>get_workspace_row(job, workspace, layer.deltas, layer.stride, i),
                <floating>(<const double*>job.X.values)[j], layer.stride,
            )


cdef double run_batch(NetworkJob* job, Py_ssize_t slice_count, int threads) noexcept nogil:
    """Update the weights, and return the batch's loss before the update."""
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(job.rows):
        total += 1 if job.weights == NULL else job.weights[job.order[i]]
    job.optimizer.gradient_scale = 1 / total
    job.block = min(
        round_up(ceil_divide(job.rows, round_up(ceil_divide(job.rows, BLOCK_ROWS), threads)), 4), BLOCK_ROWS
    )
    job.is_batch_split = job.size <= MAX_SMALL_NETWORK_SIZE and 32 <= job.rows <= 512 and job.X.starts == NULL
    if job.is_batch_split:
        job.block, threads = round_up(ceil_divide(job.rows, 2), 4), min(threads, 2)
    run_tasks(backpropagate_task, job, ceil_divide(job.rows, job.block), threads)
    if job.X.starts != NULL:
        if job.is_float32:
            scatter_sparse(job, <float*>job.workspace)
        else:
            scatter_sparse(job, <double*>job.workspace)
    run_tasks(
        update_slice_task, job, slice_count,
        1 if job.is_batch_split and job.size <= MAX_SMALL_NETWORK_SIZE // 2 else threads,
    )
    total = 0
    for i in range(job.rows):
        total += job.losses[i]
    for i in range(slice_count):
        total += job.alpha / 2 * job.slices[i].sum_of_squares
    return total * job.optimizer.gradient_scale


cdef inline void predict_rows(
    const NetworkJob* job, Py_ssize_t start, Py_ssize_t slot, floating* workspace
) noexcept nogil:
    cdef Layer layer = job.layers[job.count - 1]
    cdef Py_ssize_t count = min(job.block, job.rows - start), i, c
    cdef floating* values = run_forward_pass(job, start, count, slot, workspace)
    cdef floating max_scores[BLOCK_ROWS]
    cdef floating totals[BLOCK_ROWS]
    if job.output_activation == SOFTMAX:
        softmax(values, count, layer.outputs, layer.stride, &max_scores[0], &totals[0])
    else:
        activate(job.output_activation, values, count * layer.stride)
    for i in range(count):
        for c in range(layer.outputs):
            (<floating*>job.out)[(start + i) * layer.outputs + c] = values[i * layer.stride + c]


cdef void predict_blocks(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef NetworkJob* job = <NetworkJob*>context
    cdef Py_ssize_t start
    for start from task * job.task_rows <= start < min((task + 1) * job.task_rows, job.rows) by job.block:
        if job.is_float32:
            predict_rows(job, start, thread * job.block, <float*>job.workspace)
        else:
            predict_rows(job, start, thread * job.block, <double*>job.workspace)


@cython.final
cdef class Network:
    """A zero-initialized network in padded memory, accessible through `get_views`. It is not thread-safe."""

    cdef vector[Layer] layers
    cdef NetworkJob job
    cdef cnp.ndarray parameters, workspace
    cdef Py_ssize_t row_size
    cdef int dtype
    cdef bint is_trainable

    def __init__(
        self, units, str hidden_activation, str output_activation, bint is_float32, bint sparse, bint trainable
    ):
        cdef Py_ssize_t width = VECTOR_BYTES // (4 if is_float32 else 8), size = 0, offset, layer_index
        cdef Layer layer
        if len(units) < 2 or min(units) < 1:
            raise ValueError(f"coefs_ and intercepts_ must describe non-empty layers; got the sizes {units}.")
        self.is_trainable = trainable
        layer.stride, layer.output_values = round_up(units[0], width), 0
        offset = 0 if sparse else layer.stride
        for layer_index in range(len(units) - 1):
            layer.inputs, layer.outputs = units[layer_index], units[layer_index + 1]
            layer.input_stride, layer.stride = layer.stride, round_up(layer.outputs, width)
            layer.input_values = layer.output_values
            layer.output_values = offset
            layer.deltas = offset + layer.stride
            layer.weights = size
            offset += (1 + trainable) * layer.stride
            size += (layer.inputs + 1) * layer.stride
            self.layers.push_back(layer)
        self.row_size, self.dtype = offset, cnp.NPY_FLOAT32 if is_float32 else cnp.NPY_FLOAT64
        self.job.layers, self.job.count, self.job.size = self.layers.data(), self.layers.size(), size
        self.job.is_float32 = is_float32
        self.job.hidden_activation = <Activation><int>ACTIVATIONS.index(hidden_activation)
        self.job.output_activation = <Activation><int>ACTIVATIONS.index(output_activation)
        if trainable:
            size *= 5 if size <= MAX_SMALL_NETWORK_SIZE else 4
            for layer_index in range(1, self.job.count):
                self.layers[layer_index].transposed = size
                size += self.layers[layer_index].outputs * self.layers[layer_index].input_stride
        self.parameters = new_aligned(size, self.dtype)
        self.job.parameters = cnp.PyArray_DATA(self.parameters)

    def get_views(self, int kind):
        """For each layer, its weights (0), their gradient (1) or moments (2, 3), with the biases as a last row."""
        views = []
        for layer in self.layers:
            start = kind * self.job.size + layer.weights
            flat = self.parameters[start:start + (layer.inputs + 1) * layer.stride]
            views.append(flat.reshape(-1, layer.stride)[:, :layer.outputs])
        return views

    cdef NetworkJob prepare_job(self, Rows X, Py_ssize_t capacity):
        if X.view.d != self.layers[0].inputs or (X.view.starts != NULL) != (self.layers[0].output_values == 0):
            raise ValueError(f"X must have {self.layers[0].inputs} features, in the format that the network expects.")
        if capacity > self.job.capacity:
            self.workspace = new_aligned(capacity * self.row_size, self.dtype)
            self.job.workspace, self.job.capacity = cnp.PyArray_DATA(self.workspace), capacity
        self.job.X = X.view
        return self.job

    def predict(self, Rows X not None, int threads):
        """The last layer's activations."""
        cdef Py_ssize_t n = X.view.n, block = min(n, <Py_ssize_t>BLOCK_ROWS)
        cdef NetworkJob job = self.prepare_job(X, threads * block)
        cdef cnp.ndarray out = new_matrix(n, self.layers.back().outputs, self.dtype)
        job.rows, job.block, job.out = n, block, cnp.PyArray_DATA(out)
        job.task_rows = block * min(ceil_divide(n, 8 * block * threads), 8)
        with nogil:
            run_tasks(predict_blocks, &job, ceil_divide(n, job.task_rows), threads)
        return out

    def train(
        self, Rows X not None, y, weights, order, Py_ssize_t batch, str rule, double alpha, double rate,
        double first_decay, double second_decay, double epsilon, Py_ssize_t steps, int threads,
    ):
        """Take a step for each batch of the rows in `order`, after `steps` earlier steps. Return the batch losses.

        `y` holds class indices for softmax, and otherwise rows of targets. The rule "gradient" computes the gradient
        without updating the weights.
        """
        if batch < 1 or not self.is_trainable:
            raise ValueError(f"Training requires a trainable network and a positive batch size; got {batch}.")
        cdef Py_ssize_t n = len(order), batches = ceil_divide(n, batch), layer_index, row_start, slice_rows, b
        cdef NetworkJob job = self.prepare_job(X, max(batch, <Py_ssize_t>(2 * BLOCK_ROWS)))
        cdef const int64_t* rows = <const int64_t*>array_data(order, cnp.NPY_INT64, n)
        cdef cnp.ndarray result = new_vector(batches, cnp.NPY_FLOAT64), losses = new_vector(batch, cnp.NPY_FLOAT64)
        cdef double* out = <double*>cnp.PyArray_DATA(result)
        cdef vector[WeightSlice] slices
        cdef Layer layer
        if job.output_activation == SOFTMAX:
            job.codes = <const int64_t*>array_data(y, cnp.NPY_INT64, X.view.n)
        else:
            job.targets = <const double*>array_data(y, cnp.NPY_FLOAT64, X.view.n * self.layers.back().outputs)
        for b in range(n):
            if not 0 <= rows[b] < X.view.n:
                raise ValueError(f"order contains row {rows[b]}, but X has {X.view.n} rows.")
            if job.output_activation == SOFTMAX and not 0 <= job.codes[rows[b]] < self.layers.back().outputs:
                raise ValueError(f"y contains class {job.codes[rows[b]]}, for which the network has no output.")
        job.weights = <const double*>array_data(weights, cnp.NPY_FLOAT64, X.view.n)
        job.optimizer = Optimizer(
            <UpdateRule><int>UPDATE_RULES.index(rule), 1, rate, first_decay, second_decay, epsilon
        )
        job.alpha, job.losses = alpha, <double*>cnp.PyArray_DATA(losses)
        for layer_index in range(job.count):
            layer = self.layers[layer_index]
            slice_rows = round_up(ceil_divide(layer.inputs, 16), 32 if layer.inputs > 64 else 16)
            for row_start from 0 <= row_start < layer.inputs by slice_rows:
                slices.push_back(WeightSlice(layer_index, row_start, min(row_start + slice_rows, layer.inputs), 0))
            if layer_index > 0 and job.is_float32:
                transpose_weights(layer, 0, layer.inputs, <float*>job.parameters)
            elif layer_index > 0:
                transpose_weights(layer, 0, layer.inputs, <double*>job.parameters)
        for layer_index in range(job.count):
            slices.push_back(
                WeightSlice(layer_index, self.layers[layer_index].inputs, self.layers[layer_index].inputs + 1, 0)
            )
        job.slices = slices.data()
        if X.view.starts != NULL:
            self.get_views(1)[0][:] = 0
        with nogil:
            for b in range(batches):
                job.order, job.rows = rows + b * batch, min(batch, n - b * batch)
                if job.optimizer.rule == ADAM:
                    steps += 1
                    job.optimizer.rate = rate * sqrt(1 - pow(second_decay, steps)) / (1 - pow(first_decay, steps))
                out[b] = run_batch(&job, slices.size(), threads)
        return result
