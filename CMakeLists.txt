cmake_minimum_required(VERSION 3.16)

file(STRINGS Cargo.toml version_line REGEX "^version = " LIMIT_COUNT 1)
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(perfcore VERSION ${version} LANGUAGES C)

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

find_program(PERFCORE_CARGO cargo HINTS ENV CARGO_HOME "$ENV{HOME}/.cargo" PATH_SUFFIXES bin)
if(NOT PERFCORE_CARGO)
  message(FATAL_ERROR "perfcore is built with Rust, and cargo was not found. See https://rustup.rs")
endif()
set(PERFCORE_CARGO_TARGET_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where cargo builds")
set(PERFCORE_RUST_TARGET "" CACHE STRING "The Rust target triple, when cross-compiling")

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" is_top_level)
option(PERFCORE_BUILD_PROGRAM "Build and install the perfcore program" ${is_top_level})

# Raised only by a change that breaks programs already linked.
set(soname libperfcore.so.0)
# What the Rust standard library needs from a glibc older than 2.34. The compiler adds libgcc.
set(system_libraries pthread dl m rt)

set(lib "${PROJECT_BINARY_DIR}/lib")
set(shared "${lib}/libperfcore.so.${PROJECT_VERSION}")
set(static "${lib}/libperfcore.a")
get_filename_component(cargo_out "${PERFCORE_CARGO_TARGET_DIR}/${PERFCORE_RUST_TARGET}/release" ABSOLUTE)
set(cargo_target "")
set(linker_for_target "")
if(PERFCORE_RUST_TARGET)
  set(cargo_target --target ${PERFCORE_RUST_TARGET})
  set(linker_for_target --config "target.${PERFCORE_RUST_TARGET}.linker='${CMAKE_C_COMPILER}'")
endif()

# Make names its jobserver to cargo without passing it on, and cargo would warn of that.
set(cargo "${CMAKE_COMMAND}" -E env --unset=MAKEFLAGS --unset=MFLAGS "${PERFCORE_CARGO}")

# Leaving out the rlib is what lets cargo optimise across crates.
add_custom_target(perfcore_cargo
  COMMAND ${cargo} rustc --release --locked --lib --crate-type cdylib,staticlib --features own-heap
          --target-dir "${PERFCORE_CARGO_TARGET_DIR}" ${cargo_target}
          -- "-Clinker=${CMAKE_C_COMPILER}" -Cstrip=debuginfo
          "-Clink-arg=-Wl,-soname,${soname}"
  BYPRODUCTS "${cargo_out}/libperfcore.so" "${cargo_out}/libperfcore.a"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  USES_TERMINAL VERBATIM)

add_custom_command(OUTPUT "${shared}" "${static}"
  COMMAND "${CMAKE_COMMAND}" -E make_directory "${lib}"
  COMMAND "${CMAKE_COMMAND}" -E copy "${cargo_out}/libperfcore.so" "${shared}"
  COMMAND "${CMAKE_COMMAND}" -E create_symlink libperfcore.so.${PROJECT_VERSION} "${lib}/${soname}"
  COMMAND "${CMAKE_COMMAND}" -E create_symlink ${soname} "${lib}/libperfcore.so"
  COMMAND "${CMAKE_COMMAND}" -E env "CC=${CMAKE_C_COMPILER}" "NM=${CMAKE_NM}"
          "OBJCOPY=${CMAKE_OBJCOPY}" "AR=${CMAKE_AR}"
          sh "${PROJECT_SOURCE_DIR}/cmake/seal-archive.sh" "${shared}" "${cargo_out}/libperfcore.a" "${static}"
  DEPENDS perfcore_cargo "${cargo_out}/libperfcore.so" "${cargo_out}/libperfcore.a" cmake/seal-archive.sh
  VERBATIM)
add_custom_target(perfcore_libraries ALL DEPENDS "${shared}" "${static}")

include(cmake/perfcoreTargets.cmake)
perfcore_add_targets("${PROJECT_SOURCE_DIR}/include" "${lib}" ${soname} "${system_libraries}" GLOBAL)
add_dependencies(perfcore::perfcore perfcore_libraries)
add_dependencies(perfcore::static perfcore_libraries)

# Both packages find the other files relative to themselves, so an install can be moved.
set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/perfcore")
configure_package_config_file(cmake/perfcoreConfig.cmake.in perfcoreConfig.cmake
  INSTALL_DESTINATION "${package_dir}" PATH_VARS CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR)
write_basic_package_version_file(perfcoreConfigVersion.cmake COMPATIBILITY SameMajorVersion)
file(RELATIVE_PATH include_from_lib "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
list(JOIN system_libraries " -l" private_libraries)
configure_file(pkgconfig/perfcore.pc.in perfcore.pc @ONLY)

install(DIRECTORY include/ DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(PROGRAMS "${shared}" DESTINATION "${CMAKE_INSTALL_LIBDIR}")
install(FILES "${static}" "${lib}/${soname}" "${lib}/libperfcore.so" DESTINATION "${CMAKE_INSTALL_LIBDIR}")
install(FILES "${PROJECT_BINARY_DIR}/perfcore.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
install(FILES cmake/perfcoreTargets.cmake "${PROJECT_BINARY_DIR}/perfcoreConfig.cmake"
  "${PROJECT_BINARY_DIR}/perfcoreConfigVersion.cmake" DESTINATION "${package_dir}")
install(FILES LICENSE-APACHE LICENSE-MIT DESTINATION "${CMAKE_INSTALL_DATAROOTDIR}/doc/perfcore")

if(PERFCORE_BUILD_PROGRAM)
  # A directory of its own lets it build beside the libraries, whose last step uses only one core.
  get_filename_component(program_dir "${PERFCORE_CARGO_TARGET_DIR}/for-program" ABSOLUTE)
  set(program "${program_dir}/${PERFCORE_RUST_TARGET}/program/perfcore")
  add_custom_target(perfcore_program ALL
    COMMAND ${cargo} rustc --profile program --locked --bin perfcore --features program
            --target-dir "${program_dir}" ${cargo_target} ${linker_for_target} -- "-Clinker=${CMAKE_C_COMPILER}"
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    VERBATIM)
  install(PROGRAMS "${program}" DESTINATION "${CMAKE_INSTALL_BINDIR}")
  install(DIRECTORY share/man/ DESTINATION "${CMAKE_INSTALL_MANDIR}")
  install(DIRECTORY share/bash-completion share/fish share/zsh DESTINATION "${CMAKE_INSTALL_DATAROOTDIR}")
endif()

if(is_top_level)
  # After `sudo cmake --install` it is root's, and CMake could not overwrite it for the user's own install or package.
  install(CODE "file(REMOVE \"${PROJECT_BINARY_DIR}/install_manifest.txt\")")
  file(WRITE "${PROJECT_BINARY_DIR}/triggers" "activate-noawait ldconfig\n")
  set(CPACK_GENERATOR DEB TGZ)
  find_program(PERFCORE_RPMBUILD rpmbuild)
  if(PERFCORE_RPMBUILD)
    list(APPEND CPACK_GENERATOR RPM)
  endif()
  set(CPACK_PACKAGE_CONTACT "The perfcore contributors")
  set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Lets a C or C++ program measure itself through perf events")
  set(CPACK_PACKAGE_DIRECTORY "${PROJECT_BINARY_DIR}")
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA "${PROJECT_BINARY_DIR}/triggers")
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS libpfm4)
  set(CPACK_RPM_FILE_NAME RPM-DEFAULT)
  set(CPACK_RPM_PACKAGE_LICENSE "MIT OR Apache-2.0")
  set(CPACK_RPM_PACKAGE_DESCRIPTION "${CPACK_PACKAGE_DESCRIPTION_SUMMARY}.")
  # Other packages own these directories.
  set(CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION
    ${CMAKE_INSTALL_LIBDIR}/cmake ${CMAKE_INSTALL_LIBDIR}/pkgconfig share/man share/man/man1
    share/bash-completion share/bash-completion/completions share/fish share/fish/vendor_completions.d
    share/zsh share/zsh/site-functions)
  list(TRANSFORM CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION PREPEND /usr/)
  include(CPack)
endif()
