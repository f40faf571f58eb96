/* Ways to cause faults and to restrict a process, for the tests and the benchmarks. */
#ifndef SUPPORT_H
#define SUPPORT_H

#include <linux/perf_event.h>
#include <pthread.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* For set-up that must work. Exits if it does not. */
#define REQUIRE(condition) ((condition) ? (void)0 : requirement_failed(__FILE__, __LINE__, #condition))
__attribute__((noreturn)) void requirement_failed(const char *file, int line, const char *what);

#ifdef __SANITIZE_ADDRESS__
enum { IS_SANITIZED = 1 };
#else
enum { IS_SANITIZED = 0 };
#endif

/* memory.c */

extern size_t page_size;
/* Each page takes one soft fault when it is written. */
char *fresh_pages(size_t pages);
/* Makes them fresh again. */
void discard_pages(char *memory, size_t pages);
/* Each page takes one hard fault when it is read. NULL where the file system cannot do that. */
char *uncached_pages(size_t pages);
/* 0 and NULL without transparent huge pages. The kernel may still give small ones. */
size_t huge_page_size(void);
char *huge_pages(size_t pages);
/* Both return the address after the last page. */
char *write_pages(char *memory, size_t pages);
char *read_pages(char *memory, size_t pages);
/* Brings the program's code, data and stack into memory, so that only intended faults remain. */
void prefault_program(void);
void prefault_stack(void);
/* The calling thread's so far, or -1 if a test has made the call fail. */
long faults_by_rusage(void);
/* What the process has in memory, after malloc has given back what it can. It includes the library's own heap. */
size_t anonymous_bytes(void);

/* process.c */

/* Opens a software event on the calling thread, without perfcore. */
struct perf_event_attr software_attr(uint64_t config);
int open_event(struct perf_event_attr *attr, pid_t tid, int cpu, int group);
int perf_events_allowed(void);
int kernel_events_allowed(void);
int page_sizes_are_sampled(void);
long paranoid_level(void);
/* Each makes a system call fail in this thread and its future children. */
void deny_syscall(long number, int error);
void deny_ioctl(unsigned request, int error);
void deny_perf_events(int error);
/* Holds up that call of this thread until it is answered through the returned descriptor. -1 if that cannot be done. */
int listen_to_syscall(long number);
void drop_privileges(void);
/* Sets the soft and the hard limit. */
void set_limit(int resource, uint64_t soft, uint64_t hard);
int open_descriptors(void);
int perf_mappings(void);
int thread_count(void);
/* The CPUs that the process was allowed at its start. `nth_cpu` wraps around. */
int cpu_count(void);
int nth_cpu(int index);
void pin_to_cpu(int cpu);
pthread_t spawn(void *(*body)(void *), void *argument);
void join(pthread_t thread);
int64_t clock_ns(int clock);
void sleep_ms(int milliseconds);
/* Uses that much CPU time, nearly all of it in user mode. */
void spin_ms(int milliseconds);

#ifdef __cplusplus
}
#endif
#endif
