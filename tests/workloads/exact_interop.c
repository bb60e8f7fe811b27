// The native half of Exact.cs: calls back into managed code from frames that have no frame pointer.
__attribute__((noipa)) long native_inner(long (*callback)(long), long n) {
    // Stale code addresses, which a scan of the stack would take for frames.
    void *volatile locals[16];
    for (int i = 0; i < 16; i++) locals[i] = __builtin_return_address(0);
#ifdef __x86_64__
    __asm__ volatile("mov $1, %%ebp" ::: "rbp");
#endif
    return callback(n) + (locals[0] != 0);
}

long native_outer(long (*callback)(long), long n) { return native_inner(callback, n) + 1; }
