#include <fcntl.h>
#include <link.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#include "support.h"

size_t page_size;

__attribute__((constructor)) static void find_page_size(void) { page_size = (size_t)sysconf(_SC_PAGESIZE); }

/* AddressSanitizer looks up each access in its shadow memory, which faults like any other. */
static void prefault_shadow(uintptr_t start, size_t bytes) {
#ifdef __SANITIZE_ADDRESS__
  size_t scale, offset;
  __asan_get_shadow_mapping(&scale, &offset);
  uintptr_t first = ((start >> scale) + offset) & -page_size, last = ((start + bytes) >> scale) + offset;
  read_pages((char *)first, (last - first) / page_size + 1);
#else
  (void)start, (void)bytes;
#endif
}

char *fresh_pages(size_t pages) {
  char *memory = mmap(NULL, pages * page_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(memory != MAP_FAILED);
  madvise(memory, pages * page_size, MADV_NOHUGEPAGE);
  prefault_shadow((uintptr_t)memory, pages * page_size);
  return memory;
}

size_t huge_page_size(void) {
  char text[32] = "";
  int file = open("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size", O_RDONLY);
  if (file >= 0) REQUIRE(read(file, text, sizeof text - 1) > 0 && close(file) == 0);
  return (size_t)atol(text);
}

char *huge_pages(size_t pages) {
  size_t size = huge_page_size();
  if (size == 0) return NULL;
  char *room = fresh_pages((pages + 1) * size / page_size), *memory = room + -(uintptr_t)room % size;
  return madvise(memory, pages * size, MADV_HUGEPAGE) == 0 ? memory : NULL;
}

void discard_pages(char *memory, size_t pages) { REQUIRE(madvise(memory, pages * page_size, MADV_DONTNEED) == 0); }

char *uncached_pages(size_t pages) {
  size_t bytes = pages * page_size;
  char path[] = "/var/tmp/perfcore-XXXXXX";
  int file = mkstemp(path);
  if (file < 0) return NULL;
  unlink(path);
  unsigned char *scratch = malloc(bytes);
  memset(scratch, 1, bytes);
  REQUIRE(write(file, scratch, bytes) == (ssize_t)bytes && fsync(file) == 0);
  char *memory = mmap(NULL, bytes, PROT_READ, MAP_SHARED, file, 0);
  REQUIRE(memory != MAP_FAILED && madvise(memory, bytes, MADV_RANDOM) == 0);
  int cached = 1;
  for (int attempt = 0; cached && attempt < 10; attempt++) {
    REQUIRE(posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED) == 0 && mincore(memory, bytes, scratch) == 0);
    cached = memchr(scratch, 1, pages) != NULL;
  }
  free(scratch);
  close(file);
  return cached ? NULL : memory;
}

__attribute__((no_sanitize("address"))) char *write_pages(char *memory, size_t pages) {
  for (; pages--; memory += page_size) *(volatile char *)memory = 1;
  return memory;
}

__attribute__((no_sanitize("address"))) char *read_pages(char *memory, size_t pages) {
  for (; pages--; memory += page_size) (void)*(volatile char *)memory;
  return memory;
}

__attribute__((noinline)) void prefault_stack(void) {
  char area[48 << 10];
  memset(area, 0, sizeof area);
#ifdef __SANITIZE_ADDRESS__
  /* Each frame writes to the stack's shadow, which would otherwise fault where a new page of it begins. */
  __asan_poison_memory_region(area, sizeof area), __asan_unpoison_memory_region(area, sizeof area);
#endif
  __asm__ volatile("" : : "r"(area) : "memory");
}

__attribute__((no_sanitize("address"))) static int prefault_object(struct dl_phdr_info *object, size_t size,
                                                                   void *unused) {
  (void)size, (void)unused;
  const ElfW(Phdr) *end = object->dlpi_phdr + object->dlpi_phnum;
  uintptr_t read_only_end = 0;
  for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < end; segment++)
    if (segment->p_type == PT_GNU_RELRO) read_only_end = object->dlpi_addr + segment->p_vaddr + segment->p_memsz;
  for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < end; segment++) {
    if (segment->p_type != PT_LOAD) continue;
    uintptr_t start = object->dlpi_addr + segment->p_vaddr;
    prefault_shadow(start, segment->p_memsz);
    for (uintptr_t page = start & -page_size; page < start + segment->p_memsz; page += page_size) {
      if (segment->p_flags & PF_W && page + page_size > read_only_end)
        __atomic_fetch_or((volatile int *)page, 0, __ATOMIC_RELAXED);
      else
        read_pages((char *)page, 1);
    }
  }
  return 0;
}

/* The kernel puts new mappings, the library's among them, just below the earlier ones. */
static void prefault_shadow_of_future_mappings(void) {
  enum { BYTES = 32 << 20 };
  char *next = mmap(NULL, BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(next != MAP_FAILED && munmap(next, BYTES) == 0);
  prefault_shadow((uintptr_t)next, getauxval(AT_BASE) + (1 << 20) - (uintptr_t)next);
}

void prefault_program(void) {
  if (IS_SANITIZED) prefault_shadow_of_future_mappings();
  dl_iterate_phdr(prefault_object, NULL);
  prefault_stack();
}

long faults_by_rusage(void) {
  struct rusage usage;
  return getrusage(RUSAGE_THREAD, &usage) == 0 ? usage.ru_minflt + usage.ru_majflt : -1;
}

size_t anonymous_bytes(void) {
  size_t resident, from_files;
  malloc_trim(0);
  FILE *statm = fopen("/proc/self/statm", "r");
  REQUIRE(statm && fscanf(statm, "%*u %zu %zu", &resident, &from_files) == 2 && fclose(statm) == 0);
  return (resident - from_files) * page_size;
}
