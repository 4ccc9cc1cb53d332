/* What Cython cannot say: atomics, vector matching of hash bytes, and calls that vary by system.
 * With SPILLCACHE_PORTABLE, Linux gets the forms that other systems do, so that it can test them. */
#ifndef SPILLCACHE_MACHINE_H
#define SPILLCACHE_MACHINE_H

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <time.h>
#include <unistd.h>

#if defined(__linux__) && !defined(SPILLCACHE_PORTABLE)
#define SC_IS_LINUX 1
#else
#define SC_IS_LINUX 0
#endif

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__ || UINTPTR_MAX != UINT64_MAX
#error "spillcache needs a 64-bit little-endian machine"
#endif

static inline uint64_t sc_load(const uint64_t *p) { return __atomic_load_n(p, __ATOMIC_ACQUIRE); }
static inline void sc_store(uint64_t *p, uint64_t v) { __atomic_store_n(p, v, __ATOMIC_RELEASE); }
static inline uint64_t sc_add(uint64_t *p, uint64_t v) {
    return __atomic_fetch_add(p, v, __ATOMIC_RELAXED);
}
static inline int sc_swap_if(uint64_t *p, uint64_t expected, uint64_t v) {
    return __atomic_compare_exchange_n(p, &expected, v, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}
static inline uint32_t sc_load32(const uint32_t *p) { return __atomic_load_n(p, __ATOMIC_ACQUIRE); }
static inline uint32_t sc_set_bits32(uint32_t *p, uint32_t bits) {
    return __atomic_or_fetch(p, bits, __ATOMIC_SEQ_CST);
}
static inline int sc_swap_if32(uint32_t *p, uint32_t expected, uint32_t v) {
    return __atomic_compare_exchange_n(p, &expected, v, 0, __ATOMIC_SEQ_CST, __ATOMIC_ACQUIRE);
}
static inline void sc_full_fence(void) { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
static inline void sc_read_fence(void) { __atomic_thread_fence(__ATOMIC_ACQUIRE); }
static inline void sc_write_fence(void) { __atomic_thread_fence(__ATOMIC_RELEASE); }

/* Without the empty asm, GCC drops a function or a loop that does nothing but prefetch. */
static inline void sc_prefetch(const void *address) {
    __builtin_prefetch(address);
    __asm__ volatile("");
}

/* sc_match sets bit i where hash_bytes[i] == wanted, for the first 12 of 16 readable bytes. */
#if defined(__SSE2__) && !defined(SPILLCACHE_SCALAR)
#include <emmintrin.h>
static inline uint32_t sc_match(const uint8_t *hash_bytes, uint8_t wanted) {
    __m128i loaded = _mm_loadu_si128((const __m128i *)hash_bytes);
    __m128i equal = _mm_cmpeq_epi8(loaded, _mm_set1_epi8(wanted));
    return _mm_movemask_epi8(equal) & 0xFFF;
}
static inline void sc_relax(void) { _mm_pause(); }
#elif defined(__aarch64__) && !defined(SPILLCACHE_SCALAR)
#include <arm_neon.h>
static inline uint32_t sc_match(const uint8_t *hash_bytes, uint8_t wanted) {
    static const uint8_t bits[16] = {1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 0, 0, 0, 0};
    uint8x16_t equal = vandq_u8(vceqq_u8(vld1q_u8(hash_bytes), vdupq_n_u8(wanted)), vld1q_u8(bits));
    return vaddv_u8(vget_low_u8(equal)) | (uint32_t)vaddv_u8(vget_high_u8(equal)) << 8;
}
static inline void sc_relax(void) { __asm__ volatile("isb"); }
#else
static inline uint32_t sc_match(const uint8_t *hash_bytes, uint8_t wanted) {
    uint32_t found = 0;
    for (int slot = 0; slot < 12; slot++) found |= (uint32_t)(hash_bytes[slot] == wanted) << slot;
    return found;
}
static inline void sc_relax(void) {}
#endif

/* Clocks that never step back. The first stops while the host is suspended, and the second runs on.
 * A Mac's CLOCK_MONOTONIC is derived from its wall clock, and has been seen to step back. */
#ifdef __APPLE__
#define SC_STEADY_CLOCK CLOCK_UPTIME_RAW
#define SC_BOOT_CLOCK CLOCK_MONOTONIC_RAW
#elif defined(CLOCK_BOOTTIME)
#define SC_STEADY_CLOCK CLOCK_MONOTONIC
#define SC_BOOT_CLOCK CLOCK_BOOTTIME
#else
#define SC_STEADY_CLOCK CLOCK_MONOTONIC
#define SC_BOOT_CLOCK CLOCK_MONOTONIC
#endif

static inline long sc_page_size(void) { return sysconf(_SC_PAGESIZE); }

/* For private memory that is about to be filled whole. It is only advice, as NumPy gives it. */
static inline void sc_ask_for_huge_pages(void *start, size_t size) {
#ifdef MADV_HUGEPAGE
    size_t unaligned = -(uintptr_t)start & (sc_page_size() - 1);
    madvise((char *)start + unaligned, size - unaligned, MADV_HUGEPAGE);
#endif
}

/* madvise, for the whole pages within a range. Linux itself would round the range outward. */
static inline void sc_advise_within(void *start, size_t size, int advice) {
    uintptr_t mask = sc_page_size() - 1;
    uintptr_t first = ((uintptr_t)start + mask) & ~mask, end = ((uintptr_t)start + size) & ~mask;
    if (first < end) madvise((void *)first, end - first, advice);
}

#ifdef __APPLE__  /* where MADV_DONTNEED keeps the pages */
#define sc_discard_private_pages(start, size) sc_advise_within(start, size, MADV_FREE)
#else
#define sc_discard_private_pages(start, size) sc_advise_within(start, size, MADV_DONTNEED)
#endif

/* Sleep while *word is `expected`, and wake all who do. The wait gives 0 if it was interrupted. */
#if SC_IS_LINUX
#include <linux/futex.h>
#include <sys/syscall.h>
static inline int sc_futex_wait(uint32_t *word, uint32_t expected, uint64_t microseconds) {
    struct timespec limit = {microseconds / 1000000, microseconds % 1000000 * 1000};
    return !syscall(SYS_futex, word, FUTEX_WAIT, expected, &limit, NULL, 0) || errno != EINTR;
}
static inline void sc_futex_wake(uint32_t *word) {
    syscall(SYS_futex, word, FUTEX_WAKE, INT32_MAX, NULL, NULL, 0);
}
#else
static inline int sc_futex_wait(uint32_t *word, uint32_t expected, uint64_t microseconds) {
    return 0;
}
static inline void sc_futex_wake(uint32_t *word) {}
#endif

#if SC_IS_LINUX
#define sc_sync_data fdatasync
#define sc_allocate posix_fallocate
#else
/* Only F_FULLFSYNC empties a Mac's drive cache, and some filesystems do not have it. */
static inline int sc_sync_data(int fd) {
#ifdef F_FULLFSYNC
    if (fcntl(fd, F_FULLFSYNC) != -1) return 0;
    if (errno != ENOTSUP && errno != EOPNOTSUPP && errno != EINVAL && errno != ENOTTY) return -1;
#endif
    return fsync(fd);
}

/* Give a range of a file disk blocks, by writing zeros where it reads as zeros and so may have a
 * hole. Nobody else may be changing the range. Returns an errno. */
static inline int sc_allocate(int fd, uint64_t offset, uint64_t size) {
    char block[4096];
    while (size) {
        ssize_t done = pread(fd, block, size < sizeof(block) ? size : sizeof(block), offset);
        if (done > 0 && !block[0] && !memcmp(block, block + 1, done - 1))
            done = pwrite(fd, block, done, offset);
        if (done < 0 && errno == EINTR) continue;
        if (done <= 0) return done ? errno : EIO;
        offset += done;
        size -= done;
    }
    return 0;
}
#endif

/* The type of a descriptor's filesystem, where the system names it, or "". Another machine's is
 * "remote", whatever it is called. */
#ifdef __APPLE__
#include <sys/mount.h>
static inline void sc_filesystem_type(int fd, char *name, size_t room) {
    struct statfs status;
    name[0] = 0;
    if (!fstatfs(fd, &status)) {
        int is_remote = !(status.f_flags & MNT_LOCAL) && !strstr(status.f_fstypename, "fuse");
        strlcpy(name, is_remote ? "remote" : status.f_fstypename, room);
    }
}
#else
static inline void sc_filesystem_type(int fd, char *name, size_t room) { name[0] = 0; }
#endif

#ifndef SHM_NORESERVE
#define SHM_NORESERVE 0
#endif
#ifndef MADV_REMOVE
#define MADV_REMOVE MADV_DONTNEED
#endif
#ifndef MAP_NORESERVE
#define MAP_NORESERVE 0
#endif

/* In a fault build, SPILLCACHE_CRASH=name:N kills the process the Nth time it passes `name`. */
#ifdef SPILLCACHE_FAULTS
#include <signal.h>
#include <stdlib.h>
static inline void sc_crash_point(const char *name) {
    static long passes;
    const char *plan = getenv("SPILLCACHE_CRASH");
    size_t size = strlen(name);
    if (plan && !strncmp(plan, name, size) && plan[size] == ':' && ++passes >= atol(plan + size + 1))
        kill(getpid(), SIGKILL);
}
#else
#define sc_crash_point(name) ((void)(name))
#endif

#endif
