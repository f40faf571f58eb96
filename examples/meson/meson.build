# meson setup build && meson compile -C build
# For an install outside the system's directories, add --pkg-config-path PREFIX/lib/pkgconfig.
project('perfcore-example', 'c')

perfcore = dependency('perfcore', version: '>=0.2')
executable('counters', '../counters.c', dependencies: perfcore)
