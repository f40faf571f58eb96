// C++17 handles for perfcore.h. SPDX-License-Identifier: MIT OR Apache-2.0
//
// Handles are move-only. A failure throws perfcore::error or, without exceptions, aborts. An
// exception from a listener never enters the library: it stops the session, and is thrown again by
// the next run(), drain() or stop().
#ifndef PERFCORE_HPP
#define PERFCORE_HPP

#include <perfcore.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <system_error>
#include <type_traits>
#include <utility>
#include <vector>

namespace perfcore {

class error : public std::system_error {
 public:
  error(int number, const char *message) : std::system_error(number, std::generic_category(), message) {}
};

namespace detail {

[[noreturn]] inline void fail(int result) {
#ifdef __cpp_exceptions
  throw error(-result, perfcore_last_error());
#else
  std::fprintf(stderr, "perfcore: %s (error %d)\n", perfcore_last_error(), -result);
  std::abort();
#endif
}

inline std::size_t check(int result) {
  if (result < 0) fail(result);
  return static_cast<std::size_t>(result);
}

// The text may grow between the call that measures it and the one that gets it.
template <class Write>
std::string text(Write write) {
  // Starting with the last length saves rendering a long text twice.
  static std::atomic<std::size_t> last_length{0};
  std::string text(last_length + 4096, '\0');
  for (;;) {
    std::size_t length = check(write(text.data(), text.size() + 1)), room = text.size();
    text.resize(last_length = length);
    if (length <= room) return text;
  }
}

template <class Options>
Options sized(Options options) {
  options.size = sizeof options;
  return options;
}

template <class Handle, void (*Close)(Handle *)>
class handle {
 public:
  Handle *get() const noexcept { return handle_.get(); }

 protected:
  template <class Open, class... Arguments>
  explicit handle(Open open, Arguments... arguments) {
    Handle *opened = nullptr;
    check(open(arguments..., &opened));
    handle_.reset(opened);
  }

 private:
  struct closer {
    void operator()(Handle *opened) const noexcept { Close(opened); }
  };
  std::unique_ptr<Handle, closer> handle_;
};

// A handle whose reads fill one value for each event.
template <class Handle, void (*Close)(Handle *), int (*Describe)(Handle *, std::size_t, const char **, const char **)>
class columns : public handle<Handle, Close> {
 public:
  std::size_t size() const noexcept { return values_.size(); }
  const char *name(std::size_t index) const { return describe(index).first; }
  const char *unit(std::size_t index) const { return describe(index).second; }

 protected:
  template <class... Arguments>
  explicit columns(Arguments... arguments)
      : handle<Handle, Close>(arguments...), values_(check(Describe(this->get(), 0, nullptr, nullptr))) {}

  std::vector<perfcore_value> values_;

 private:
  std::pair<const char *, const char *> describe(std::size_t index) const {
    std::pair<const char *, const char *> texts;
    check(Describe(this->get(), index, &texts.first, &texts.second));
    return texts;
  }
};

template <class Options>
struct sized_copy {
  explicit sized_copy(const Options &given) : options(sized(given)) {}
  operator const Options *() const noexcept { return &options; }
  Options options;
};

}  // namespace detail

inline std::string diagnose() { return detail::text(perfcore_diagnose); }

// Take page faults in advance. The flags are PERFCORE_PREFAULT_*.
inline void prefault(const void *address, std::size_t bytes, std::uint32_t flags = 0) {
  detail::check(perfcore_prefault(const_cast<void *>(address), bytes, flags));
}
inline void prefault_stack(std::size_t bytes, std::uint32_t flags = 0) {
  detail::check(perfcore_prefault_stack(bytes, flags));
}
inline void prefault_heap(std::size_t bytes, std::uint32_t flags = 0) {
  detail::check(perfcore_prefault_heap(bytes, flags));
}
inline void prefault_program(std::uint32_t flags = 0) { detail::check(perfcore_prefault_program(flags)); }
inline std::string list_events() { return detail::text(perfcore_list_events); }

inline std::chrono::nanoseconds clock_offset(int clock) {
  std::int64_t offset = 0;
  std::uint64_t bound = 0;
  detail::check(perfcore_clock_offset_bounded(clock, &offset, &bound));
  return std::chrono::nanoseconds(offset);
}

// The `size` of an options struct is filled in for you.
class counters : public detail::columns<perfcore_counters, perfcore_counters_close, perfcore_counters_describe> {
 public:
  explicit counters(const std::string &events, const perfcore_counters_opts &opts = {})
      : columns(perfcore_counters_open, events.c_str(), detail::sized_copy(opts)) {}

  void start() { detail::check(perfcore_counters_start(get())); }
  void stop() { detail::check(perfcore_counters_stop(get())); }

  // The next read overwrites these.
  const std::vector<perfcore_value> &read() {
    detail::check(perfcore_counters_read(get(), values_.data(), values_.size()));
    return values_;
  }
};

class series : public detail::columns<perfcore_series, perfcore_series_close, perfcore_series_describe> {
 public:
  series(const std::string &events, std::chrono::nanoseconds interval, const perfcore_counters_opts &opts = {})
      : columns(perfcore_series_open, events.c_str(), static_cast<std::uint64_t>(interval.count()),
                detail::sized_copy(opts)) {}

  // The next tick's CLOCK_MONOTONIC time, or nothing if the timeout passed. Negative is no limit.
  std::optional<std::chrono::nanoseconds> next(int timeout_ms = -1) {
    std::uint64_t time = 0;
    if (!detail::check(perfcore_series_next(get(), timeout_ms, &time, values_.data(), values_.size()))) return {};
    return std::chrono::nanoseconds(time);
  }

  const std::vector<perfcore_value> &values() const noexcept { return values_; }
};

class regions : public detail::handle<perfcore_regions, perfcore_regions_close> {
 public:
  explicit regions(const std::string &events) : handle(perfcore_regions_open, events.c_str()) {}

  perfcore_region_stats stats(const std::string &name, std::size_t event) const {
    auto totals = detail::sized(perfcore_region_stats{});
    detail::check(perfcore_regions_get(get(), name.c_str(), event, &totals));
    return totals;
  }

  double quantile(const std::string &name, std::size_t event, double q) const {
    double value = 0;
    detail::check(perfcore_regions_quantile(get(), name.c_str(), event, q, &value));
    return value;
  }

  void reset() const { detail::check(perfcore_regions_reset(get())); }
  void add_metric(const std::string &name, const std::string &formula) const {
    detail::check(perfcore_regions_add_metric(get(), name.c_str(), formula.c_str()));
  }

  std::string report(std::uint32_t format = PERFCORE_FORMAT_TABLE) const {
    return detail::text(
        [&](char *text, std::size_t room) { return perfcore_regions_report(get(), format, text, room); });
  }
};

// A region that lasts as long as this object. One that ends on another thread, or before a region
// that began inside it, is left out, and its totals get PERFCORE_VALUE_OUT_OF_ORDER.
class region {
 public:
  [[nodiscard]] region(const regions &all, const char *name) : all_(all.get()) {
    detail::check(perfcore_region_enter_scope(all_, name, &scope_));
  }
  region(const region &) = delete;
  region &operator=(const region &) = delete;
  ~region() {
    if (all_) perfcore_region_leave_scope(all_, &scope_);
  }

  // Ends it now. Unlike the destructor, this throws if that fails.
  void leave() {
    if (all_) detail::check(perfcore_region_leave_scope(std::exchange(all_, nullptr), &scope_));
  }

 private:
  perfcore_regions *all_;
  perfcore_region_scope scope_ = {};
};

class guard : public detail::handle<perfcore_guard, perfcore_guard_close> {
 public:
  explicit guard(const perfcore_guard_opts &opts = {}) : handle(perfcore_guard_open, detail::sized_copy(opts)) {}

  void enter() const noexcept { perfcore_guard_enter(get()); }
  std::uint64_t leave() const noexcept { return perfcore_guard_leave(get()); }
  perfcore_block leave_block() const {
    auto block = detail::sized(perfcore_block{});
    detail::check(perfcore_guard_leave_block(get(), &block));
    return block;
  }
  std::uint32_t capabilities() const {
    return static_cast<std::uint32_t>(detail::check(perfcore_guard_capabilities(get())));
  }

  struct detailed_fault : perfcore_fault, perfcore_fault_details {};

  // The same as take_faults, with each fault's duration and cause.
  std::vector<detailed_fault> take_detailed_faults() const {
    constexpr std::size_t batch = 32;
    std::vector<detailed_fault> all;
    perfcore_fault faults[batch];
    perfcore_fault_details details[batch];
    for (std::size_t taken = batch; taken == batch;) {
      taken = detail::check(perfcore_guard_faults_with_details(get(), faults, batch, nullptr, 0, details));
      for (std::size_t index = 0; index < taken; index++) all.push_back({faults[index], details[index]});
    }
    return all;
  }

  std::vector<perfcore_fault> take_faults() const {
    constexpr std::size_t batch = 256;
    std::vector<perfcore_fault> faults;
    for (std::size_t taken = batch; taken == batch; faults.resize(faults.size() - batch + taken)) {
      faults.resize(faults.size() + batch);
      taken = detail::check(perfcore_guard_faults(get(), &faults[faults.size() - batch], batch));
    }
    return faults;
  }

  std::string report() const {
    return detail::text([&](char *text, std::size_t room) { return perfcore_guard_report(get(), text, room); });
  }
};

// A guarded block that lasts as long as this object. It adds its faults to `total`, if given. That
// becomes UINT64_MAX if they are unknown, as when the block ends before one that began inside it.
class guarded {
 public:
  [[nodiscard]] explicit guarded(const guard &by, std::uint64_t *total = nullptr) noexcept
      : by_(by), total_(total), scope_(perfcore_guard_enter_scope(by.get())) {}
  guarded(const guarded &) = delete;
  guarded &operator=(const guarded &) = delete;
  ~guarded() {
    std::uint64_t faults = perfcore_guard_leave_scope(by_.get(), scope_);
    if (total_) *total_ = faults > UINT64_MAX - *total_ ? UINT64_MAX : *total_ + faults;
  }

 private:
  const guard &by_;
  std::uint64_t *total_;
  std::uint64_t scope_;
};

class profile : public detail::handle<perfcore_profile, perfcore_profile_close> {
 public:
  explicit profile(const char *events = nullptr, const perfcore_profile_opts &opts = {})
      : handle(perfcore_profile_open, events, detail::sized_copy(opts)) {}

  void stop() { detail::check(perfcore_profile_stop(get())); }
  void write(const std::string &path) const { detail::check(perfcore_profile_write(get(), path.c_str())); }
};

class symbolizer : public detail::handle<perfcore_symbolizer, perfcore_symbolizer_close> {
 public:
  explicit symbolizer(std::int32_t pid = 0) : handle(perfcore_symbolizer_open, pid) {}

  /* The frames' strings last as long as this does. */
  std::vector<perfcore_frame> symbolize(const std::uint64_t *chain, std::size_t length) const {
    std::vector<perfcore_frame> frames(2 * length);
    for (std::size_t room = 0; room < frames.size();) {
      room = frames.size();
      frames.resize(detail::check(perfcore_symbolize(get(), chain, length, frames.data(), room)));
    }
    return frames;
  }
  std::vector<perfcore_frame> symbolize(std::uint64_t address) const { return symbolize(&address, 1); }
};

struct listener {
  std::function<void(const perfcore_sample &)> on_sample = {};
  std::function<void(const perfcore_mapping &)> on_mmap = {};
  std::function<void(const perfcore_task &)> on_fork = {}, on_exit = {};
  std::function<void(std::uint64_t)> on_lost = {};
  std::function<void()> on_stop = {};
};

class session {
 public:
  session(const std::vector<perfcore_event_spec> &specs, listener callbacks, const perfcore_session_opts &opts = {})
      : state_(std::make_unique<state>()) {
    const listener &given = state_->callbacks = std::move(callbacks);
    perfcore_listener table = detail::sized(perfcore_listener{});
    if (given.on_sample) table.on_sample = [](void *user, auto *sample) { call(user, &listener::on_sample, *sample); };
    if (given.on_mmap) table.on_mmap = [](void *user, auto *mapping) { call(user, &listener::on_mmap, *mapping); };
    if (given.on_fork) table.on_fork = [](void *user, auto *task) { call(user, &listener::on_fork, *task); };
    if (given.on_exit) table.on_exit = [](void *user, auto *task) { call(user, &listener::on_exit, *task); };
    if (given.on_lost)
      table.on_lost = [](void *user, std::uint64_t records) { call(user, &listener::on_lost, records); };
    if (given.on_stop) table.on_stop = [](void *user) { call(user, &listener::on_stop); };
    open(specs, table, opts);
  }

  // For samples alone. It is faster, as no std::function is in the way.
  template <class OnSample, class = std::enable_if_t<std::is_invocable_v<OnSample &, const perfcore_sample &>>>
  session(const std::vector<perfcore_event_spec> &specs, OnSample on_sample, const perfcore_session_opts &opts = {})
      : state_(std::make_unique<state>()) {
    if constexpr (std::is_pointer_v<OnSample> || std::is_same_v<OnSample, decltype(listener::on_sample)>) {
      if (!on_sample) {
        open(specs, detail::sized(perfcore_listener{}), opts);
        return;
      }
    }
    state_->on_sample = std::make_shared<OnSample>(std::move(on_sample));
    perfcore_listener table = detail::sized(perfcore_listener{});
    table.on_sample = [](void *user, auto *sample) {
      catching(user, [&](state &self) { (*static_cast<OnSample *>(self.on_sample.get()))(*sample); });
    };
    open(specs, table, opts);
  }

  perfcore_session *get() const noexcept { return state_ ? state_->handle : nullptr; }
  void attach() { detail::check(perfcore_session_attach(get())); }
  void start() { detail::check(perfcore_session_start(get())); }
  void run() { finish(perfcore_session_run(get())); }
  std::size_t drain() { return finish(perfcore_session_drain(get())); }
  void stop() { finish(perfcore_session_stop(get())); }
  void detach() { finish(perfcore_session_detach(get())); }
  int fd() const { return static_cast<int>(detail::check(perfcore_session_fd(get()))); }

  perfcore_session_stats stats() const {
    auto totals = detail::sized(perfcore_session_stats{});
    detail::check(perfcore_session_get_stats(get(), &totals));
    return totals;
  }

 private:
  struct state {
    ~state() { perfcore_session_close(handle); }
    perfcore_session *handle = nullptr;
    listener callbacks;
    std::shared_ptr<void> on_sample;
    std::mutex mutex;
    std::exception_ptr thrown;
  };

  void open(const std::vector<perfcore_event_spec> &specs, perfcore_listener table, const perfcore_session_opts &opts) {
    table.user = state_.get();
    detail::check(perfcore_session_open(specs.data(), specs.size(), detail::sized_copy(opts), &table, &state_->handle));
  }

  // Apart, so that the call for each sample has no registers to save.
  [[gnu::noinline, gnu::cold]] static void stop_for_exception(state &self) noexcept {
    perfcore_session_stop(self.handle);
    std::lock_guard<std::mutex> lock(self.mutex);
    if (!self.thrown) self.thrown = std::current_exception();
  }

  template <class Callback, class... Arguments>
  static void call(void *user, Callback callback, const Arguments &...arguments) noexcept {
    catching(user, [&](state &self) { (self.callbacks.*callback)(arguments...); });
  }

  template <class Work>
  static void catching(void *user, Work work) noexcept {
    state &self = *static_cast<state *>(user);
#ifdef __cpp_exceptions
    try {
      work(self);
    } catch (...) {
      stop_for_exception(self);
    }
#else
    work(self);
#endif
  }

  std::size_t finish(int result) {
    std::size_t count = detail::check(result);
    std::lock_guard<std::mutex> lock(state_->mutex);
    if (auto thrown = std::exchange(state_->thrown, nullptr)) std::rethrow_exception(thrown);
    return count;
  }

  std::unique_ptr<state> state_;
};

}  // namespace perfcore

#endif
