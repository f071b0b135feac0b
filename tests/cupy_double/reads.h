// Marks the bytes of a watched range that a kernel loads. The compiler's address sanitiser puts a call before
// each load, and these functions take the place of its library.
static unsigned long watched_start, watched_bytes;
static bool* marks;

extern "C" void watch(unsigned long start, unsigned long bytes, bool* seen) {
    watched_start = start, watched_bytes = bytes, marks = seen;
}

#define HOOK extern "C" __attribute__((no_sanitize_address, visibility("hidden"))) void

HOOK __asan_loadN_noabort(void* address, long size) {
    unsigned long offset = (unsigned long)address - watched_start;
    for (; size > 0 && offset < watched_bytes; size--) marks[offset++] = true;
}

#define LOAD(SIZE) HOOK __asan_load##SIZE##_noabort(void* address) { __asan_loadN_noabort(address, SIZE); }
LOAD(1) LOAD(2) LOAD(4) LOAD(8) LOAD(16)
#undef LOAD

HOOK __asan_handle_no_return() {}
#undef HOOK
