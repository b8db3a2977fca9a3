"""What this CPU, operating system and OpenMP runtime offer."""

cdef extern from *:
    """
    #ifdef __x86_64__
    #define CPU_HAS(feature) __builtin_cpu_supports(feature)
    #else
    #define CPU_HAS(feature) 0
    #endif
    #define RUNS_AVX2 (CPU_HAS("avx2") && CPU_HAS("fma") && CPU_HAS("bmi") && CPU_HAS("bmi2"))
    #define RUNS_AVX512 (CPU_HAS("avx512bw") && CPU_HAS("avx512dq") && CPU_HAS("avx512vl") \\
                         && CPU_HAS("avx512vnni") && CPU_HAS("avx512vpopcntdq"))
    #ifdef _OPENMP
    #include <omp.h>
    #define OPENMP_VERSION _OPENMP
    #define RELEASE_THREAD_POOL() (omp_pause_resource_all(omp_pause_soft) == 0)
    #else
    #define OPENMP_VERSION 0
    #define omp_get_max_threads() 1
    #define RELEASE_THREAD_POOL() 1
    #endif
    """
    const bint RUNS_AVX2
    const bint RUNS_AVX512
    const int OPENMP_VERSION
    int omp_get_max_threads()
    bint RELEASE_THREAD_POOL() nogil


def instruction_sets():
    """The builds that can run here, best last. The baseline is SSE2 on x86-64 and NEON on ARM."""
    return ["baseline", "avx2", "avx512"][:1 + RUNS_AVX2 + (RUNS_AVX2 and RUNS_AVX512)]


def openmp_version():
    """The date of the OpenMP standard that the kernels were built with, or 0 for a serial build."""
    return OPENMP_VERSION


def openmp_threads():
    """OpenMP's current limit, which `OMP_NUM_THREADS` and threadpoolctl set."""
    return omp_get_max_threads()


def release_thread_pool():
    """Stop the OpenMP threads of the calling thread. Return False if it is inside a parallel region, and cannot."""
    cdef bint is_released
    with nogil:
        is_released = RELEASE_THREAD_POOL()
    return is_released
