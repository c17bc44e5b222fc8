/* This text goes before a C or C++ file that has tripwires. It must compile in every version of both languages, with
   all warnings as errors. It includes no header, since the file may yet define macros that select a header's
   features. */
#if !defined PROSECUTE_TRIPWIRE && !defined __ASSEMBLER__

/* The functions of the C library get other names, which cannot clash with the file's own declarations.
   prosecute_mark is weak, so that many files may define it. It is not static, so that an inline function may
   call it. */
#ifdef __cplusplus
extern "C" {
int prosecute_mkdir(const char *, unsigned) __asm__("mkdir");
int *prosecute_errno(void) __asm__("__errno_location");
int prosecute_mark(const char *) __attribute__((weak));
}
#else
int prosecute_mkdir(const char *, unsigned) __asm__("mkdir");
int *prosecute_errno(void) __asm__("__errno_location");
int prosecute_mark(const char *) __attribute__((weak));
#endif

int prosecute_mark(const char *prosecute_path) {
    static int prosecute_is_marked;
    if (!__atomic_load_n(&prosecute_is_marked, __ATOMIC_RELAXED)) {
        int prosecute_saved = *prosecute_errno();
        prosecute_mkdir(prosecute_path, 0700);
        *prosecute_errno() = prosecute_saved;
        __atomic_store_n(&prosecute_is_marked, 1, __ATOMIC_RELAXED);
    }
    return 0;
}

#ifndef __cplusplus
/* C89 allows no statement before a function's declarations, so the tripwire is a declaration. Its name has the number
   of its line, so that it shadows no other tripwire. */
#define PROSECUTE_JOIN(start, end) start##end
#define PROSECUTE_NAME(line) PROSECUTE_JOIN(prosecute_fired_, line)
#define PROSECUTE_TRIPWIRE(path) int PROSECUTE_NAME(__LINE__) __attribute__((unused)) = prosecute_mark(path)
#elif __cplusplus < 201402L
#define PROSECUTE_TRIPWIRE(path) prosecute_mark(path)
#else
/* A constexpr function may have a tripwire, which does nothing while the compiler evaluates that function. */
extern "C++" constexpr int prosecute_mark_when_running(const char *prosecute_path) {
    return __builtin_is_constant_evaluated() ? 0 : prosecute_mark(prosecute_path);
}
#define PROSECUTE_TRIPWIRE(path) prosecute_mark_when_running(path)
#endif

/* A test of a macro counts as a use, so there is no warning even if every tripwire is in code that is compiled out. */
#if defined PROSECUTE_TRIPWIRE && defined PROSECUTE_NAME && defined PROSECUTE_JOIN
#endif
#endif
#line 1
