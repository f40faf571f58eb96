# Builds the tests, examples and benchmarks in OUT against the install in PREFIX, as a user would.
PKG_CONFIG := PKG_CONFIG_PATH='$(PREFIX)/lib/pkgconfig' pkg-config
FLAGS := -O2 -g -fno-omit-frame-pointer -pthread -Wall -Wextra -Wshadow -Werror $(SANITIZE) $(shell $(PKG_CONFIG) --cflags perfcore)
LINK_shared := $(shell $(PKG_CONFIG) --libs perfcore) -Wl,-rpath,$(PREFIX)/lib -lm
LINK_static := -static $(shell $(PKG_CONFIG) --static --libs perfcore)
INSTALLED := $(PREFIX)/lib/libperfcore.a $(wildcard $(PREFIX)/include/*)

objects = $(patsubst %,$(OUT)/%.o,$(wildcard $(1)))
SUPPORT := $(call objects,c-tests/support/*.c)
EXAMPLES := $(addprefix $(OUT)/,$(basename $(wildcard examples/*.c examples/*.cpp)))

.PHONY: tests examples benches
.SECONDARY:
tests: $(OUT)/tests-shared $(OUT)/tests-static $(OUT)/first-shared $(OUT)/first-static $(OUT)/faulter $(OUT)/perfcore
examples: $(EXAMPLES)
benches: $(OUT)/bench-c-shared $(OUT)/bench-c-static $(OUT)/bench-c++-shared $(OUT)/bench-c++-static $(OUT)/every-call-is-timed

$(OUT)/%.c.o: %.c $(wildcard c-tests/*.h c-tests/support/*.h benches/*.h) $(wildcard $(PREFIX)/include/*)
	mkdir -p $(@D)
	$(CC) -D_GNU_SOURCE $(FLAGS) -c $< -o $@

# As distributions build.
$(OUT)/c-tests/stacks.c.o: FLAGS += -fomit-frame-pointer -fno-optimize-sibling-calls

$(OUT)/%.cpp.o: %.cpp $(wildcard c-tests/*.h c-tests/support/*.h $(PREFIX)/include/*)
	mkdir -p $(@D)
	$(CXX) -std=c++17 $(FLAGS) -c $< -o $@

$(OUT)/tests-%: $(call objects,c-tests/*.c c-tests/*.cpp) $(SUPPORT) $(INSTALLED)
	$(CXX) -static-libstdc++ $(FLAGS) $(filter %.o,$^) $(LINK_$*) -Wl,-z,now -o $@

$(OUT)/first-%: c-tests/programs/first_measurement.c $(INSTALLED)
	mkdir -p $(@D)
	$(CC) $(FLAGS) $< $(LINK_$*) -Wl,-z,lazy -o $@

$(OUT)/faulter: c-tests/programs/faulter.c
	$(CC) $(FLAGS) $< -o $@

$(OUT)/perfcore: $(PREFIX)/bin/perfcore
	mkdir -p $(@D)
	cp $< $@

$(OUT)/guest-init: c-tests/programs/guest_init.c
	$(CC) $(FLAGS) -static $< -o $@

$(OUT)/examples/%: examples/%.c $(INSTALLED)
	mkdir -p $(@D)
	$(CC) $(FLAGS) $< $(LINK_shared) -o $@

$(OUT)/examples/%: $(OUT)/examples/%.cpp.o $(INSTALLED)
	$(CXX) $(FLAGS) $< $(LINK_shared) $(if $(findstring google,$*),-lbenchmark) -o $@

$(OUT)/bench-c-%: $(call objects,benches/*.c) $(SUPPORT) $(INSTALLED)
	$(CC) $(FLAGS) $(filter %.o,$^) $(LINK_$*) -o $@

$(OUT)/benches/%.c.as-c++.o: benches/%.c $(wildcard c-tests/support/*.h benches/*.h $(PREFIX)/include/*)
	mkdir -p $(@D)
	$(CXX) -std=c++17 $(FLAGS) -x c++ -c $< -o $@

$(OUT)/bench-c++-%: $(patsubst %,$(OUT)/%.as-c++.o,$(wildcard benches/*.c)) $(SUPPORT) $(INSTALLED)
	$(CXX) $(FLAGS) $(filter %.o,$^) $(LINK_$*) -o $@

$(OUT)/benches/%.c.for-rust.o: benches/%.c $(wildcard c-tests/support/*.h benches/*.h $(PREFIX)/include/*)
	mkdir -p $(@D)
	$(CC) -D_GNU_SOURCE -DIS_RUST=1 $(FLAGS) -c $< -o $@

# scripts/bench builds the archive.
$(OUT)/bench-rust: $(patsubst %,$(OUT)/%.for-rust.o,$(wildcard benches/*.c)) $(SUPPORT) $(RUST_CALLS)
	$(CC) $(FLAGS) $^ -lm -o $@

# By the linked program's symbols, as a wrapper that nothing calls would pass a search of the sources.
$(OUT)/every-call-is-timed: $(OUT)/bench-c-shared abi.txt
	nm --undefined-only $< | sed -E 's/.* //; s/@.*//' >$@.called
	! sed -nE 's/^[^(]*[ *](\w+)\(.*/\1/p' abi.txt | grep -vxFf $@.called | sed 's/^/error: no benchmark calls /' | grep . >&2
	mv $@.called $@
