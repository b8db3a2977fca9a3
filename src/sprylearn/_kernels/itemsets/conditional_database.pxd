"""The conditional database of an itemset: the baskets that contain it, restricted to the locally frequent items.

Sparse baskets are stored as lists, in which one pass over an item's occurrences counts all co-occurring items: Uno,
Kiyomi and Arimura, "LCM ver. 2" (2004). Dense ones are stored as a bitset for each item: Zaki, "Scalable algorithms
for association mining" (2000).
"""

from libc.stdint cimport int32_t, uint64_t
from libc.stdlib cimport realloc
from libc.string cimport memset
from sprylearn._kernels.itemsets.bitsets cimport get_word_count
from sprylearn._kernels.common.parallel cimport CACHE_LINE, ceil_divide
from sprylearn._kernels.common.simd cimport FLOAT_LANES, Ints, less_bits, load, lowest_bit, prefetch, splat, store

cdef enum:
    END = -1  # terminates a basket's list
    DROPPED = -2
    PADDING = 16  # cells that a vector may touch past a list

ctypedef struct Buffer:
    void* memory
    Py_ssize_t size

ctypedef struct ItemColumn:
    int32_t item
    int32_t count
    int32_t offset  # which bitset, or where its occurrences start

ctypedef struct ConditionalDatabase:
    Buffer column_memory
    Buffer basket_memory
    ItemColumn* columns  # those before `cursor` have been expanded; the others are in ascending order of count
    int32_t n_columns
    int32_t cursor
    int32_t path_length  # of the itemset with its perfect extensions
    Py_ssize_t words  # of a bitset, or 0 for lists
    uint64_t* bits
    int32_t* cells  # each basket's columns in order, and END
    int32_t* occurrences  # for each column, the cells from which to read its baskets

# The input of a conditional database: a parent's columns in any order, with END after each basket.
ctypedef struct RawTransactions:
    const int32_t* cells
    Py_ssize_t length
    int32_t baskets
    const int32_t* new_column  # DROPPED or the new number of each of the parent's columns; END stays END


cdef inline void* reserve_bytes(Buffer* buffer, Py_ssize_t size) noexcept nogil:
    """Grow `buffer` to at least `size` bytes, preserving its content. Return NULL if the allocation fails."""
    cdef void* grown
    if size >= buffer.size:
        size = max(size + CACHE_LINE, 2 * buffer.size)
        grown = realloc(buffer.memory, size)
        if grown == NULL:
            return NULL
        buffer.memory, buffer.size = grown, size
    return buffer.memory


cdef inline bint make_bitsets(ConditionalDatabase* database, Py_ssize_t count, Py_ssize_t words) noexcept nogil:
    cdef char* start = <char*>reserve_bytes(&database.basket_memory, 8 * count * words + CACHE_LINE)
    database.bits, database.words = <uint64_t*>(start + (-<size_t>start & (CACHE_LINE - 1))), words
    return start != NULL


cdef inline uint64_t* get_bitset(const ConditionalDatabase* database, Py_ssize_t column) noexcept nogil:
    return database.bits + database.columns[column].offset * database.words


cdef inline bint fill_bitsets(ConditionalDatabase* database, const RawTransactions* transactions) noexcept nogil:
    cdef Py_ssize_t i, column, basket = 0, words = get_word_count(transactions.baskets)
    if not make_bitsets(database, database.n_columns + 2, words):
        return False
    memset(database.bits, 0, 8 * (database.n_columns + 2) * words)
    database.bits += 2 * words  # END and DROPPED get bitsets that nothing reads, which saves a branch
    cdef uint64_t* bits = database.bits
    cdef const int32_t* cells = transactions.cells
    cdef const int32_t* new_column = transactions.new_column
    for i in range(transactions.length):
        column = new_column[cells[i]]
        bits[column * words + (basket >> 6)] |= <uint64_t>1 << (basket & 63)
        basket += column == END
    for i in range(database.n_columns):
        database.columns[i].offset = i
    return True


cdef inline bint fill_lists(
    ConditionalDatabase* database, const RawTransactions* transactions, Py_ssize_t total, bint whole_baskets
) noexcept nogil:
    """Store the baskets as lists. Transposing them to occurrence lists and back sorts each basket."""
    cdef Py_ssize_t i, j, column, basket = 0, n = transactions.baskets, index = 0
    cdef int32_t* cells = <int32_t*>reserve_bytes(
        &database.basket_memory, 4 * (2 * total + 3 * n + database.n_columns + PADDING + 3)
    )
    if cells == NULL:
        return False
    cdef int32_t* occurrences = cells + total + n + PADDING
    cdef int32_t* indptr = occurrences + total + 1
    cdef int32_t* ends = indptr + n
    cdef int32_t* filled = ends + n + 2
    cdef const int32_t* source = transactions.cells
    cdef const int32_t* new_column = transactions.new_column
    database.cells, database.occurrences, database.words = cells, occurrences, 0
    filled[END] = filled[DROPPED] = total  # a spare entry, which saves a branch
    for j in range(database.n_columns):
        database.columns[j].offset = filled[j] = index
        index += database.columns[j].count
    index = 0
    for i in range(transactions.length):
        column = new_column[source[i]]
        occurrences[filled[column]] = basket
        filled[column] += column >= 0
        index += column != DROPPED
        ends[basket] = index
        basket += column == END
    index = 0
    for basket in range(n):
        cells[ends[basket] - 1] = END
        indptr[basket], ends[basket], index = index, index, ends[basket]
    for j in range(database.n_columns):
        for i in range(database.columns[j].offset, filled[j]):
            basket = occurrences[i]
            cells[ends[basket]] = j
            ends[basket] += 1
            occurrences[i] = indptr[basket] if whole_baskets else ends[basket]
    return True


cdef inline bint fill_database(
    ConditionalDatabase* database, const RawTransactions* transactions, bint whole_baskets
) noexcept nogil:
    """Store the baskets in the format with the lower estimated counting cost. Return False if an allocation fails."""
    cdef Py_ssize_t j, total = 0
    for j in range(database.n_columns):
        total += database.columns[j].count
    cdef double list_cost = total * (30 + 3.0 * total / transactions.baskets)
    cdef double bitset_cost = (
        0.5 * database.n_columns * database.n_columns * (5 + 0.8 * ceil_divide(transactions.baskets, 64))
    )
    return (
        fill_bitsets(database, transactions)
        if bitset_cost < list_cost else fill_lists(database, transactions, total, whole_baskets)
    )


cdef inline Py_ssize_t gather_transactions(
    Buffer* out, const ConditionalDatabase* database, Py_ssize_t column
) noexcept nogil:
    """Copy the lists in which a column occurs, end to end. Return their length, or -1 if an allocation fails."""
    cdef const int32_t* occurrences = database.occurrences + database.columns[column].offset
    cdef const int32_t* cells
    cdef Py_ssize_t i, length = 0, count = database.columns[column].count
    cdef Ints chunk
    cdef unsigned int ends
    for i in range(count):
        if reserve_bytes(out, 4 * (length + database.n_columns + PADDING)) == NULL:
            return -1
        prefetch(database.cells + occurrences[min(i + 12, count - 1)])
        cells = database.cells + occurrences[i]
        while True:
            chunk = load(cells)
            store(<int32_t*>out.memory + length, chunk)
            ends = less_bits(chunk, splat(<int32_t>0))
            if ends:
                break
            cells += FLOAT_LANES
            length += FLOAT_LANES
        length += lowest_bit(ends) + 1
    return length
