// Puts canary bytes after each block that a kernel allocates, and checks them when it is freed.
// The linker's --wrap option sends the kernel's calls here. Every block is a real one of the C
// library, so other code may free it.
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

// The canary is NaN in every floating dtype, so a value that is read from it shows too.
enum { CANARY_BYTES = 64, CANARY = 0xFF, MAX_BLOCKS = 256 };

static struct {
    unsigned char *start;
    size_t size;
} blocks[MAX_BLOCKS];
static int block_count;
static char lock;

// The suite sets this to 0 before a call, and reads it afterwards. In a standalone script it stays
// negative, and an overflow ends the program.
extern int heap_overflows;
__attribute__((visibility("default"))) int heap_overflows = -1;

// Forgets a block, and returns its size, or 0 if it has no canary. The caller holds the lock.
static size_t forget(void *start) {
    for (int i = block_count - 1; i >= 0; i--) {
        if (blocks[i].start != start) continue;
        size_t size = blocks[i].size;
        blocks[i] = blocks[--block_count];
        return size;
    }
    return 0;
}

static size_t padded(size_t size, size_t alignment) {
    size_t total = size + (alignment > CANARY_BYTES ? alignment : (size_t)CANARY_BYTES);
    return total < size ? size : total;  // such a request fails either way
}

static void *guard(void *start, size_t size) {
    if (!start) return start;
    memset((char *)start + size, CANARY, CANARY_BYTES);
    while (__atomic_test_and_set(&lock, __ATOMIC_ACQUIRE)) sched_yield();
    forget(start);  // other code has freed an earlier block at this address
    if (block_count < MAX_BLOCKS) {
        blocks[block_count].start = (unsigned char *)start;
        blocks[block_count++].size = size;
    }
    __atomic_clear(&lock, __ATOMIC_RELEASE);
    return start;
}

// `stated_size` is what `delete` was given, or 0. The C++ library frees some of the kernel's objects
// itself, so only an equal size shows that a block from `new` is still the one in the table.
static void check(void *start, size_t stated_size) {
    while (__atomic_test_and_set(&lock, __ATOMIC_ACQUIRE)) sched_yield();
    size_t size = forget(start);
    __atomic_clear(&lock, __ATOMIC_RELEASE);
    if (!size || (stated_size && stated_size != size)) return;
    for (int past = 0; past < CANARY_BYTES; past++) {
        if (((unsigned char *)start)[size + past] == CANARY) continue;
        if (heap_overflows >= 0) {
            heap_overflows = 1;
            return;
        }
        fprintf(stderr, "it writes past the end of its own heap block of %zu bytes\n", size);
        abort();
    }
}

#define WRAP(result, name, parameters) \
    result __real_##name parameters;   \
    result __wrap_##name parameters;   \
    result __wrap_##name parameters

WRAP(void *, malloc, (size_t size)) { return guard(__real_malloc(padded(size, 0)), size); }

WRAP(void *, calloc, (size_t count, size_t each)) {
    size_t size;
    if (__builtin_mul_overflow(count, each, &size)) return NULL;
    return guard(__real_calloc(padded(size, 0), 1), size);
}

WRAP(void *, aligned_alloc, (size_t alignment, size_t size)) {
    return guard(__real_aligned_alloc(alignment, padded(size, alignment)), size);
}

WRAP(int, posix_memalign, (void **start, size_t alignment, size_t size)) {
    int error = __real_posix_memalign(start, alignment, padded(size, alignment));
    if (!error) guard(*start, size);
    return error;
}

WRAP(void *, realloc, (void *start, size_t size)) {
    check(start, 0);
    return size ? guard(__real_realloc(start, padded(size, 0)), size) : __real_realloc(start, 0);
}

WRAP(void, free, (void *start)) {
    check(start, 0);
    __real_free(start);
}

// These are the mangled names of `new[]`, `delete[]`, `new` and `delete`, with and without a size.
WRAP(void *, _Znam, (size_t size)) { return guard(__real__Znam(padded(size, 0)), size); }

WRAP(void, _ZdaPv, (void *start)) {
    check(start, 0);
    __real__ZdaPv(start);
}

WRAP(void, _ZdaPvm, (void *start, size_t size)) {
    check(start, size);
    __real__ZdaPv(start);
}

WRAP(void *, _Znwm, (size_t size)) { return guard(__real__Znwm(padded(size, 0)), size); }

WRAP(void, _ZdlPv, (void *start)) {
    check(start, (size_t)-1);
    __real__ZdlPv(start);
}

WRAP(void, _ZdlPvm, (void *start, size_t size)) {
    check(start, size);
    __real__ZdlPv(start);
}

#ifdef __cplusplus
}
#endif
