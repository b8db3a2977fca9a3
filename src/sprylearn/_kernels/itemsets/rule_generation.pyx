"""Split frequent itemsets into rules: Agrawal and Srikant, "Fast algorithms for mining association rules" (1994).

A set's key is the XOR of its items' random keys, so a subset's key takes one step. The keys of all the sets are
checked to differ, and only frequent sets are ever looked up, so a matching key identifies the set.
"""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy
from libcpp.vector cimport vector
from sprylearn._kernels.common.arrays cimport array_data, new_matrix, new_vector, owned_zeros
from sprylearn._kernels.common.parallel cimport ceil_divide, run_tasks
from sprylearn._kernels.common.simd cimport lowest_bit, prefetch
from sprylearn._kernels.common.splitmix cimport draw_bits

cnp.import_array()

cdef enum:
    MAX_ITEMSET_SIZE = 64  # a set of more items would have too many subsets to list
    SETS_PER_TASK = 128

ctypedef struct ItemsetSlot:
    uint64_t key  # 0, the key of the empty set, marks a free slot
    int32_t set_index
    int32_t count

ctypedef struct ItemsetTable:
    const int32_t* codes
    const int64_t* indptr
    const int64_t* counts
    uint64_t* item_keys
    ItemsetSlot* slots
    uint64_t mask

ctypedef struct RuleJob:
    const ItemsetTable* sets
    const int64_t* selected
    Py_ssize_t count
    double min_confidence
    Py_ssize_t max_consequent
    vector[int64_t]* results  # for each task, the antecedent, consequent and whole set of each rule
    bint failed


cdef extern from * nogil:
    """
    #include <vector>
    static bool try_append(std::vector<int64_t>* list, int64_t a, int64_t b, int64_t c) {
        try { list->insert(list->end(), {a, b, c}); } catch (const std::bad_alloc&) { return false; }
        return true;
    }
    """
    bint try_append(vector[int64_t]*, int64_t, int64_t, int64_t)


cdef inline ItemsetSlot* find_slot(const ItemsetTable* sets, uint64_t key) noexcept nogil:
    cdef uint64_t index = key & sets.mask
    while sets.slots[index].key != key and sets.slots[index].key != 0:
        index = (index + 1) & sets.mask
    return &sets.slots[index]


cdef inline Py_ssize_t get_itemset_size(const ItemsetTable* sets, Py_ssize_t set_index) noexcept nogil:
    return sets.indptr[set_index + 1] - sets.indptr[set_index]


cdef inline uint64_t get_item_key(const ItemsetTable* sets, Py_ssize_t set_index, Py_ssize_t k) noexcept nogil:
    return sets.item_keys[sets.codes[sets.indptr[set_index] + k]]


cdef inline uint64_t compute_itemset_key(const ItemsetTable* sets, Py_ssize_t set_index) noexcept nogil:
    cdef uint64_t key = 0
    cdef Py_ssize_t k
    for k in range(get_itemset_size(sets, set_index)):
        key ^= get_item_key(sets, set_index, k)
    return key


cdef bint insert_all(ItemsetTable* sets, Py_ssize_t n) noexcept nogil:
    """False if two sets share a key."""
    cdef uint64_t[16] keys
    cdef Py_ssize_t i, start
    cdef ItemsetSlot* slot
    for start in range(0, n, 16):
        for i in range(min(16, n - start)):
            keys[i] = compute_itemset_key(sets, start + i)
            prefetch(&sets.slots[keys[i] & sets.mask])
        for i in range(min(16, n - start)):
            slot = find_slot(sets, keys[i])
            if slot.key == keys[i]:
                return False
            slot[0] = ItemsetSlot(keys[i], start + i, sets.counts[start + i])
    return True


cdef bint generate_itemset_rules(const RuleJob* job, Py_ssize_t set_index, vector[int64_t]* results) noexcept nogil:
    """Grow consequents item by item. Confidence is anti-monotone in the consequent, which prunes the search."""
    cdef const ItemsetTable* sets = job.sets
    cdef Py_ssize_t k, depth = 0, n_candidates = 0, size = get_itemset_size(sets, set_index)
    cdef Py_ssize_t max_depth = min(size - 1, job.max_consequent)
    cdef uint64_t key, consequent_key = 0, itemset_key = compute_itemset_key(sets, set_index)
    cdef double count = sets.counts[set_index]
    cdef uint64_t[MAX_ITEMSET_SIZE] keys
    cdef Py_ssize_t[MAX_ITEMSET_SIZE] path
    cdef const ItemsetSlot* antecedent
    if size < 2:
        return True
    for k in range(size):
        prefetch(&sets.slots[(itemset_key ^ get_item_key(sets, set_index, k)) & sets.mask])
    for k in range(size):
        keys[n_candidates] = get_item_key(sets, set_index, k)
        n_candidates += count / find_slot(sets, itemset_key ^ keys[n_candidates]).count >= job.min_confidence
    k = 0
    while k < n_candidates or depth:
        if k == n_candidates:
            depth -= 1
            k = path[depth]
            consequent_key ^= keys[k]
        else:
            key = consequent_key ^ keys[k]
            antecedent = find_slot(sets, itemset_key ^ key)
            if count / antecedent.count >= job.min_confidence:
                if not try_append(results, antecedent.set_index, find_slot(sets, key).set_index, set_index):
                    return False
                if depth + 1 < max_depth:
                    path[depth], consequent_key = k, key
                    depth += 1
        k += 1
    return True


cdef void run_rule_task(void* data, Py_ssize_t task, int thread) noexcept nogil:
    cdef RuleJob* job = <RuleJob*>data
    cdef vector[int64_t] results
    cdef Py_ssize_t i
    for i in range(task * SETS_PER_TASK, min((task + 1) * SETS_PER_TASK, job.count)):
        if not generate_itemset_rules(job, job.selected[i], &results):
            job.failed = True
    job.results[task].swap(results)


cdef bint is_redundant(const ItemsetTable* sets, const int64_t* rule) noexcept nogil:
    """Return whether a proper subset of the antecedent has at least the same confidence. Subsets are in Gray code
    order.
    """
    cdef uint64_t step, size = get_itemset_size(sets, rule[0]), subset = compute_itemset_key(sets, rule[0])
    cdef uint64_t consequent = compute_itemset_key(sets, rule[1])
    for step in range(1, <uint64_t>1 << size):
        subset ^= get_item_key(sets, rule[0], lowest_bit(step))
        if subset and (
            find_slot(sets, subset ^ consequent).count * sets.counts[rule[0]] >= sets.counts[rule[2]]
            * find_slot(sets, subset).count
        ):
            return True
    return False


cdef class ItemsetIndex:
    """Finds any of the frequent itemsets, which must come with all their subsets.

    A rule is a row of three itemset indices: its antecedent, its consequent and their union.
    """

    cdef ItemsetTable sets
    cdef list references

    def __init__(self, cnp.ndarray codes, cnp.ndarray indptr, cnp.ndarray counts, Py_ssize_t items):
        cdef ItemsetTable* sets = &self.sets
        cdef Py_ssize_t i, n = len(counts), slots = 2
        cdef uint64_t state = 0
        cdef bint distinct = False
        sets.codes = <const int32_t*>array_data(codes, cnp.NPY_INT32, 0)
        sets.indptr = <const int64_t*>array_data(indptr, cnp.NPY_INT64, n + 1)
        sets.counts = <const int64_t*>array_data(counts, cnp.NPY_INT64, n)
        while slots < 2 * n:
            slots *= 2
        sets.mask = slots - 1
        for _ in range(8):
            self.references = [codes, indptr, counts]
            sets.slots = <ItemsetSlot*>owned_zeros(self.references, slots * sizeof(ItemsetSlot))
            sets.item_keys = <uint64_t*>owned_zeros(self.references, 8 * items)
            for i in range(items):
                sets.item_keys[i] = draw_bits(&state)
            with nogil:
                distinct = insert_all(sets, n)
            if distinct:
                return
        raise ValueError("The itemsets are not distinct.")

    def generate_rules(self, cnp.ndarray selected, double min_confidence, Py_ssize_t max_consequent, int threads):
        """The confident rules that split each of the chosen sets in two."""
        cdef Py_ssize_t task, total = 0, tasks = ceil_divide(len(selected), SETS_PER_TASK)
        cdef vector[vector[int64_t]] results
        results.resize(tasks)
        cdef RuleJob job = RuleJob(
            &self.sets, <const int64_t*>array_data(selected, cnp.NPY_INT64, 0), len(selected), min_confidence,
            max_consequent, results.data(), False,
        )
        with nogil:
            run_tasks(run_rule_task, &job, tasks, threads)
        if job.failed:
            raise MemoryError("There is not enough memory for the rules. Raise min_confidence or min_support.")
        for task in range(tasks):
            total += results[task].size()
        out = new_matrix(total // 3, 3, cnp.NPY_INT64)
        cdef int64_t* target = <int64_t*>cnp.PyArray_DATA(out)
        for task in range(tasks):
            if results[task].size():
                memcpy(target, results[task].data(), 8 * results[task].size())
                target += results[task].size()
        return out

    def find_complements(self, const int64_t[::1] selected, Py_ssize_t subset):
        """For each chosen set, which holds the set `subset` and more, the set of its other items."""
        cdef int64_t[::1] out = new_vector(selected.shape[0], cnp.NPY_INT64)
        cdef uint64_t key = compute_itemset_key(&self.sets, subset)
        cdef Py_ssize_t i
        with nogil:
            for i in range(selected.shape[0]):
                out[i] = find_slot(&self.sets, compute_itemset_key(&self.sets, selected[i]) ^ key).set_index
        return out.base

    def find_redundant(self, const int64_t[:, ::1] rules):
        """Return the mask of the rules for which `is_redundant` holds."""
        out = new_vector(rules.shape[0], cnp.NPY_BOOL)
        cdef uint8_t* flags = <uint8_t*>cnp.PyArray_DATA(out)
        cdef Py_ssize_t i
        with nogil:
            for i in range(rules.shape[0]):
                flags[i] = is_redundant(&self.sets, &rules[i, 0])
        return out


def count_overlaps(
    const int32_t[::1] codes, const int64_t[::1] indptr, const int64_t[:] selected, const uint8_t[::1] marked
):
    """How many marked items each of the chosen sets has."""
    cdef int32_t[::1] out = new_vector(selected.shape[0], cnp.NPY_INT32)
    cdef Py_ssize_t i, k
    cdef int32_t shared
    with nogil:
        for i in range(selected.shape[0]):
            shared = 0
            for k in range(indptr[selected[i]], indptr[selected[i] + 1]):
                shared += marked[codes[k]]
            out[i] = shared
    return out.base
