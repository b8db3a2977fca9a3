"""Find the frequent, closed or maximal itemsets, depth first: Zaki, "Scalable algorithms for association mining"
(2000).

Each frequent item starts a branch, which one thread searches. A perfect extension, an item that occurs in every basket
of an itemset, is recorded but never searched. Closedness and maximality are tested on the baskets alone, as in Uno,
Kiyomi and Arimura, "LCM ver. 2" (2004), so threads share no results.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport ldexp
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset
from libcpp.algorithm cimport sort
from sprylearn._kernels.common.arrays cimport array_data, new_vector, owned_zeros
from sprylearn._kernels.itemsets.bitsets cimport (
    intersect, is_subset, compress_bitset, fetch_and_increment, get_word_count,
)
from sprylearn._kernels.itemsets.conditional_database cimport (
    DROPPED, END, Buffer, ItemColumn, RawTransactions, ConditionalDatabase, get_bitset, fill_database,
    gather_transactions, make_bitsets, reserve_bytes
)
from sprylearn._kernels.common.parallel cimport run_tasks

cnp.import_array()

cdef enum:
    ALL
    CLOSED
    MAXIMAL

# A record holds a depth, a count, a number of items, and those items. Under ALL, they are the item that extends the
# last record of the previous depth, and the new perfect extensions. Otherwise they are the whole set.
cdef enum:
    RECORD_HEADER_SIZE = 3

ctypedef struct Branch:
    int32_t worker
    Py_ssize_t first_record
    Py_ssize_t records_end
    double sets  # floats, since perfect extensions can overflow any integer
    double entries
    Py_ssize_t first_set
    Py_ssize_t first_entry

ctypedef struct MinerWorker:
    Branch branch
    int32_t branch_index
    int32_t depth  # of the conditional database being searched, or 0 between branches
    ConditionalDatabase* stack
    int32_t* path
    int32_t* column_counts  # by the parent's column, from END on
    int32_t* new_column
    int32_t* frequent
    uint64_t* keys
    ItemColumn* candidates
    Buffer transactions
    Buffer records
    Py_ssize_t records_length
    double sets
    Py_ssize_t cycles
    bint failed
    char[128] padding

ctypedef struct EclatSearch:
    int kind
    int32_t min_count
    int32_t max_size
    double max_sets
    Py_ssize_t budget
    ConditionalDatabase root
    int32_t next_branch
    Branch* branches
    MinerWorker* workers
    int32_t* codes
    int64_t* indptr
    int64_t* counts

# The items that co-occur with one column. `MinerWorker.candidates` lists the frequent ones that are not perfect.
ctypedef struct Cooccurrences:
    int32_t extensions  # later columns, which come first in that list
    int32_t earlier  # earlier ones, which only show whether a set is closed or maximal
    int32_t path_length
    bint subsumed  # an earlier branch has every closed or maximal set from here on


cdef inline void append_record(
    MinerWorker* worker, int32_t count, int32_t skipped, int32_t length, double sets, double entries
) noexcept nogil:
    """Record the path from `skipped` on."""
    cdef Py_ssize_t i, end = worker.records_length + RECORD_HEADER_SIZE + length - skipped
    cdef int32_t* out = <int32_t*>reserve_bytes(&worker.records, 4 * end)
    if out == NULL:
        worker.failed = True
        return
    out += worker.records_length
    out[0], out[1], out[2] = worker.depth, count, length - skipped
    for i in range(length - skipped):
        out[RECORD_HEADER_SIZE + i] = worker.path[skipped + i]
    worker.records_length = end
    worker.branch.sets += sets
    worker.branch.entries += entries
    worker.sets += sets


cdef inline void record_with_extensions(
    const EclatSearch* search, MinerWorker* worker, int32_t count, int32_t skipped, int32_t length
) noexcept nogil:
    """Record an itemset, which represents its union with each subset of its perfect extensions."""
    cdef int32_t k, size = worker.depth + 1, perfect = length - size
    cdef double combinations = 1, sets = 1, entries = size
    if length > search.max_size:
        for k in range(1, search.max_size - size + 1):
            combinations = combinations * (perfect - k + 1) / k
            sets += combinations
            entries += combinations * (size + k)
    elif perfect:
        sets = ldexp(1, perfect)
        entries = sets * (size + 0.5 * perfect)
    append_record(worker, count, skipped, length, sets, entries)


cdef inline void count_bitsets(
    const EclatSearch* search, MinerWorker* worker, const ConditionalDatabase* parent, int32_t column,
    ConditionalDatabase* child, Cooccurrences* cooccurrences
) noexcept nogil:
    cdef Py_ssize_t other, words = parent.words, earliest = column + 1 if search.kind == ALL else 0
    cdef int32_t count, n_kept = 0, parent_count = parent.columns[column].count
    cdef const uint64_t* baskets = get_bitset(parent, column)
    if not make_bitsets(child, parent.n_columns - earliest + 1, words):
        worker.failed = True
        return
    worker.cycles += (parent.n_columns - earliest) * (words + 8)
    for other in range(column + 1, parent.n_columns):
        count = intersect(child.bits + n_kept * words, baskets, get_bitset(parent, other), words)
        worker.candidates[n_kept] = ItemColumn(parent.columns[other].item, count, n_kept)
        worker.path[cooccurrences.path_length] = parent.columns[other].item
        cooccurrences.path_length += count == parent_count
        n_kept += (count >= search.min_count) & (count < parent_count)
    cooccurrences.extensions = n_kept
    for other in range(column - 1, earliest - 1, -1):
        if search.kind == CLOSED and not cooccurrences.extensions:
            count = (
                parent_count
                * (parent.columns[other].count >= parent_count and is_subset(baskets, get_bitset(parent, other), words))
            )
        else:
            count = intersect(child.bits + n_kept * words, baskets, get_bitset(parent, other), words)
        if count == parent_count or (count >= search.min_count and not cooccurrences.extensions):
            cooccurrences.subsumed = True
            return
        worker.candidates[n_kept] = ItemColumn(parent.columns[other].item, count, n_kept)
        n_kept += count >= search.min_count
    cooccurrences.earlier = n_kept - cooccurrences.extensions


cdef void count_lists(
    const EclatSearch* search, MinerWorker* worker, const ConditionalDatabase* parent, int32_t column,
    RawTransactions* transactions, Cooccurrences* cooccurrences
) noexcept nogil:
    cdef Py_ssize_t i, length = gather_transactions(&worker.transactions, parent, column), n_frequent = 0
    cdef const int32_t* cells = <const int32_t*>worker.transactions.memory
    cdef int32_t* column_counts = worker.column_counts
    cdef int32_t* frequent = worker.frequent
    cdef int32_t other, count, n_kept = 0, parent_count = parent.columns[column].count, min_count = search.min_count
    if length < 0:
        worker.failed = True
        return
    transactions[0] = RawTransactions(cells, length, parent_count, worker.new_column)
    worker.cycles += 8 * length + 20 * <Py_ssize_t>parent_count
    for i in range(length):
        other = cells[i]
        count = column_counts[other] + 1
        column_counts[other] = count
        frequent[n_frequent] = other
        n_frequent += count == min_count
    sort(frequent, frequent + n_frequent)
    for i in range(n_frequent - 1, 0, -1):  # END comes first
        other = frequent[i]
        if column_counts[other] < parent_count:
            worker.candidates[n_kept] = ItemColumn(parent.columns[other].item, column_counts[other], other)
            n_kept += 1
            cooccurrences.extensions += other > column
        elif other > column:
            worker.path[cooccurrences.path_length] = parent.columns[other].item
            cooccurrences.path_length += 1
        elif other < column:
            cooccurrences.subsumed = True
    cooccurrences.earlier = n_kept - cooccurrences.extensions
    if parent.n_columns < 8 * length:
        memset(column_counts + END, 0, 4 * (<size_t>parent.n_columns + 1))
    else:
        for i in range(length):
            column_counts[cells[i]] = 0


cdef bint order_columns(
    MinerWorker* worker, ConditionalDatabase* database, int32_t extensions, int32_t earlier
) noexcept nogil:
    """Take the columns from `worker.candidates`. The rarest is first, which keeps every branch small."""
    cdef Py_ssize_t i
    database.columns = <ItemColumn*>reserve_bytes(&database.column_memory, (extensions + earlier) * sizeof(ItemColumn))
    if database.columns == NULL:
        return False
    database.n_columns, database.cursor = extensions + earlier, earlier
    for i in range(earlier):
        database.columns[i] = worker.candidates[database.n_columns - 1 - i]
    for i in range(extensions):
        worker.keys[i] = <uint64_t>worker.candidates[i].count << 32 | i
    sort(worker.keys, worker.keys + extensions)
    for i in range(extensions):
        database.columns[earlier + i] = worker.candidates[<int32_t>worker.keys[i]]
    return True


cdef bint build_database(
    const EclatSearch* search, MinerWorker* worker, ConditionalDatabase* database, const RawTransactions* transactions
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(database.n_columns):
        worker.new_column[database.columns[i].offset] = i
    cdef bint filled = fill_database(database, transactions, search.kind != ALL)
    for i in range(database.n_columns):
        worker.new_column[worker.candidates[i].offset] = DROPPED
    return filled


cdef inline void compress_bitsets(ConditionalDatabase* database, const uint64_t* baskets, int32_t count) noexcept nogil:
    """Keep only the bits of an itemset's own baskets, if enough intersections will gain from it."""
    cdef Py_ssize_t i, words = get_word_count(count), extensions = database.n_columns - database.cursor
    if extensions * (database.words - words) < 6 * database.words + 16:
        return
    for i in range(database.n_columns):
        compress_bitset(database.bits + i * words, words, database.bits + i * database.words, baskets, database.words)
    database.words = words


cdef bint prune_by_lookahead(
    const EclatSearch* search, MinerWorker* worker, const ConditionalDatabase* database
) noexcept nogil:
    """If all the extensions are frequent together, no smaller set is maximal: Bayardo (1998)."""
    cdef uint64_t* common = <uint64_t*>reserve_bytes(&worker.transactions, 16 * database.words)
    cdef int32_t i, count = database.columns[database.cursor].count
    cdef int32_t length = database.path_length + database.n_columns - database.cursor
    if common == NULL:
        return False
    memcpy(common, get_bitset(database, database.cursor), 8 * database.words)
    for i in range(database.cursor + 1, database.n_columns):
        count = intersect(common, common, get_bitset(database, i), database.words)
        if count < search.min_count:
            return False
    for i in range(database.cursor - 1, -1, -1):
        if intersect(common + database.words, common, get_bitset(database, i), database.words) >= search.min_count:
            return True
    for i in range(database.cursor, database.n_columns):
        worker.path[database.path_length + i - database.cursor] = database.columns[i].item
    if length <= search.max_size:
        append_record(worker, count, 0, length, 1, length)
    return True


cdef void expand_itemset(
    const EclatSearch* search, MinerWorker* worker, const ConditionalDatabase* parent, int32_t column
) noexcept nogil:
    """Add a column to the parent's itemset, record the result, and descend if it has extensions."""
    cdef ConditionalDatabase* child = &worker.stack[worker.depth]
    cdef int32_t count = parent.columns[column].count, size = worker.depth + 1
    cdef Cooccurrences cooccurrences = Cooccurrences(0, 0, parent.path_length + 1, False)
    cdef RawTransactions transactions
    worker.path[parent.path_length] = parent.columns[column].item
    worker.cycles += 50
    if search.kind != ALL or (size < search.max_size and column + 1 < parent.n_columns):
        if parent.words:
            count_bitsets(search, worker, parent, column, child, &cooccurrences)
        else:
            count_lists(search, worker, parent, column, &transactions, &cooccurrences)
    if search.kind == ALL:
        record_with_extensions(search, worker, count, parent.path_length, cooccurrences.path_length)
    elif cooccurrences.subsumed or cooccurrences.path_length > search.max_size:
        return
    elif search.kind == CLOSED or cooccurrences.extensions + cooccurrences.earlier == 0:
        append_record(worker, count, 0, cooccurrences.path_length, 1, cooccurrences.path_length)
    if (
        worker.failed or not cooccurrences.extensions
        or (search.kind != ALL and cooccurrences.path_length == search.max_size)
    ):
        return

    child.path_length = cooccurrences.path_length
    if not order_columns(worker, child, cooccurrences.extensions, cooccurrences.earlier):
        worker.failed = True
        return
    # Otherwise its columns are never counted.
    if search.kind != ALL or (size + 1 < search.max_size and child.n_columns > 1):
        if parent.words:
            compress_bitsets(child, get_bitset(parent, column), count)
        elif not build_database(search, worker, child, &transactions):
            worker.failed = True
            return
    if not (search.kind == MAXIMAL and child.words and prune_by_lookahead(search, worker, child)):
        worker.depth += 1


cdef void run_worker(void* job, Py_ssize_t task, int thread) noexcept nogil:
    cdef EclatSearch* search = <EclatSearch*>job
    cdef MinerWorker* worker = &search.workers[task]
    cdef ConditionalDatabase* database
    worker.cycles = 0
    while worker.cycles < search.budget and worker.sets <= search.max_sets and not worker.failed:
        if worker.depth:
            database = &worker.stack[worker.depth - 1]
            if database.cursor == database.n_columns:
                worker.depth -= 1
            else:
                database.cursor += 1
                expand_itemset(search, worker, database, database.cursor - 1)
        else:
            worker.branch_index = fetch_and_increment(&search.next_branch)
            if worker.branch_index >= search.root.n_columns:
                return
            worker.branch = Branch(task, worker.records_length, 0, 0, 0, 0, 0)
            expand_itemset(search, worker, &search.root, worker.branch_index)
        if not worker.depth:
            worker.branch.records_end = worker.records_length
            search.branches[worker.branch_index] = worker.branch


ctypedef struct ItemsetWriter:
    int32_t* codes
    int64_t* indptr
    int64_t* counts
    Py_ssize_t sets
    Py_ssize_t entries


cdef inline void finish_itemset(ItemsetWriter* out, Py_ssize_t size, int32_t count) noexcept nogil:
    out.indptr[out.sets], out.counts[out.sets] = out.entries, count
    out.sets += 1
    out.entries += size


cdef inline void write_extended(
    ItemsetWriter* out, Py_ssize_t first, Py_ssize_t end, int32_t item, int32_t count, int32_t max_size
) noexcept nogil:
    """Copy each set of a range that is below `max_size`, inserting `item` in sorted order."""
    cdef Py_ssize_t i, k, size
    cdef const int32_t* source
    cdef int32_t* target
    cdef int32_t previous
    for i in range(first, end):
        source, target, previous = out.codes + out.indptr[i], out.codes + out.entries, -1
        size = (out.indptr[i + 1] if i + 1 < out.sets else out.entries) - out.indptr[i]
        if size < max_size:
            for k in range(size):
                target[k] = max(previous, min(source[k], item))
                previous = source[k]
            target[size] = max(previous, item)
            finish_itemset(out, size + 1, count)


cdef void write_branch(void* job, Py_ssize_t task, int thread) noexcept nogil:
    cdef const EclatSearch* search = <const EclatSearch*>job
    cdef const Branch* branch = &search.branches[task]
    cdef ItemsetWriter out = ItemsetWriter(
        search.codes, search.indptr, search.counts, branch.first_set, branch.first_entry
    )
    cdef const int32_t* records = <const int32_t*>search.workers[branch.worker].records.memory
    cdef const int32_t* items
    cdef Py_ssize_t i, index = branch.first_record
    cdef int32_t depth, count, length
    # The sets of the last record at each depth. A record at depth 64 would imply 2**64 others.
    cdef Py_ssize_t[64] firsts, ends
    while index < branch.records_end:
        depth = records[index]
        count = records[index + 1]
        length = records[index + 2]
        items = records + index + RECORD_HEADER_SIZE
        index += RECORD_HEADER_SIZE + length
        if search.kind != ALL:
            memcpy(out.codes + out.entries, items, 4 * <size_t>length)
            sort(out.codes + out.entries, out.codes + out.entries + length)
            finish_itemset(&out, length, count)
            continue
        firsts[depth] = out.sets
        if depth:
            write_extended(&out, firsts[depth - 1], ends[depth - 1], items[0], count, search.max_size)
        else:
            out.codes[out.entries] = items[0]
            finish_itemset(&out, 1, count)
        for i in range(1, length):
            write_extended(&out, firsts[depth], out.sets, items[i], count, search.max_size)
        ends[depth] = out.sets


@cython.no_gc  # its buffers must outlive a collection, for `__dealloc__` reads them
cdef class Miner:
    """A resumable Eclat search. `selected` lists the frequent items, whose indices in it become their codes."""

    cdef EclatSearch search
    cdef int threads
    cdef Py_ssize_t levels
    cdef list references

    def __init__(
        self, cnp.ndarray cells, Py_ssize_t baskets, cnp.ndarray counts, cnp.ndarray selected, str kind,
        Py_ssize_t min_count, Py_ssize_t max_size, double max_sets, int threads,
    ):
        cdef EclatSearch* search = &self.search
        cdef Py_ssize_t i, t, n_columns = len(selected), items = len(counts)
        cdef const int64_t* item_counts = <const int64_t*>array_data(counts, cnp.NPY_INT64, 0)
        cdef const int64_t* item_codes = <const int64_t*>array_data(selected, cnp.NPY_INT64, 0)
        cdef MinerWorker* worker
        search.kind, search.min_count = ("all", "closed", "maximal").index(kind), min(min_count, INT32_MAX)
        search.max_size, search.max_sets = min(max_size, n_columns), max_sets
        self.references = []
        search.branches = <Branch*>owned_zeros(self.references, n_columns * sizeof(Branch))
        search.workers = <MinerWorker*>owned_zeros(self.references, threads * sizeof(MinerWorker))
        self.levels = search.max_size + 1
        for t in range(threads):
            worker = &search.workers[t]
            worker.stack = <ConditionalDatabase*>owned_zeros(self.references, self.levels * sizeof(ConditionalDatabase))
            self.threads += 1
            worker.keys = <uint64_t*>owned_zeros(
                self.references, (n_columns + 2) * (20 + sizeof(ItemColumn)) + 4 * (items + 1)
            )
            worker.candidates = <ItemColumn*>(worker.keys + n_columns + 2)
            worker.path = <int32_t*>(worker.candidates + n_columns + 2)
            worker.frequent = worker.path + n_columns + 2
            worker.column_counts = worker.path + 2 * n_columns + 5
            worker.new_column = worker.path + 3 * n_columns + 7
            worker.new_column[END] = END
            for i in range(items):
                worker.new_column[i] = DROPPED
        worker = search.workers
        for i in range(n_columns):
            worker.candidates[i] = ItemColumn(i, item_counts[item_codes[i]], item_codes[i])
        cdef RawTransactions transactions = RawTransactions(
            <const int32_t*>array_data(cells, cnp.NPY_INT32, 0), len(cells), baskets, worker.new_column
        )
        with nogil:
            worker.failed = (
                not (
                    order_columns(worker, &search.root, n_columns, 0)
                    and build_database(search, worker, &search.root, &transactions)
                )
            )

    def __dealloc__(self):
        cdef Py_ssize_t t, level
        cdef MinerWorker* worker
        free_database(&self.search.root)
        for t in range(self.threads):
            worker = &self.search.workers[t]
            free(worker.transactions.memory)
            free(worker.records.memory)
            for level in range(self.levels):
                free_database(&worker.stack[level])

    def advance(self, Py_ssize_t budget, int threads):
        """Search for about `budget` cycles on each thread. Return the branches finished and the sets found."""
        cdef EclatSearch* search = &self.search
        cdef Py_ssize_t t, unfinished = 0
        cdef double sets = 0
        search.budget, threads = budget, min(threads, self.threads)
        with nogil:
            run_tasks(run_worker, search, threads, threads)
        for t in range(self.threads):
            if search.workers[t].failed:
                raise MemoryError("There is not enough memory to search for the itemsets. Raise min_support.")
            unfinished += search.workers[t].depth > 0
            sets += search.workers[t].sets
        return min(search.next_branch, search.root.n_columns) - unfinished, sets

    def count_entries(self):
        """Return the total size of all the sets of a finished search."""
        cdef Py_ssize_t i
        cdef double total = 0
        for i in range(self.search.root.n_columns):
            total += self.search.branches[i].entries
        return total

    def write_itemsets(self, int threads):
        """Return the sets of a finished search: their ascending codes, their CSR offsets, and their counts."""
        cdef EclatSearch* search = &self.search
        cdef Py_ssize_t i, sets = 0, entries = 0
        for i in range(search.root.n_columns):
            search.branches[i].first_set, search.branches[i].first_entry = sets, entries
            sets += <Py_ssize_t>search.branches[i].sets
            entries += <Py_ssize_t>search.branches[i].entries
        codes = new_vector(entries, cnp.NPY_INT32)
        indptr, counts = new_vector(sets + 1, cnp.NPY_INT64), new_vector(sets, cnp.NPY_INT64)
        search.codes = <int32_t*>cnp.PyArray_DATA(codes)
        search.indptr, search.counts = <int64_t*>cnp.PyArray_DATA(indptr), <int64_t*>cnp.PyArray_DATA(counts)
        search.indptr[sets] = entries
        with nogil:
            run_tasks(write_branch, search, search.root.n_columns, threads)
        return codes, indptr, counts


cdef void free_database(ConditionalDatabase* database) noexcept:
    free(database.column_memory.memory)
    free(database.basket_memory.memory)
