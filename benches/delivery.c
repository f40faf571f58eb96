/* What a session's samples cost, beside a bare ring and beside Profilo's settings: a wake-up for each. */
#include <poll.h>
#include <sys/eventfd.h>

#include "api.h"
#include "bare.h"

enum { PAGES = 10000 };
static char *memory;
static uint64_t checksum;

static void add_word(uint64_t word) { checksum += word; }
static void (*volatile visit_word)(uint64_t) = add_word;
static void on_sample(void *user, const struct perfcore_sample *sample) { (void)user, checksum += sample->addr; }

/* CPU added to each fault */

static double cpu_per_fault(long pages) {
  discard_pages(memory, pages);
  int64_t began = clock_ns(CLOCK_PROCESS_CPUTIME_ID);
  write_pages(memory, pages);
  return (double)(clock_ns(CLOCK_PROCESS_CPUTIME_ID) - began) / (double)pages;
}

static double our_sampled_fault(long pages) {
  session_t session = session_open(1, 0, on_sample);
  session_attach(session), session_start(session);
  double ns = cpu_per_fault(pages);
  session_close(session);
  return ns - cpu_per_fault(pages);
}

static int stop_reading;

static void *read_bare_ring(void *ring) {
  pin_to_cpu(nth_cpu(1));
  struct pollfd waits[] = {{((struct bare_ring *)ring)->fd, POLLIN, 0}, {stop_reading, POLLIN, 0}};
  while (poll(waits, 2, -1) > 0 && !waits[1].revents)
    bare_drain((struct bare_ring *)ring, ADDRESS_FIELD, 1, visit_word);
  return NULL;
}

static double sampled_fault(struct perf_event_attr *attr, long pages) {
  struct bare_ring ring = bare_map(open_event(attr, 0, nth_cpu(0), -1), SESSION_RING_BYTES);
  stop_reading = eventfd(0, 0);
  pthread_t reader = spawn(read_bare_ring, &ring);
  double ns = cpu_per_fault(pages);
  eventfd_write(stop_reading, 1);
  join(reader);
  close(stop_reading);
  bare_close(&ring);
  return ns - cpu_per_fault(pages);
}

static double bare_sampled_fault(long pages) {
  struct perf_event_attr attr = like_a_session();
  attr.watermark = 1;
  attr.wakeup_watermark = SESSION_RING_BYTES / 4;
  return sampled_fault(&attr, pages);
}

static double profilo_sampled_fault(long pages) {
  struct perf_event_attr attr = bare_sampler(SESSION_FIELDS | PERF_SAMPLE_CPU | PERF_SAMPLE_READ);
  attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING | PERF_FORMAT_ID;
  attr.wakeup_events = 1;
  return sampled_fault(&attr, pages);
}

/* Reader CPU for each record */

static session_t reading;

static void stop_at_first_sample(void *user, const struct perfcore_sample *sample) {
  if (!checksum) session_stop(reading);
  on_sample(user, sample);
}

static double time_reading(session_t session, long pages, void (*deliver)(session_t)) {
  session_attach(reading = session);
  cpu_per_fault(pages);
  checksum = 0;
  double ns = TIME_OF(1, deliver(session));
  ns /= (double)session_stats(session).samples;
  session_close(session);
  return ns;
}

static void drain(session_t session) { session_drain(session); }
/* In time order, the latest records are held back until the stop. */
static void drain_and_stop(session_t session) { session_drain(session), session_stop(session); }

static double our_drain(long pages) { return time_reading(session_open(1, 0, on_sample), pages, drain); }
static double our_ordered_drain(long pages) {
  return time_reading(session_open(1, PERFCORE_SESSION_TIME_ORDERED, on_sample), pages, drain_and_stop);
}
static double our_detailed_drain(long pages) {
  return time_reading(session_open(1, SESSION_DETAILS, on_sample), pages, drain);
}
static double our_run(long pages) { return time_reading(session_open(1, 0, stop_at_first_sample), pages, session_run); }

static double bare_reading(long pages) {
  struct perf_event_attr attr = like_a_session();
  struct bare_ring ring = bare_map(open_event(&attr, 0, nth_cpu(0), -1), SESSION_RING_BYTES);
  long samples = 0;
  cpu_per_fault(pages);
  double ns = TIME_OF(1, samples = bare_drain(&ring, ADDRESS_FIELD, 1, visit_word));
  bare_close(&ring);
  return ns / (double)samples;
}

void bench_delivery(void) {
  memory = fresh_pages(PAGES);
  keep_hooks_on();
  pin_to_cpu(nth_cpu(0));
  compare("CPU added to a sampled fault", our_sampled_fault, "bare ring", bare_sampled_fault, PAGES, 51, COST_AT_MOST,
          1.15);
  compare("  the same", our_sampled_fault, "Profilo's settings", profilo_sampled_fault, PAGES, 7, TIMES_FASTER, 10);
  compare("drain, for each of 10,000 records", our_drain, "bare ring", bare_reading, PAGES, 21, COST_AT_MOST, 2);
  compare("  in time order", our_ordered_drain, "bare ring", bare_reading, PAGES, 7, NO_GOAL, 0);
  compare("  of 1,000, with registers, page sizes, a group", our_detailed_drain, "bare ring", bare_reading, 1000, 7,
          NO_GOAL, 0);
  compare("drain, for each of 1,000 records", our_drain, "bare ring", bare_reading, 1000, 31, NO_GOAL, 0);
  compare("run, for each of 10,000 records", our_run, "bare ring", bare_reading, PAGES, 7, NO_GOAL, 0);
}
